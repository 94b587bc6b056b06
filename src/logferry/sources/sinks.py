"""What a source gives, and to whom."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import orjson

from logferry.formats.batches import Batch, Origin, in_batches

Changes = Mapping[str, bytes | None]
"""What a source remembers, by a name of its own; None removes one."""


class Sink(Protocol):
    """One topic of a home. Each call returns once it is on disk, and any thread may make it."""

    def remembered(self, prefix: str) -> dict[str, bytes]: ...

    def sign(self, batches: Sequence[Batch], changes: Changes) -> None: ...

    def complain(self, text: str) -> None:
        """Something is not being collected, and will not be until the user acts."""


class StreamSink(Sink, Protocol):
    def spool(self, records: Sequence[bytes], rejects: Sequence[bytes], changes: Changes) -> None:
        """For what cannot be read again. It is signed when the next batch closes."""


def placed_batches(fingerprint: bytes, placed: list[tuple[int, bytes]], is_rejects: bool) -> Iterator[Batch]:
    """Of records that each follow their offset."""
    offsets = (offset for offset, _ in placed)
    for records in in_batches(record for _, record in placed):
        yield Batch(records, Origin(fingerprint, [next(offsets) for _ in records]), is_rejects)


def reject(source: str, reason: str, line: bytes) -> bytes:
    about = {"source": source.encode(errors="backslashreplace").decode(), "reason": reason}
    try:
        return orjson.dumps(about | {"line": line.decode()})
    except UnicodeDecodeError:
        return orjson.dumps(about | {"base64": base64.b64encode(line).decode()})
