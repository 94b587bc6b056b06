"""The Parquet files that an audit derives. Each has a random name, and counts once a version lists it."""

import secrets
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake import packs
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath, format_of
from logferry.lake.segments import MOMENT, U64, to_arrow, to_python
from logferry.spark.tables import shapes

CHUNK_BITS = 10  # a log is verified in chunks of 1,024 entries, so that a long one spreads over many tasks

# Each signed entry is in one of these. DOUBLES has the batches of which every record is in an earlier one.
ENTRIES, REJECTS, DOUBLES, WITHHELD = HOLDERS = "entries", "rejects", "doubles", "withheld"
SPANS, ORIGINS = "spans", "origins"
TYPED = "delta"  # the records of ENTRIES with their `data`: the files of each topic's Delta table
TALLIES = "tallies"  # the sum of a topic's tallies, where it takes that to choose its types
LOGS, LACKING, OUTLINES = "logs", "lacking", "outlines"
UNSETTLED = "work/unsettled"  # logs whose rows have yet to be placed
INCOMPLETE = "incomplete"  # entries that were published, and whose rows or payloads are gone or damaged
DERIVED = "derived"  # what a format makes of all its topic's entries
LAKE_FINDINGS, LOG_FINDINGS, ROW_FINDINGS = "findings/lake", "findings/logs", "findings/rows"
FORKS, LOSSES, DERIVED_FINDINGS = "findings/forks", "findings/losses", "findings/derived"
FINDINGS = (LAKE_FINDINGS, FORKS, LOG_FINDINGS, DERIVED_FINDINGS, ROW_FINDINGS, LOSSES)

_TEXT, _COUNT = pa.string(), pa.int64()
_LOG = {"topic": _TEXT, "author": _TEXT, "log_id": U64, "generation": pa.int32()}
# A row of HOLDERS is an entry, from which a later audit can take it up again. `contents` has the first letter of
# each of a batch's records' `content`, unless they are all objects.
OF_ENTRY = pa.schema(
    {"format": _TEXT, "author": _TEXT, "log_id": U64, "generation": pa.int32(), "seq": U64, "hash": _TEXT}
    | {"received_at": MOMENT, "hub": _TEXT, "disputed": pa.bool_(), "branch": pa.int32()}
)
OF_PAYLOAD = pa.schema({"size": U64, "content": _TEXT, "payload": pa.binary(), "payload_file": _TEXT})
_ENTRY_SCHEMA = pa.schema(
    [*OF_ENTRY, *OF_PAYLOAD, ("entry", pa.binary()), ("doubles", pa.list_(pa.int32())), ("contents", _TEXT)]
)
_FINDING_SCHEMA = pa.schema(
    {"kind": _TEXT, "detail": _TEXT, "topic": _TEXT, "author": _TEXT, "generation": pa.int32()}
    | {"seq": U64, "last_seq": U64, "hub": _TEXT, "file": _TEXT}
)
SCHEMAS = {
    **dict.fromkeys(HOLDERS, _ENTRY_SCHEMA),
    SPANS: pa.schema({"log": _TEXT, "chunk": _COUNT, "first": U64, "last": U64, "file": _TEXT}),
    ORIGINS: pa.schema({"source": _TEXT, "first": _COUNT, "last": _COUNT, "file": _TEXT}),  # offsets
    LOGS: pa.schema(
        {"format": _TEXT, **_LOG, "entries": _COUNT, "payloads": _COUNT, "height": U64, "top": U64}
        | {"complete": pa.bool_(), "ended": pa.bool_(), "forked_at": U64, "last_heard_at": MOMENT}
    ),
    LACKING: pa.schema({"hub": _TEXT, **_LOG, "seq": U64, "last_seq": U64}),
    OUTLINES: pa.schema({"log": _TEXT, "outline": pa.binary()}),
    UNSETTLED: pa.schema({"log": _TEXT, "outline": pa.binary(), "spans": pa.binary()}),
    INCOMPLETE: pa.schema({"topic": _TEXT, "author": _TEXT, "seq": U64, "last_seq": U64}),
    **dict.fromkeys(FINDINGS, _FINDING_SCHEMA),
    FORKS: _FINDING_SCHEMA.append(pa.field("mark", _TEXT)),  # which changes with the log's branches
}
RECORDS = pa.schema([OF_ENTRY[0], ("topic", _TEXT), *list(OF_ENTRY)[1:-2], *OF_PAYLOAD, ("item", pa.int32())])
RECORDS = pa.schema([*RECORDS, *list(OF_ENTRY)[-2:], ("received_on", pa.date32())])
# What SQL sees: each view's columns, and the tables that hold its rows.
VIEWS: dict[str, tuple[pa.Schema, tuple[str, ...]]] = {
    "entries": (RECORDS, (TYPED,)),
    "logs": (SCHEMAS[LOGS], (LOGS,)),
    "findings": (_FINDING_SCHEMA, FINDINGS),
    "logferry_lacking": (SCHEMAS[LACKING], (LACKING,)),
}

