"""Segments: Parquet files that hold one hub's rows of one topic."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from logferry.formats import ranges
from logferry.formats.interface import SignedEntry
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.lake.manifests import Segment, Span
from logferry.store.files import pieces_of

MAX_INLINE_BYTES = 1 << 20
MAX_FILE_BYTES = 256 << 20
# A flipped bit spoils at most one group of rows, which ends at whichever of these it reaches first.
GROUP_ROWS, GROUP_BYTES = 256, 64 << 10  # of payloads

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


class Cells(NamedTuple):
    """A row as a file has it. Any cell may be wrong."""

    format: str | None
    topic: str | None
    author: str | None
    log_id: int | None
    generation: int | None
    seq: int | None
    hash: bytes | None
    received_at: int | None
    presence: str | None
    entry: bytes | None
    payload: bytes | None


class Row(NamedTuple):
    number: int  # as in `LogPath`
    entry: SignedEntry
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


def covered(cells: Cells) -> tuple[bytes, int, str]:
    """What a segment's digest covers of a row: no payload, so that one can be erased."""
    return cells.hash or b"", cells.received_at or 0, cells.presence or ""


def digest_of(hub: str, rows: Iterable[tuple[bytes, int, str]]) -> str:
    digest = blake2b(bytes.fromhex(hub), digest_size=32)
    for entry_hash, received_us, presence in rows:
        digest.update(b"%b%d %b\n" % (entry_hash, received_us, presence.encode()))
    return digest.hexdigest()


def payload_file(segment: Segment, entry: SignedEntry) -> str:
    return f"{segment.payload_folder}/{entry.fingerprint.hex()}"


def name_cells(log: LogPath) -> tuple[str, str, str, int, int]:
    """The cells with which each of a log's rows begins."""
    return log.format.name, log.topic, log.author, log.log_id, log.generation


def write(lake: Folder, hub: str, topic: str, rows: Iterable[Row]) -> Segment:
    """The segment is no part of the lake until a manifest names it."""
    by_log: dict[tuple[bytes, int], list[Row]] = defaultdict(list)
    for row in rows:
        by_log[row.entry.log.author, row.number].append(row)
    cells: list[Cells] = []
    spans, files = [], []
    for (author, number), group in sorted(by_log.items()):
        name = name_cells(LogPath(topic, author.hex(), number))
        spans += [Span(author.hex(), number, *span) for span in ranges.of(row.entry.seq for row in group)]
        for row in sorted(group, key=lambda row: (row.entry.seq, row.entry.hash)):
            _, entry, received_us, payload = row
            if isinstance(payload, Path):
                files.append((entry, payload))
                payload = None
            cells.append(
                Cells(*name, entry.seq, entry.fingerprint, received_us, row.presence, entry.encoded, payload)
            )
    segment = Segment(topic, digest_of(hub, map(covered, cells)), len(cells), len(files), spans)
    for entry, path in files:
        lake.require_room(entry.size, f"the payload of entry {entry.seq} of {topic}")
        lake.write(payload_file(segment, entry), pieces_of(path))
    lake.write(segment.file, encode(to_arrow(zip(*cells, strict=True), SCHEMA)))
    return segment


def encode(table: pa.Table, metadata: dict[bytes, bytes] | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    shared = ["format", "topic", "author", "log_id", "generation", "received_at", "presence"]
    with pq.ParquetWriter(
        sink, SCHEMA, compression="zstd", use_dictionary=shared, write_statistics=False, store_schema=False
    ) as writer:
        start = size = 0
        for end, length in enumerate(pc.binary_length(table["payload"]).to_pylist(), 1):
            size += length or 0
            if size >= GROUP_BYTES or end - start == GROUP_ROWS or end == len(table):
                writer.write_table(table.slice(start, end - start))
                start, size = end, 0
        writer.add_key_value_metadata(metadata or {})
    return bytes(sink.getvalue())
