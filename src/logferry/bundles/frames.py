"""A bundle's framing. No body holds the bytes that start a frame, so a reader can find its way after damage."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple
from zlib import crc32

_MARK = b"\xf5LFB"
FRAME_START = _MARK + b"\x01"
_ESCAPED_MARK = _MARK + b"\x00"
_HEADER = struct.Struct(">5sIBI")  # the start, a checksum of all that follows it, the kind, the body's length
_CHECKED_FROM = 9

MAX_BODY_BYTES = 1 << 20  # as stored
_READ_BYTES = 1 << 20


class Frame(NamedTuple):
    kind: int
    body: bytes
    start: int
    end: int


class Damage(NamedTuple):
    start: int
    end: int


def encode(kind: int, body: bytes) -> bytes:
    stored = body.replace(_MARK, _ESCAPED_MARK)
    checked = bytes([kind]) + len(stored).to_bytes(4) + stored
    return FRAME_START + crc32(checked).to_bytes(4) + checked


def read(file: BinaryIO) -> Iterator[Frame | Damage]:
    """Every byte of the file is in exactly one of the results, and two `Damage`s are never neighbours."""
    buffer, origin, at, sound_until, is_at_end = b"", 0, 0, 0, False
    while True:
        if not is_at_end and len(buffer) - at < _HEADER.size + MAX_BODY_BYTES:
            data = file.read(_READ_BYTES)
            buffer, origin, at, is_at_end = buffer[at:] + data, origin + at, 0, not data
        elif frame := _frame_at(buffer, at, origin):
            if sound_until < frame.start:
                yield Damage(sound_until, frame.start)
            yield frame
            sound_until, at = frame.end, frame.end - origin
        elif (found := buffer.find(FRAME_START, at + 1)) >= 0:
            at = found
        elif is_at_end:
            break
        else:
            at = len(buffer) - len(FRAME_START) + 1
    if sound_until < origin + len(buffer):
        yield Damage(sound_until, origin + len(buffer))


def _frame_at(buffer: bytes, at: int, origin: int) -> Frame | None:
    body_at = at + _HEADER.size
    if body_at > len(buffer):
        return None
    start, checksum, kind, length = _HEADER.unpack_from(buffer, at)
    end = body_at + length
    if start != FRAME_START or length > MAX_BODY_BYTES or end > len(buffer):
        return None
    # The search stops at the next frame, so false lengths cannot make us sum the same bytes over and over.
    if buffer.find(FRAME_START, body_at, end) >= 0 or crc32(buffer[at + _CHECKED_FROM : end]) != checksum:
        return None
    return Frame(kind, buffer[body_at:end].replace(_ESCAPED_MARK, _MARK), origin + at, origin + end)
