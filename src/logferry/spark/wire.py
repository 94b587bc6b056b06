"""The rows that pass between the stages of an audit."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cbor2
import pyarrow as pa

from logferry.lake.segments import to_arrow
from logferry.spark.tables import Written, rows_of

# A row with a negative block is no entry, but a note for a later stage.
FILE_NOTE = -2  # a table file was written
OUTLINE_NOTE = -1  # a log's outline from earlier audits

COPIES = pa.schema(
    {"task": pa.int32(), "log": pa.string(), "block": pa.int64(), "offset": pa.int32()}
    | {"entry": pa.binary(), "payload": pa.binary(), "state": pa.int8(), "received_us": pa.int64()}
    | {"hub": pa.string(), "segment": pa.string()}
)
NOTES = pa.schema({"log": pa.string(), "block": pa.int64(), "note": pa.binary()})

_BATCH_ROWS = 8192
_BATCH_BYTES = 16 << 20


class CopyRow(NamedTuple):
    task: int
    log: str
    block: int
    offset: int = 0
    entry: bytes = b""
    payload: bytes | None = None  # or the note
    state: int = 0
    received_us: int = 0
    hub: str | None = None
    segment: str | None = None  # None for a row that an earlier audit has checked


def file_notes(files: Iterable[Written]) -> list[tuple[str, int, bytes]]:
    return [("", FILE_NOTE, cbor2.dumps(list(file))) for file in files]


def noted_file(note: bytes) -> Written:
    return Written(*cbor2.loads(note))


def rows_in(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from rows_of(batch)


def batched(rows: Iterable[tuple[Any, ...]], schema: pa.Schema, heavy: str) -> Iterator[pa.RecordBatch]:
    """`heavy` names the column whose bytes can be many."""
    index, size = schema.get_field_index(heavy), 0
    batch: list[tuple[Any, ...]] = []
    for row in rows:
        batch.append(row)
        size += len(row[index] or b"")
        if len(batch) >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield from to_arrow(zip(*batch, strict=True), schema).to_batches()
            batch, size = [], 0
    if batch:
        yield from to_arrow(zip(*batch, strict=True), schema).to_batches()
