"""LZFoo, the compression of Bamboo's payload packets (docs/spec/transport.md).

LZ4 finds the matches, in C; Python only rewrites them as LZFoo instructions.
"""

from collections.abc import Iterator, Sequence

import lz4.block

from logferry.errors import UsageError, Violation
from logferry.formats import varu64

MAX_BATCH = 65536
MAX_PACKET = 1024 * 1024

_COPY = 0x80
_SHORT_LENGTHS = 120
_LZ4_REACH = 65535
_LZ4_LEVEL = 6  # higher levels gain about 1% on sensor records, and are slower
_PACKET_OVERHEAD = 3  # a compressed packet states one more length than a raw one

_Match = tuple[int, int, int]  # start, end and offset


def _instruction(kind: int, length: int) -> bytes:
    if length < _SHORT_LENGTHS:
        return bytes([kind | length])
    width = (length.bit_length() + 7) // 8
    return bytes([kind | _SHORT_LENGTHS - 1 + width]) + length.to_bytes(width)


def _lz4_length(block: bytes, at: int, length: int) -> tuple[int, int]:
    while block[at] == 255:
        length += 255
        at += 1
    return length + block[at], at + 1


def _lz4_matches(block: bytes) -> Iterator[_Match]:
    at = position = 0
    while True:
        token = block[at]
        at += 1
        literals, length = token >> 4, (token & 15) + 4
        if literals == 15:
            literals, at = _lz4_length(block, at, literals)
        at += literals
        if at == len(block):
            return
        offset = block[at] | block[at + 1] << 8
        at += 2
        if length == 19:
            length, at = _lz4_length(block, at, length)
        position += literals + length
        yield position - length, position, offset


def _bodies(batch: bytes, pieces: Sequence[bytes], matches: Iterator[_Match]) -> Iterator[bytes]:
    """One body a piece. A match that crosses pieces is split, and each part keeps the offset."""
    beyond = (len(batch), len(batch) + 1, 0)
    start, end, offset = next(matches, beyond)
    done = piece_end = 0
    for piece in pieces:
        piece_end += len(piece)
        body = bytearray()
        while start < piece_end:
            stop = min(end, piece_end)
            distance = varu64.encode(offset)
            if stop - start > len(distance) + 1 + (start > done):  # else the copy costs more than it saves
                if start > done:
                    body += _instruction(0, start - done) + batch[done:start]
                body += _instruction(_COPY, stop - start) + distance
                done = stop
            start, end, offset = (stop, end, offset) if stop < end else next(matches, beyond)
        if done < piece_end:
            body += _instruction(0, piece_end - done) + batch[done:piece_end]
            done = piece_end
        yield bytes(body)


def _checked_window(window: int) -> int:
    if window < 0:
        raise UsageError(f"a compression window cannot be {window} bytes")
    return window


class Compressor:
    """One direction of one connection. `window` is how far back the peer lets a copy reach."""

    def __init__(self, window: int) -> None:
        self._window = min(_checked_window(window), _LZ4_REACH)
        self._history = b""

    def compress(self, pieces: Sequence[bytes]) -> list[bytes] | None:
        """One packet body a piece, or None if the pieces should be sent raw.

        Every body must then be sent, in order: later ones copy from earlier ones.
        """
        batch = b"".join(pieces)
        if len(batch) > MAX_BATCH or not all(pieces):
            raise UsageError(f"pieces to compress must not be empty, nor exceed {MAX_BATCH} bytes together")
        history = self._history_for(batch)
        if history is None:
            return None
        budget = len(batch) - _PACKET_OVERHEAD * len(pieces)
        # The fast mode skims over incompressible data, where the thorough one would search every byte.
        if len(lz4.block.compress(batch, store_size=False, dict=history)) >= budget:
            return None
        block = lz4.block.compress(
            batch, mode="high_compression", compression=_LZ4_LEVEL, store_size=False, dict=history
        )
        bodies = list(_bodies(batch, pieces, _lz4_matches(block)))
        if sum(map(len, bodies)) >= budget:
            return None
        self._history = (self._history + batch)[-self._window :]
        return bodies

    def _history_for(self, batch: bytes) -> bytes | None:
        """LZ4's reach cannot be lowered, so under a smaller window it must see no more than the window."""
        if self._window == _LZ4_REACH:
            return self._history
        room = self._window - len(batch)
        return self._history[max(0, len(self._history) - room) :] if room >= 0 else None


def _cut_off() -> Violation:
    return Violation("lzfoo-cut-off", "a compressed packet ends inside an instruction")


class Decompressor:
    """One direction of one connection. `window` is what we offered the peer."""

    def __init__(self, window: int) -> None:
        self._window = _checked_window(window)
        self._history = bytearray()

    def decompress(self, body: bytes, size: int) -> bytes:
        """Expand one packet's body, which must yield exactly `size` bytes."""
        if max(size, len(body)) > MAX_PACKET:
            raise Violation("lzfoo-too-large", f"a compressed packet exceeds the limit of {MAX_PACKET} bytes")
        start = len(self._history)
        try:
            missing = self._expand(body, size)
        except varu64.Truncated:
            raise _cut_off() from None
        if missing:
            raise Violation("lzfoo-too-short", f"a compressed packet yields less than its {size} bytes")
        data = bytes(self._history[start:])
        del self._history[: max(0, len(self._history) - self._window)]
        return data

    def _expand(self, body: bytes, room: int) -> int:
        output, window, at, end = self._history, self._window, 0, len(body)
        while at < end:
            first = body[at]
            at += 1
            length = first & 0x7F
            if length >= _SHORT_LENGTHS:
                width = length - _SHORT_LENGTHS + 1
                length = int.from_bytes(body[at : at + width])
                at += width
            if at + (0 if first & _COPY else length) > end:
                raise _cut_off()
            room -= length
            if room < 0:
                raise Violation("lzfoo-too-long", "a compressed packet yields more than its stated size")
            if not first & _COPY:
                output += body[at : at + length]
                at += length
                continue
            offset, at = varu64.decode(body, at)
            source = len(output) - offset
            if source < 0 or not 0 < offset <= window:
                raise self._bad_offset(offset)
            if length <= offset:
                output += output[source : source + length]
            else:
                output += (output[source:] * (length // offset + 1))[:length]
        return room

    def _bad_offset(self, offset: int) -> Violation:
        if offset == 0:
            return Violation("lzfoo-zero-offset", "a compressed packet copies from offset 0")
        reach = f"a compressed packet copies from {offset} bytes back"
        if offset > self._window:
            return Violation("lzfoo-beyond-window", f"{reach}; the window is {self._window}")
        return Violation("lzfoo-beyond-history", f"{reach}, before the first byte sent")
