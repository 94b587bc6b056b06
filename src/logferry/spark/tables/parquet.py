"""The Parquet files that an audit derives. Each has a random name, and counts once a version lists it."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.bamboo import MAX_ENTRY_BYTES
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath, format_of
from logferry.lake.segments import MOMENT, U64, to_arrow, to_parquet, to_python
from logferry.spark.tables import shapes

CHUNK_BITS = 10  # a log is verified in chunks of 1,024 entries, so that a long one spreads over many tasks

ENTRIES, WITHHELD, SPANS = "entries", "withheld", "spans"
LOGS, LACKING, OUTLINES = "logs", "lacking", "outlines"
UNSETTLED = "work/unsettled"  # logs whose rows have yet to be placed
INCOMPLETE = "incomplete"  # entries that were published, and whose rows or payloads are gone or damaged
DERIVED = "derived"  # what a format makes of all its topic's entries
LAKE_FINDINGS, LOG_FINDINGS, ROW_FINDINGS = "findings/lake", "findings/logs", "findings/rows"
FORKS, LOSSES, DERIVED_FINDINGS = "findings/forks", "findings/losses", "findings/derived"
FINDINGS = (LAKE_FINDINGS, FORKS, LOG_FINDINGS, DERIVED_FINDINGS, ROW_FINDINGS, LOSSES)

_TEXT, _COUNT = pa.string(), pa.int64()
_LOG = {"topic": _TEXT, "author": _TEXT, "log_id": U64, "generation": pa.int32()}
_ENTRY_SCHEMA = pa.schema(
    {"format": _TEXT, "author": _TEXT, "log_id": U64, "generation": pa.int32(), "seq": U64, "hash": _TEXT}
    | {"received_at": MOMENT, "hub": _TEXT, "size": U64, "content": _TEXT, "payload": pa.binary()}
    | {"payload_file": _TEXT, "disputed": pa.bool_(), "branch": pa.int32(), "entry": pa.binary()}
)
_FINDING_SCHEMA = pa.schema(
    {"kind": _TEXT, "detail": _TEXT, "topic": _TEXT, "author": _TEXT, "generation": pa.int32()}
    | {"seq": U64, "last_seq": U64, "hub": _TEXT, "file": _TEXT}
)
SCHEMAS = {
    ENTRIES: _ENTRY_SCHEMA,
    WITHHELD: _ENTRY_SCHEMA,
    SPANS: pa.schema({"log": _TEXT, "chunk": _COUNT, "first": U64, "last": U64, "file": _TEXT}),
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
_COLUMNS = [field for field in _ENTRY_SCHEMA if field.name != "entry"]
_PARTITIONS = [pa.field("topic", _TEXT), pa.field("received_on", pa.date32())]
# What SQL sees: each view's columns, and the tables that hold its rows.
VIEWS: dict[str, tuple[pa.Schema, tuple[str, ...]]] = {
    "entries": (pa.schema([*_COLUMNS[:1], _PARTITIONS[0], *_COLUMNS[1:], _PARTITIONS[1]]), (ENTRIES,)),
    "logs": (SCHEMAS[LOGS], (LOGS,)),
    "findings": (_FINDING_SCHEMA, FINDINGS),
    "logferry_lacking": (SCHEMAS[LACKING], (LACKING,)),
}

NO_PAYLOAD = "absent"

_CONTENT = {
    State.FILE: "file",
    State.ABSENT: NO_PAYLOAD,
    State.DAMAGED: "damaged",
    State.WRONG_SIZE: "damaged",
}
_STATE = {"file": State.FILE, NO_PAYLOAD: State.ABSENT, "damaged": State.DAMAGED}
_INLINE, _FILE = int(State.INLINE), int(State.FILE)
_BUFFER_BYTES = 48 << 20
_BUFFER_ROWS = 1 << 16
_ROW_GROUP_ROWS = 1 << 14
_DAY_US = 86_400_000_000


class Written(NamedTuple):
    name: str
    table: str
    rows: int
    topic: str = ""
    shape: str = ""  # of its payloads, in ENTRIES


def spans_file(name: str) -> str:
    """Says which entries a file of ENTRIES or WITHHELD holds, so that others need not be opened."""
    return f"{SPANS}/{name.rpartition('/')[2]}"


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


def read_entries(folder: Folder, name: str) -> pa.Table:
    """One file of ENTRIES, as the view shows it."""
    table = read_table(folder, name, [field.name for field in _COLUMNS])
    for field, part in zip(_PARTITIONS, name.split("/")[1:3], strict=True):
        value = pa.scalar(part.partition("=")[2]).cast(field.type)
        table = table.append_column(field, pa.repeat(value, len(table)))
    return table.select(VIEWS[ENTRIES][0].names)


def rows_of(table: pa.Table | pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(to_python, table.columns), strict=True)


def read_copies(folder: Folder, name: str) -> dict[LogPath, list[Copy]]:
    """One file of ENTRIES or WITHHELD, by log."""
    columns = [
        "generation",
        "entry",
        "received_at",
        "content",
        "payload",
        "payload_file",
        "hub",
        "disputed",
        "branch",
    ]
    topic, copies = topic_of(name), defaultdict(list)
    format = format_of(topic)
    for generation, encoded, received_us, content, payload, payload_file, hub, disputed, branch in rows_of(
        read_table(folder, name, columns)
    ):
        entry, state = format.decode(encoded or payload), _STATE.get(content, State.INLINE)
        payload = payload_file.encode() if payload_file else payload if encoded else b""
        copies[entry.log, generation].append(
            Copy(entry, received_us, state, payload, hub, branch if disputed else None)
        )
    return {
        LogPath.of_row(topic, key.author.hex(), key.log_id, generation): each
        for (key, generation), each in copies.items()
    }


def spans_in(folder: Folder, name: str) -> dict[str, Ranges]:
    """By log, the numbers that a file of ENTRIES or WITHHELD holds."""
    held = defaultdict(list)
    for log, first, last in rows_of(read_table(folder, spans_file(name), ["log", "first", "last"])):
        held[log].append((first, last))
    return {log: ranges.union(spans) for log, spans in held.items()}


def topic_of(name: str) -> str:
    """Of a file of ENTRIES or WITHHELD."""
    return name.split("/")[1].removeprefix("topic=")


class _Part:
    """The rows of one future file of ENTRIES or WITHHELD, by column."""

    def __init__(self) -> None:
        self.columns: list[list[Any]] = [[] for _ in _ENTRY_SCHEMA]
        self.numbers: dict[str, list[int]] = defaultdict(list)
        self.survey = shapes.Survey()
        self.size = 0

    def add(self, log: LogPath, copies: list[Copy]) -> int:
        """Returns about how many bytes they take."""
        entries, times, states, payloads, hubs, branches = zip(*copies, strict=True)
        format, numbers, count = log.format, [entry.seq for entry in entries], len(copies)
        encoded = [entry.encoded for entry in entries]
        survey: Callable[[bytes], str] = self.survey.add
        if not format.has_payloads:  # the entry stands in that column, and is kept once
            payloads, survey = tuple(encoded), lambda _: shapes.OBJECT
            encoded = [b"" if state == _INLINE else text for state, text in zip(states, encoded, strict=True)]
        pairs = list(zip(states, payloads, strict=True))
        name = (format.name, log.shown_author, log.log_id, log.generation)
        columns = (
            *([value] * count for value in name),
            numbers,
            [format.show_hash(entry.hash) for entry in entries],
            times,
            hubs,
            [entry.size for entry in entries] if format.has_payloads else list(map(len, payloads)),
            [survey(payload) if state == _INLINE else _CONTENT[state] for state, payload in pairs],
            [payload if state == _INLINE else None for state, payload in pairs],
            [payload.decode() if state == _FILE else None for state, payload in pairs],
            [branch is not None for branch in branches],
            [branch or 0 for branch in branches],
            encoded,
        )
        for column, values in zip(self.columns, columns, strict=True):
            column += values
        self.numbers[str(log)] += numbers
        size = count * MAX_ENTRY_BYTES + sum(map(len, filter(None, payloads)))
        self.size += size
        return size


class TableWriter:
    """Takes rows of any tables in any number, and holds a bounded part of them."""

    def __init__(self, folder: Folder, topic: str = "") -> None:
        """`topic` is given where all the rows concern one."""
        self._folder, self._topic = folder, topic
        self._rows: dict[str, list[Sequence[Any]]] = defaultdict(list)
        self._parts: dict[tuple[str, str, int], _Part] = defaultdict(_Part)  # by table, topic and day
        self._buffered_bytes = 0
        self._written: list[Written] = []

    def add(self, table: str, row: Sequence[Any]) -> None:
        self._rows[table].append(row)
        if len(self._rows[table]) >= _BUFFER_ROWS:
            self._write_rows(table)

    def add_copies(self, table: str, log: LogPath, copies: list[Copy]) -> None:
        by_day = defaultdict(list)
        for copy in copies:
            by_day[copy.received_us // _DAY_US].append(copy)
        for day, group in by_day.items():
            self._buffered_bytes += self._parts[table, log.topic, day].add(log, group)
        while self._buffered_bytes > _BUFFER_BYTES:
            self._write_part(max(self._parts, key=lambda key: self._parts[key].size))

    def close(self) -> list[Written]:
        for table in list(self._rows):
            self._write_rows(table)
        for key in list(self._parts):
            self._write_part(key)
        return self._written

    def _write_rows(self, table: str) -> None:
        rows = self._rows.pop(table)
        self.write(Written(new_name(table), table, len(rows), self._topic), as_table(rows, SCHEMAS[table]))

    def _write_part(self, key: tuple[str, str, int]) -> None:
        (table, topic, day), part = key, self._parts.pop(key)
        self._buffered_bytes -= part.size
        name = new_name(f"{table}/topic={topic}/received_on={date(1970, 1, 1) + timedelta(day)}")
        cells, spans = to_arrow(part.columns, _ENTRY_SCHEMA), spans_of(part.numbers, name)
        shape = shapes.encode(part.survey.shape()) if table == ENTRIES else ""
        self.write(Written(name, table, len(cells), topic, shape), cells)
        self.write(Written(spans_file(name), SPANS, len(spans), topic), spans)

    def write(self, file: Written, table: pa.Table) -> None:
        repetitive = [name for name in table.column_names if name not in ("hash", "payload", "entry", "seq")]
        data = to_parquet(
            table,
            compression="zstd",
            use_dictionary=repetitive,
            write_statistics=[
                name for name in ("author", "seq", "received_at") if name in table.column_names
            ],
            write_page_checksum=True,
            row_group_size=_ROW_GROUP_ROWS,
        )
        self._folder.write(file.name, data)
        self._written.append(file)


def new_name(folder: str) -> str:
    return f"{folder}/{secrets.token_hex(12)}.parquet"
