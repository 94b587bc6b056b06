"""p2panda's part of a lake: a folder with manifests and segments of its own, and its own place in each home."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.errors import LakeError
from logferry.formats.foreign import Format
from logferry.formats.keys import KeyPair
from logferry.formats.p2panda import entries
from logferry.lake import published, segments
from logferry.lake.folder import Folder, Outage
from logferry.lake.manifests import DOCUMENTS, MAX_SEGMENT_ROWS, Segment
from logferry.store import Store

FOLDER = "p2panda"
ROUND_BYTES = 16 << 20

_SCHEMA = pa.schema(
    {
        "document_id": pa.binary(),
        "received_at": segments.MOMENT,
        "entry": pa.binary(),
        "operation": pa.binary(),
    }
)


class Row(NamedTuple):
    document_id: bytes  # the hub's word, which an audit checks; empty for an entry of a fork proof
    received_us: int
    entry: bytes
    operation: bytes


def export(store: Store, key: KeyPair, lake: Folder, lock: Callable[[], AbstractContextManager[None]]) -> int:
    """Returns the number of rows published."""
    part, exported = lake.child(FOLDER), 0
    with store.snapshot():
        goal = store.p2panda.last_change()
        if not goal or goal <= (published.last_exported(store, part) or 0):
            return 0
    with lock():
        writer = published.Writer(store, key, part)
        while writer.through < goal:
            with store.snapshot():
                rows, through = _read_round(store, writer.through)
            writer.publish([write(part, writer.hub, rows)] if rows else [], {}, through)
            exported += len(rows)
    return exported


def write(part: Folder, hub: str, rows: list[Row]) -> Segment:
    segment = Segment(DOCUMENTS, digest_of(hub, rows), len(rows), 0, [])
    table = segments.to_arrow(zip(*rows, strict=True), _SCHEMA)
    # Plain, so that a flipped byte spoils one row alone.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    part.write(segment.file, segments.to_parquet(table, **options))
    return segment


def read(part: Folder, name: str) -> list[Row]:
    """Anyone may have changed the file. If it cannot be read, it has no rows."""
    try:
        file = pq.ParquetFile(pa.BufferReader(part.read(name, segments.MAX_FILE_BYTES) or b""))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        if (
            sum(max(0, group.num_rows) for group in groups) > MAX_SEGMENT_ROWS
            or sum(max(0, group.total_byte_size) for group in groups) > segments.MAX_FILE_BYTES
        ):
            return []
        table = file.read(_SCHEMA.names, use_threads=False).cast(_SCHEMA)
        table.validate(full=True)
    except Outage:
        raise
    except (OSError, ValueError, LookupError, OverflowError, pa.ArrowException, LakeError):
        return []
    return [Row(*row) for row in zip(*map(segments.to_python, table.columns), strict=True) if None not in row]


def digest_of(hub: str, rows: Iterable[Row]) -> str:
    covered = (
        (entries.digest(row.entry) + row.document_id, row.received_us, segments.INLINE) for row in rows
    )
    return segments.digest_of(hub, covered)


def _read_round(store: Store, after: int) -> tuple[list[Row], int]:
    page = store.entries.page_after(after, ROUND_BYTES, Format.P2PANDA)
    through = page[-1].arrival if page else store.p2panda.last_change()
    rows, size = [], 0
    for arrival, log, proof, received_us in store.p2panda.proofs_between(after, through):
        for entry, operation in ((proof.first, proof.first_payload), (proof.second, proof.second_payload)):
            if store.entries.encoded(log, entry.seq) != entry.encoded:
                rows.append(Row(b"", received_us, entry.encoded, operation))
                size += len(entry.encoded) + len(operation)
        if size >= ROUND_BYTES:
            through = arrival
            break
    for stored in page:
        if stored.arrival <= through:
            place = store.documents.place_of(entries.id_of(entries.digest(stored.encoded)))
            assert place is not None
            rows.append(Row(place.document_id, stored.received_us, stored.encoded, stored.inline))
    return rows, through
