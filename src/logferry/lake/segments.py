"""Segments: Parquet files that hold one hub's rows of one topic."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.formats import ranges
from logferry.formats.bamboo import Entry
from logferry.lake import feeds
from logferry.lake.folder import Folder
from logferry.lake.manifests import Segment, Span
from logferry.store.files import pieces_of

MAX_INLINE_BYTES = 1 << 20
MAX_FILE_BYTES = 256 << 20
ROW_GROUP_ROWS = 4096  # the most that one broken page can take with it

INLINE, FILE, ABSENT = "inline", "file", "absent"

U64 = pa.decimal128(20, 0)
MOMENT = pa.timestamp("us", "UTC")
SCHEMA = pa.schema(
    {
        "format": pa.string(),
        "topic": pa.string(),
        "author": pa.string(),
        "log_id": U64,
        "generation": pa.int32(),
        "seq": U64,
        "hash": pa.binary(),
        "received_at": MOMENT,
        "presence": pa.string(),
        "entry": pa.binary(),
        "payload": pa.binary(),
    }
)


class Row(NamedTuple):
    generation: int
    entry: Entry
    received_us: int
    payload: bytes | Path | None

    @property
    def presence(self) -> str:
        return ABSENT if self.payload is None else INLINE if isinstance(self.payload, bytes) else FILE


def to_arrow(columns: Iterable[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    """Unsigned numbers go through uint64, which is far quicker than making a Decimal of each."""
    arrays = [
        pa.array(values, pa.uint64()).cast(U64) if field.type == U64 else pa.array(values, field.type)
        for values, field in zip(columns, schema, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def to_python(column: pa.ChunkedArray) -> list[Any]:
    """The reverse of `to_arrow`, with times as microseconds."""
    plain = {U64: pa.uint64(), MOMENT: pa.int64()}.get(column.type, column.type)
    return list(column.cast(plain).to_pylist())


def to_parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return bytes(sink.getvalue())


def digest_of(hub: str, rows: Iterable[tuple[bytes, int, str]]) -> str:
    """Covers each row's entry hash, time and presence, but no payload, so that one can be erased."""
    digest = blake2b(bytes.fromhex(hub), digest_size=32)
    for entry_hash, received_us, presence in rows:
        digest.update(b"%b%d %b\n" % (entry_hash, received_us, presence.encode()))
    return digest.hexdigest()


def payload_file(segment: Segment, entry: Entry) -> str:
    return f"{segment.payload_folder}/{entry.hash.hex()}"


def write(lake: Folder, hub: str, topic: str, rows: Iterable[Row]) -> Segment:
    """The segment is no part of the lake until a manifest names it."""
    rows = sorted(rows, key=lambda row: (row.entry.author, row.generation, row.entry.seq, row.entry.hash))
    segment = Segment(
        topic,
        digest_of(hub, ((row.entry.hash, row.received_us, row.presence) for row in rows)),
        len(rows),
        sum(row.presence == FILE for row in rows),
        [
            Span(author.hex(), generation, *span)
            for (author, generation), group in groupby(rows, lambda row: (row.entry.author, row.generation))
            for span in ranges.of(row.entry.seq for row in group)
        ],
    )
    for row in rows:
        if isinstance(row.payload, Path):
            lake.write(payload_file(segment, row.entry), pieces_of(row.payload))
    table = to_arrow(zip(*(_cells(topic, row) for row in rows), strict=True), SCHEMA)
    lake.write(segment.file, encode(table))
    return segment


def encode(table: pa.Table, metadata: dict[bytes, bytes] | None = None) -> bytes:
    # Neither compressed nor shared through a dictionary, a payload's flipped byte spoils that payload alone.
    sink = pa.BufferOutputStream()
    shared = ["format", "topic", "author", "log_id", "generation", "received_at", "presence"]
    with pq.ParquetWriter(
        sink, SCHEMA, compression="none", use_dictionary=shared, write_statistics=False, store_schema=False
    ) as writer:
        writer.write_table(table, ROW_GROUP_ROWS)
        writer.add_key_value_metadata(metadata or {})
    return bytes(sink.getvalue())


def _cells(topic: str, row: Row) -> tuple[Any, ...]:
    entry, payload = row.entry, row.payload if isinstance(row.payload, bytes) else None
    position = (feeds.format_of(topic), topic, entry.author.hex(), entry.log_id, row.generation, entry.seq)
    return (*position, entry.hash, row.received_us, row.presence, entry.encoded, payload)
