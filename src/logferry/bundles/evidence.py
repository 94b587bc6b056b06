"""The file of evidence: unbroken runs of signed entries, in a bundle's frames. `examination.py` checks one."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import orjson

from logferry.bundles import frames, names, records
from logferry.bundles.records import PIECE_BYTES, TAG_BYTES, Carried, Payload
from logferry.formats import varu64
from logferry.formats.bamboo import Entry
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed

VERSION = 1
MAGIC = b"logferry evidence\n"

_ABOUT, _RUN = 131, 132


class About(NamedTuple):
    """How the writer says that it chose the runs. Nobody signs this."""

    where: str
    digest: str


class Run(NamedTuple):
    """Consecutive entries of one branch. They follow it."""

    name: LogName
    first: int
    last: int
    branch: int = 0


Part = About | Run | records.Known


def write(file: BinaryIO, parts: Iterable[Part]) -> None:
    file.write(MAGIC + varu64.encode(VERSION))
    file.writelines(map(_encode, parts))


def carried(name: LogName, entry: Entry, payload: Iterable[bytes] | None) -> Iterator[Carried | Payload]:
    """The payload may come in pieces of any size."""
    yield Carried(name, entry, payload is not None)
    offset = 0
    for data in payload or ():
        for start in range(0, len(data), PIECE_BYTES):
            yield Payload(entry.hash[:TAG_BYTES], offset + start, data[start : start + PIECE_BYTES])
        offset += len(data)


def read(file: BinaryIO) -> Iterator[Part]:
    """Raises `Malformed`. Checks no signature."""
    if (start := file.read(len(MAGIC) + 1)) != MAGIC + varu64.encode(VERSION):
        raise Malformed(f"it is not evidence in format {VERSION}, which this logferry reads")
    for frame in frames.read(file):
        if isinstance(frame, frames.Damage):
            raise Malformed(
                f"bytes {len(start) + frame.start:,} to {len(start) + frame.end - 1:,} are damaged"
            )
        yield _decode(frame.kind, frame.body)


def _encode(part: Part) -> bytes:
    if isinstance(part, About):
        return frames.encode(_ABOUT, orjson.dumps(part._asdict()))
    if isinstance(part, Run):
        numbers = b"".join(map(varu64.encode, (part.first, part.last)))
        return frames.encode(
            _RUN, varu64.encode(part.branch) + names.encode(part.name) + part.name.author + numbers
        )
    return records.encode(part)


def _decode(kind: int, body: bytes) -> Part:
    if kind == _RUN:
        branch, at = varu64.decode(body)
        return Run(*records.decode_listed(body[at:]), branch)
    if kind == _ABOUT:
        try:
            about = About(**orjson.loads(body))
        except (ValueError, TypeError) as error:
            raise Malformed("its description cannot be read") from error
        if not all(type(text) is str for text in about):
            raise Malformed("its description cannot be read")
        return about
    if isinstance(part := records.decode(kind, body), records.Unknown):
        raise Malformed(f"it holds a part of kind {kind}, which needs a newer logferry")
    return part
