"""Cutting SSB's archives into records: JSON lines, ssb-db's `log.offset`, and ssb-db2's `log.bipf`."""

from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path
from struct import Struct
from typing import Any, NamedTuple

from logferry.bundles import lines
from logferry.errors import InputError
from logferry.formats.ssb import bipf, canonical
from logferry.formats.ssb.canonical import Invalid

MAX_RECORD_BYTES = 256 << 10

_BLOCK_BYTES = 65536
_TRAILER = Struct(">II")


class Raw(NamedTuple):
    """One record, not yet looked at. Without data, it was deleted."""

    where: str
    end: int  # in the file
    data: bytes
    parse: Callable[[bytes], Any] = canonical.parse  # raises `Invalid`


def read(path: Path, file: BufferedReader) -> Iterator[Raw]:
    if not (start := file.peek()):
        raise InputError(f"{path} is empty; nothing was stored")
    size = int.from_bytes(start[:2], "little")
    if start[:2] == b"\0\0":
        return _offset_records(file)
    if bipf.is_object(start[2:], size) or start[2:10] == bytes(8):
        return _bipf_records(file)
    by_name = {".offset": _offset_records, ".bipf": _bipf_records}  # for one whose very start is damaged
    if path.suffix in by_name and b"\0" in start:
        return by_name[path.suffix](file)
    too_long = f"it is longer than {MAX_RECORD_BYTES >> 10} KiB"
    return (
        _broken(where, end, too_long) if text is None else Raw(where, end, text)
        for where, text, end in lines.read(path, file, MAX_RECORD_BYTES)
    )


def _offset_records(file: BufferedReader) -> Iterator[Raw]:
    """Each frame ends with its own offset, so the next one can be found after damage."""
    window, base, at, sound_to, has_more = b"", 0, 0, 0, True
    while has_more or at < len(window):
        if has_more and len(window) - at < MAX_RECORD_BYTES + 12:
            more = file.read(4 * MAX_RECORD_BYTES)
            window, base, at, has_more = window[at:] + more, base + at, 0, bool(more)
            continue
        size = int.from_bytes(window[at : at + 4])
        end = at + size + 12
        if size <= MAX_RECORD_BYTES and window[end - 8 : end] == _TRAILER.pack(size, (base + end) % 2**32):
            if sound_to < base + at:
                yield _damage(sound_to, base + at, "they are no whole record")
            yield Raw(f"byte {base + at:,}", base + end, _unless_zeroed(window[at + 4 : end - 8]))
            at, sound_to = end, base + end
        else:
            found = window.find(b'{"key"', at + 5)
            at = found - 4 if found >= 0 else max(at + 1, len(window) - 9)
    if sound_to < base + at:
        yield _damage(sound_to, base + at, "the last record is torn or cut off")


def _bipf_records(file: BufferedReader) -> Iterator[Raw]:
    base = 0
    while block := file.read(_BLOCK_BYTES):
        at = 0
        while (size := int.from_bytes(block[at : at + 2], "little")) and (end := at + 2 + size) <= len(block):
            yield Raw(f"byte {base + at:,}", base + end, _unless_zeroed(block[at + 2 : end]), bipf.decode)
            at = end
        if _unless_zeroed(block[at:]):
            yield _damage(base + at, base + len(block), "they are no whole record")
        elif len(block) < _BLOCK_BYTES:
            yield _broken(f"byte {base + at:,}", base + len(block), "the file is cut short here")
        base += len(block)


def _unless_zeroed(data: bytes) -> bytes:
    return data if data.strip(b"\0") else b""


def _damage(start: int, end: int, reason: str) -> Raw:
    return _broken(f"bytes {start:,} to {end - 1:,}", end, reason)


def _broken(where: str, end: int, reason: str) -> Raw:
    return Raw(where, end, f"{where}: {reason}".encode(), partial(_refuse, reason))


def _refuse(reason: str, _: bytes) -> None:
    raise Invalid("json", reason)