NO_PAYLOAD = "absent"
BATCH, FLAT_BATCH = "batch", "flat batch"  # in HOLDERS; `flat.py` can read the second
TALLY = b"logferry.tally"  # in the footer of a file of ENTRIES, so that it goes when the payloads are erased

_STATE = {"file": State.FILE, NO_PAYLOAD: State.ABSENT, "damaged": State.DAMAGED}


class Written(NamedTuple):
    name: str
    table: str
    rows: int  # in HOLDERS, records
    topic: str = ""
    shape: str = ""  # in ENTRIES, of its payloads; in TYPED, its `Label`
    weight: int = 0  # the bytes of its records


def spans_file(name: str) -> str:
    """Says which entries a file of HOLDERS holds, so that others need not be opened."""
    return f"{SPANS}/{name.rpartition('/')[2]}"


def origins_file(name: str) -> str:
    """Says which parts of which source files its batches came from. It exists only if they say."""
    return f"{ORIGINS}/{name.rpartition('/')[2]}"


def source_name(log: LogPath, fingerprint: bytes) -> str:
    return f"{log.topic}/{log.author}/{fingerprint.hex()}"


def spans_of(numbers: dict[str, list[int]], file: str) -> pa.Table:
    """Takes the entries of each log."""
    rows = [
        (log, chunk, max(first, chunk << CHUNK_BITS), min(last, ((chunk + 1) << CHUNK_BITS) - 1), file)
        for log in sorted(numbers)
        for first, last in ranges.of(numbers[log])
        for chunk in range(first >> CHUNK_BITS, (last >> CHUNK_BITS) + 1)
    ]
    return as_table(rows, SCHEMAS[SPANS])


def as_table(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    columns = islice(zip(*rows, strict=True), len(schema))  # a finding's name is not stored
    return to_arrow(columns, schema) if rows else schema.empty_table()


def read_table(folder: Folder, name: str, columns: list[str] | None = None) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(folder.read(name) or b""), page_checksum_verification=True)
        return file.read(columns, use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise LakeError(f"cannot read {folder}/{name}; `audit --full` makes it anew") from error


def rows_of(table: pa.Table | pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(to_python, table.columns), strict=True)


def read_tally(folder: Folder, name: str) -> shapes.Tally:
    try:
        return shapes.decode_tally(zlib.decompress(b64decode(packs.metadata_of(folder, name)[TALLY])))
    except (OSError, ValueError, LookupError, TypeError, zlib.error, pa.ArrowException) as error:
        raise LakeError(f"cannot read {folder}/{name}; `audit --full` makes it anew") from error


def tally_metadata(tally: shapes.Tally) -> dict[bytes, bytes]:
    return {TALLY: b64encode(zlib.compress(shapes.encode_tally(tally)))}


def read_copies(folder: Folder, name: str) -> dict[LogPath, list[Copy]]:
    """One file of HOLDERS, by log."""
    columns = ["entry", "payload", "payload_file", "content", "doubles", "disputed", "branch"]
    topic, copies = topic_of(name), defaultdict(list)
    format, rows = format_of(topic), read_table(folder, name, ["generation", "received_at", "hub", *columns])
    for generation, received_us, hub, *cells in rows_of(rows):
        encoded, payload, payload_file, content, doubles, disputed, branch = cells
        entry, state = format.decode(encoded or payload), _STATE.get(content, State.INLINE)
        payload = payload_file.encode() if payload_file else payload if encoded else b""
        seat = branch if disputed else None, frozenset(doubles or ())
        copies[entry.log, generation].append(Copy(entry, received_us, state, payload, hub, *seat))
    return {
        LogPath.of_row(topic, key.author.hex(), key.log_id, generation): each
        for (key, generation), each in copies.items()
    }


def spans_in(folder: Folder, name: str) -> dict[str, Ranges]:
    """By log, the numbers that a file of HOLDERS holds."""
    held = defaultdict(list)
    for log, first, last in rows_of(read_table(folder, spans_file(name), ["log", "first", "last"])):
        held[log].append((first, last))
    return {log: ranges.union(spans) for log, spans in held.items()}


def topic_of(name: str) -> str:
    """Of a file of HOLDERS or TYPED."""
    return name.split("/")[1].removeprefix("topic=")


def new_name(folder: str) -> str:
    return f"{folder}/{secrets.token_hex(12)}.parquet"
