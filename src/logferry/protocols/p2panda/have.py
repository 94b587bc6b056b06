"""Reading a Have. It can be large, so its shape is checked as it is read, before anything is built."""

from collections.abc import Iterator

from logferry.formats.p2panda import cbor
from logferry.formats.varu64 import Malformed
from logferry.protocols.p2panda.messages import Have, Height

MAX_HAVE_BYTES = 64 << 20
MAX_HAVE_LOGS = 2_000_000


def read_have(data: bytes) -> Have:
    if len(data) > MAX_HAVE_BYTES:
        raise Malformed(f"it has {len(data)} bytes; the limit is {MAX_HAVE_BYTES}")
    reader = _Reader(data)
    is_open = reader.enter(3)
    reader.number()
    session = reader.number()
    logs: list[Height] = []
    for _ in reader.elements():
        _read_author(reader, logs)
    reader.leave(is_open)
    if reader.at != len(data):
        raise Malformed("bytes follow its CBOR")
    return Have(session, logs)


def read_author(text_or_bytes: object) -> bytes:
    """The reference node writes a key as bytes; the specification says text."""
    try:
        key = bytes.fromhex(text_or_bytes) if isinstance(text_or_bytes, str) else text_or_bytes
    except ValueError:
        key = None
    if not isinstance(key, bytes) or len(key) != 32:
        raise Malformed("a public key is neither 32 bytes nor 64 hex digits")
    return key


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.at = 0

    def number(self) -> int:
        major, number, self.at = cbor.read_head(self._data, self.at)
        if major != cbor.UNSIGNED or number is None:
            raise Malformed("a number was expected")
        return number

    def author(self) -> bytes:
        major, length, start = cbor.read_head(self._data, self.at)
        if (major, length) not in ((cbor.BYTES, 32), (cbor.TEXT, 64)) or length is None:
            raise Malformed("a public key was expected")
        self.at = start + length
        key = self._data[start : self.at]
        return read_author(key if major == cbor.BYTES else key.decode("latin-1"))

    def enter(self, length: int) -> bool:
        """Start an array of `length` items. Says whether its length is left open."""
        major, stated, self.at = cbor.read_head(self._data, self.at)
        if major != cbor.ARRAY or stated not in (length, None):
            raise Malformed(f"an array of {length} items was expected")
        return stated is None

    def leave(self, is_open: bool) -> None:
        if is_open and not self._takes_break():
            raise Malformed("an array has too many items")

    def elements(self) -> Iterator[object]:
        major, length, self.at = cbor.read_head(self._data, self.at)
        if major != cbor.ARRAY:
            raise Malformed("an array was expected")
        return iter(self._takes_break, True) if length is None else iter(range(length))

    def _takes_break(self) -> bool:
        is_break = self._data.startswith(b"\xff", self.at)
        self.at += is_break
        return is_break


def _read_author(reader: _Reader, logs: list[Height]) -> None:
    is_open = reader.enter(2)
    author = reader.author()
    for _ in reader.elements():
        is_pair_open = reader.enter(2)
        logs.append((author, reader.number(), reader.number()))
        reader.leave(is_pair_open)
        if len(logs) > MAX_HAVE_LOGS:
            raise Malformed(f"it names more than {MAX_HAVE_LOGS} logs")
    reader.leave(is_open)
