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
from logferry.formats import bamboo, ranges
from logferry.formats.bamboo import Entry
from logferry.lake import feeds
from logferry.lake.erasures import Log
from logferry.lake.findings import Finding
from logferry.lake.folder import Folder
from logferry.lake.inspection import State
from logferry.lake.segments import MOMENT, U64, to_arrow, to_parquet, to_python
from logferry.spark.tables import shapes

BLOCK_BITS = 10  # a log is checked in blocks of 1,024 entries, so that a long one spreads over many tasks

ENTRIES, WITHHELD, SPANS = "entries", "withheld", "spans"
LOGS, LACKING, OUTLINES, MOVES = "logs", "lacking", "outlines", "work/moves"
LAKE_FINDINGS, LOG_FINDINGS, ROW_FINDINGS = "findings/lake", "findings/logs", "findings/rows"
FINDINGS = (LAKE_FINDINGS, LOG_FINDINGS, ROW_FINDINGS)

_TEXT, _COUNT = pa.string(), pa.int64()
_LOG = {"topic": _TEXT, "author": _TEXT, "log_id": U64, "generation": pa.int32()}
_ENTRY_SCHEMA = pa.schema(
    {"format": _TEXT, "author": _TEXT, "log_id": U64, "generation": pa.int32(), "seq": U64, "hash": _TEXT}
    | {"received_at": MOMENT, "hub": _TEXT, "size": U64, "content": _TEXT, "payload": pa.binary()}
    | {"payload_file": _TEXT, "entry": pa.binary()}
)
_FINDING_SCHEMA = pa.schema(
    {"kind": _TEXT, "detail": _TEXT, "topic": _TEXT, "author": _TEXT, "generation": pa.int32()}
    | {"seq": U64, "last_seq": U64, "hub": _TEXT, "file": _TEXT}
)
SCHEMAS = {
    ENTRIES: _ENTRY_SCHEMA,
    WITHHELD: _ENTRY_SCHEMA,
    SPANS: pa.schema({"log": _TEXT, "block": _COUNT, "first": U64, "last": U64, "file": _TEXT}),
    LOGS: pa.schema(
        {"format": _TEXT, **_LOG, "entries": _COUNT, "payloads": _COUNT, "height": U64, "top": U64}
        | {"complete": pa.bool_(), "ended": pa.bool_(), "forked_at": U64, "last_heard_at": MOMENT}
    ),
    LACKING: pa.schema({"hub": _TEXT, **_LOG, "seq": U64, "last_seq": U64}),
    OUTLINES: pa.schema({"log": _TEXT, "outline": pa.binary()}),
    MOVES: pa.schema({"log": _TEXT, "first": U64, "last": U64, "to": _TEXT}),
    **dict.fromkeys(FINDINGS, _FINDING_SCHEMA),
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


# An entry, when it arrived, its State, its payload, and its hub, or None if no manifest vouches for the time.
# A plain tuple, as an audit makes two for every row.
Record = tuple[Entry, int, int, bytes | None, str | None]


def log_name(topic: str, author: bytes, generation: int) -> str:
    return f"{topic}/{author.hex()}/{generation}"


def parse_log(name: str) -> Log:
    topic, author, generation = name.split("/")
    return topic, author, int(generation)


def spans_file(name: str) -> str:
    """Says which entries a file of ENTRIES or WITHHELD holds, so that others need not be opened."""
    return f"{SPANS}/{name.rpartition('/')[2]}"


def spans_of(numbers: dict[str, list[int]], file: str) -> pa.Table:
    """Takes the entries of each log."""
    rows = [
        (log, block, max(first, block << BLOCK_BITS), min(last, ((block + 1) << BLOCK_BITS) - 1), file)
        for log in sorted(numbers)
        for first, last in ranges.of(numbers[log])
        for block in range(first >> BLOCK_BITS, (last >> BLOCK_BITS) + 1)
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


def read_records(folder: Folder, file: Written) -> dict[str, list[Record]]:
    """By log."""
    columns = ["generation", "entry", "received_at", "content", "payload", "payload_file", "hub"]
    records: dict[str, list[Record]] = defaultdict(list)
    decode = feeds.decode if file.topic == feeds.TOPIC else bamboo.decode
    for generation, encoded, received_us, content, payload, payload_file, hub in rows_of(
        read_table(folder, file.name, columns)
    ):
        entry, state = decode(encoded or payload), _STATE.get(content, State.INLINE)
        record = (entry, received_us, state, payload_file.encode() if payload_file else payload, hub)
        records[log_name(file.topic, entry.author, generation)].append(record)
    return records


class _Part:
    """The rows of one future file of ENTRIES or WITHHELD, by column."""

    def __init__(self) -> None:
        self.columns: list[list[Any]] = [[] for _ in _ENTRY_SCHEMA]
        self.numbers: dict[str, list[int]] = defaultdict(list)
        self.survey = shapes.Survey()
        self.size = 0

    def add(self, log: str, records: list[Record]) -> int:
        """Returns about how many bytes they take."""
        entries, times, states, payloads, hubs = zip(*records, strict=True)
        topic, author, generation = parse_log(log)
        numbers, count = [entry.seq for entry in entries], len(records)
        survey: Callable[[bytes], str] = self.survey.add
        pairs = list(zip(states, payloads, strict=True))
        if topic == feeds.TOPIC:  # a message is its own payload, and is kept once
            hashes, survey = list(map(feeds.id_of, entries)), lambda _: shapes.OBJECT
            encoded = [
                b"" if payload else entry.encoded for entry, payload in zip(entries, payloads, strict=True)
            ]
        else:
            hashes, encoded = [entry.hash.hex() for entry in entries], [entry.encoded for entry in entries]
        name = (feeds.format_of(topic), feeds.shown_author(topic, author), entries[0].log_id, generation)
        columns = (
            *([value] * count for value in name),
            numbers,
            hashes,
            times,
            hubs,
            [entry.size for entry in entries],
            [survey(payload) if state == _INLINE else _CONTENT[state] for state, payload in pairs],
            [payload if state == _INLINE else None for state, payload in pairs],
            [payload.decode() if state == _FILE else None for state, payload in pairs],
            encoded,
        )
        for column, values in zip(self.columns, columns, strict=True):
            column += values
        self.numbers[log] += numbers
        size = count * bamboo.MAX_ENTRY_BYTES + sum(map(len, filter(None, payloads)))
        self.size += size
        return size


class TableWriter:
    """Takes rows of any tables in any number, and holds a bounded part of them."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._rows: dict[str, list[Sequence[Any]]] = defaultdict(list)
        self._parts: dict[tuple[str, str, int], _Part] = defaultdict(_Part)  # by table, topic and day
        self._buffered_bytes = 0
        self._written: list[Written] = []

    def add(self, table: str, row: Sequence[Any]) -> None:
        if isinstance(row, Finding) and row.author:
            row = row._replace(author=feeds.shown_author(row.topic, row.author))
        self._rows[table].append(row)
        if len(self._rows[table]) >= _BUFFER_ROWS:
            self._write_rows(table)

    def add_records(self, table: str, log: str, records: list[Record]) -> None:
        by_day = defaultdict(list)
        for record in records:
            by_day[record[1] // _DAY_US].append(record)
        for day, group in by_day.items():
            self._buffered_bytes += self._parts[table, log.partition("/")[0], day].add(log, group)
        while self._buffered_bytes > _BUFFER_BYTES:
            self._write_records(max(self._parts, key=lambda key: self._parts[key].size))

    def close(self) -> list[Written]:
        for table in list(self._rows):
            self._write_rows(table)
        for key in list(self._parts):
            self._write_records(key)
        return self._written

    def _write_rows(self, table: str) -> None:
        rows = self._rows.pop(table)
        self._write(Written(_new_name(table), table, len(rows)), as_table(rows, SCHEMAS[table]))

    def _write_records(self, key: tuple[str, str, int]) -> None:
        (table, topic, day), part = key, self._parts.pop(key)
        self._buffered_bytes -= part.size
        name = _new_name(f"{table}/topic={topic}/received_on={date(1970, 1, 1) + timedelta(day)}")
        cells, spans = to_arrow(part.columns, _ENTRY_SCHEMA), spans_of(part.numbers, name)
        shape = shapes.encode(part.survey.shape()) if table == ENTRIES else ""
        self._write(Written(name, table, len(cells), topic, shape), cells)
        self._write(Written(spans_file(name), SPANS, len(spans), topic), spans)

    def _write(self, file: Written, table: pa.Table) -> None:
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


def _new_name(folder: str) -> str:
    return f"{folder}/{secrets.token_hex(12)}.parquet"
