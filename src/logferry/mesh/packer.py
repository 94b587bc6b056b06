"""Compressing a link's first notes, which repeat keys, topics and blank bounds. They are most of a short sync."""

import zlib

from logferry.errors import Violation

PACKS = "z"  # the feature; it also stands for short boxes
MARK = b"\xff"  # with which no CBOR item begins
MAX_PACKED, MAX_BYTES = 32, 1024  # notes each way, and the size of one; so no peer gains much by a small note

_WINDOW_BITS = -10
_FLUSH_END = b"\0\0\xff\xff"


def _dictionary(sender: bytes, receiver: bytes) -> bytes:
    return receiver + sender + b"\x64sets\x67strands\x61zcheckpoints\x83\x58\x20" + bytes(36)


class Packer:
    def __init__(self, owner: bytes, peer: bytes) -> None:
        self._left = MAX_PACKED
        self._stream = zlib.compressobj(9, wbits=_WINDOW_BITS, memLevel=3, zdict=_dictionary(owner, peer))

    def pack(self, body: bytes) -> bytes:
        if not self._left or len(body) > MAX_BYTES:
            return body
        self._left -= 1
        packed = self._stream.compress(body) + self._stream.flush(zlib.Z_SYNC_FLUSH)
        return MARK + packed.removesuffix(_FLUSH_END)


class Unpacker:
    def __init__(self, owner: bytes, peer: bytes) -> None:
        self._left = MAX_PACKED
        self._stream = zlib.decompressobj(_WINDOW_BITS, _dictionary(peer, owner))

    def unpack(self, packed: bytes) -> bytes:
        self._left -= 1
        try:
            body = self._stream.decompress(packed[1:] + _FLUSH_END, MAX_BYTES + 1)
        except zlib.error:
            raise Violation("malformed-message", "the peer sent a note that does not decompress") from None
        if self._left < 0 or len(body) > MAX_BYTES or self._stream.eof:
            raise Violation("message-too-large", "the peer packed too many notes, or one that is too large")
        return body
