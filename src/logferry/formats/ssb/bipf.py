"""BIPF, the binary form of JSON in which ssb-db2 keeps its log."""

from struct import Struct
from typing import Any

from logferry.formats.ssb.canonical import MAX_DEPTH, Invalid

_TEXT, _BYTES, _INTEGER, _DOUBLE, _ARRAY, _OBJECT, _ATOM = range(7)
_NUMBERS = {(_INTEGER, 4): Struct("<i"), (_DOUBLE, 8): Struct("<d")}
_UNDEFINED = object()
_ATOMS = {b"": None, b"\0": False, b"\1": True, b"\2": _UNDEFINED}


def decode(data: bytes) -> Any:
    """As it would be after a trip through JSON, but for bytes, which stay bytes. Raises `Invalid`."""
    try:
        [value] = _values(data, MAX_DEPTH)
    except (ValueError, LookupError, TypeError):
        raise Invalid("json", "it is not BIPF") from None
    return value


def is_object(start: bytes, size: int) -> bool:
    """Whether an object of `size` bytes, tag included, could begin like this."""
    try:
        tag, at = _tag(start, 0)
    except (ValueError, LookupError):
        return False
    return tag & 7 == _OBJECT and at + (tag >> 3) == size


def _tag(data: bytes, at: int) -> tuple[int, int]:
    tag = 0
    for shift in (0, 7, 14, 21):
        tag |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return tag, at
    raise ValueError("a tag is too long")


def _values(data: bytes, depth: int) -> list[Any]:
    if depth < 0:
        raise Invalid("size", f"it nests over {MAX_DEPTH} deep")
    values: list[Any] = []
    at = 0
    while at < len(data):
        tag, start = (data[at], at + 1) if data[at] < 128 else _tag(data, at)
        kind, at = tag & 7, start + (tag >> 3)
        if at > len(data):
            raise ValueError("a value is cut off")
        body = data[start:at]
        values.append(body.decode() if kind == _TEXT else _value(kind, body, depth))
    return values


def _value(kind: int, body: bytes, depth: int) -> Any:
    if kind == _OBJECT:
        items = _values(body, depth - 1)
        if not all(type(key) is str for key in items[::2]):
            raise ValueError("a key is not text")
        return {
            key: item for key, item in zip(items[::2], items[1::2], strict=True) if item is not _UNDEFINED
        }
    if kind == _ARRAY:
        return [None if item is _UNDEFINED else item for item in _values(body, depth - 1)]
    if kind == _ATOM:
        return _ATOMS[body]
    return body if kind == _BYTES else _NUMBERS[kind, len(body)].unpack(body)[0]
