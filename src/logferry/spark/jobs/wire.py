"""The rows that pass between the stages of an audit."""

import gc
import marshal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, repeat, starmap
from typing import Any, NamedTuple

import cbor2
import pyarrow as pa

from logferry.formats.interface import LogFormat
from logferry.lake.inspection import Copy
from logferry.lake.segments import to_arrow
from logferry.spark.sessions import BATCH_BYTES
from logferry.spark.tables.parquet import Written, rows_of

# A row with a negative chunk is no entry, but a note for a later stage.
FILE_NOTE = -2  # a table file was written
OUTLINE_NOTE = -1  # a log's outline from earlier audits
SPOILED_NOTE = -3  # an outline that says only which copies were damaged or gone

# A piece is some copies of one chunk's entries. It travels as one value: a row for each would cost the JVM
# and Arrow far more.
PIECES = pa.schema(
    {"task": pa.int32(), "log": pa.string(), "chunk": pa.int64(), "offset": pa.int32()}
    | {"segment": pa.string(), "data": pa.binary()}
)
NOTES = pa.schema({"log": pa.string(), "chunk": pa.int64(), "note": pa.binary()})

# A blocked key's log is walked down from its head. Its numbers are flipped by this mask, so that they sort so.
DESCENDING = 2**64 - 1


_BATCH_ROWS = 8192


class Piece(NamedTuple):
    task: int
    log: str
    chunk: int
    offset: int  # of its first entry, in the chunk
    segment: str | None  # None for rows that an earlier audit has verified
    data: bytes  # packed copies, or the note


def pack(copies: list[Copy]) -> bytes:
    """Spark's workers all run one version of Python, so `marshal` is safe between them."""
    entries, times, states, payloads, hubs, *_ = zip(*copies, strict=True)
    hub_runs = [(hub, len(list(run))) for hub, run in groupby(hubs)]
    columns = [entry.encoded for entry in entries], times, bytes(states), payloads, hub_runs
    return marshal.dumps(columns, 2)  # later versions spend half their time looking for repeats


def unpack(data: bytes, format: LogFormat[Any]) -> list[Copy]:
    encoded, *others, hub_runs = marshal.loads(data)
    return list(
        map(Copy, map(format.decode, encoded), *others, chain.from_iterable(starmap(repeat, hub_runs)))
    )


def file_notes(files: Iterable[Written]) -> list[tuple[str, int, bytes]]:
    return [("", FILE_NOTE, cbor2.dumps(list(file))) for file in files]


def noted_file(note: bytes) -> Written:
    return Written(*cbor2.loads(note))


def rows_in(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from rows_of(batch)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """A task holds a great many tuples and makes no cycles, so looking for garbage only costs it time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def batched(rows: Iterable[tuple[Any, ...]], schema: pa.Schema, heavy: str) -> Iterator[pa.RecordBatch]:
    """`heavy` names the column whose bytes can be many."""
    index, size = schema.get_field_index(heavy), 0
    batch: list[tuple[Any, ...]] = []
    with _seldom_collecting():
        for row in rows:
            batch.append(row)
            size += len(row[index] or b"")
            if len(batch) >= _BATCH_ROWS or size >= BATCH_BYTES:
                yield from to_arrow(zip(*batch, strict=True), schema).to_batches()
                batch, size = [], 0
    if batch:
        yield from to_arrow(zip(*batch, strict=True), schema).to_batches()
