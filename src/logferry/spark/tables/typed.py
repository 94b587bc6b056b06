"""The files of a topic's Delta table: which records lie together, and when small files are merged.

A fortnight of event time that has enough records gets files of its own, sorted by day. The records of all other
fortnights share files, so late and wrongly dated ones make few files and widen no large file's span of time.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from logferry.lake.folder import Folder
from logferry.lake.segments import to_parquet
from logferry.spark.tables.parquet import TYPED, Written, new_name

HOLDER = "logferry_holder"  # a column that is in the files and not in the table: the file of each row's entry
SPAN_DAYS = 14
MIN_SPAN_ROWS = 512
FILE_ROWS, FILE_BYTES = 1 << 18, 128 << 20  # in memory
MIN_MERGED_FILES = 4
STRAYS, UNTIMED = "strays", "untimed"  # shelves, as each span is
WITH_BOUNDS = ["event_time", "event_date", "received_at", "received_on"]

_ROW_GROUP_ROWS = 1 << 17  # each costs Spark some milliseconds
_PIECE_ROWS, _PIECE_BYTES = 1 << 14, 8 << 20
_DAY_US = 86_400_000_000
_LAST_MOMENT = np.datetime64("9999-12-31T23:59:59.999")

Shelf = int | str


class Label(NamedTuple):
    """What a version knows of one file."""

    shelf: Shelf
    holders: list[str]
    statistics: dict[str, Any]  # as Delta has them

    @classmethod
    def of(cls, file: Written) -> "Label":
        return cls(*orjson.loads(file.shape))


def place(topic: str) -> str:
    return f"{TYPED}/topic={topic}"


def holder_id(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".parquet")


def too_small(files: list[Written]) -> list[Written]:
    """A file is merged only with as many rows again, so a row is rewritten a logarithmic number of times."""
    shelves, due = defaultdict(list), []
    for file in sorted(files, key=lambda file: file.rows):
        if file.rows < FILE_ROWS // 2 and file.weight < FILE_BYTES // 4:
            shelves[Label.of(file).shelf].append(file)
    for small in shelves.values():
        before = list(accumulate((file.rows for file in small), initial=0))
        counts = (n + 1 for n, file in enumerate(small) if file.rows <= max(before[n], MIN_SPAN_ROWS // 8))
        due += small[:count] if (count := max(counts, default=0)) >= MIN_MERGED_FILES else []
    return due


def pieces(rows: pa.Table) -> Iterator[tuple[Shelf, int, pa.Table]]:
    """Each lies in one span, and comes with its first day."""
    if rows["event_time"].null_count:
        yield UNTIMED, 0, rows.filter(pc.is_null(rows["event_time"]))
        rows = rows.filter(pc.is_valid(rows["event_time"]))
    if not len(rows):
        return
    rows, days = _by_day(rows)
    step = max(1, min(_PIECE_ROWS, len(rows) * _PIECE_BYTES // rows.nbytes))
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(days // SPAN_DAYS)) + 1), len(rows)]):
        for at in range(start, end, step):
            yield int(days[at]) // SPAN_DAYS, int(days[at]), _trimmed(rows.slice(at, min(step, end - at)))


class Shelves:
    """Takes one topic's rows, a shelf after the other, and writes its files."""

    def __init__(self, folder: Folder, topic: str) -> None:
        self._folder, self._topic = folder, topic
        self._held: dict[Shelf, list[pa.Table]] = defaultdict(list)
        self._rows: dict[Shelf, int] = defaultdict(int)
        self._bytes: dict[Shelf, int] = defaultdict(int)
        self._written: list[Written] = []

    def add(self, shelf: Shelf, rows: pa.Table) -> None:
        if self._rows[shelf] + len(rows) > FILE_ROWS or self._bytes[shelf] + rows.nbytes > FILE_BYTES:
            self._write(shelf)
        self._held[shelf].append(rows)
        self._rows[shelf] += len(rows)
        self._bytes[shelf] += rows.nbytes

    def finish(self, span: int) -> None:
        if self._rows[span] >= MIN_SPAN_ROWS:
            self._write(span)
        for rows in self._taken(span):
            self.add(STRAYS, rows)

    def close(self) -> list[Written]:
        for shelf in list(self._held):
            self._write(shelf)
        return self._written

    def _taken(self, shelf: Shelf) -> list[pa.Table]:
        self._rows.pop(shelf, 0), self._bytes.pop(shelf, 0)
        return self._held.pop(shelf, [])

    def _write(self, shelf: Shelf) -> None:
        if not (held := self._taken(shelf)):
            return
        rows = pa.concat_tables(held).unify_dictionaries()
        rows = rows.combine_chunks() if shelf == UNTIMED else _by_day(rows)[0]
        groups = -(-len(rows) // _ROW_GROUP_ROWS)
        step = -(-len(rows) // groups)
        leaves = dict(leaf for field in rows.schema for leaf in _leaves(field.name, field.type))
        # Each of these differs little from the one before it.
        encodings = {
            path: "DELTA_BINARY_PACKED" for path, kind in leaves.items() if pa.types.is_timestamp(kind)
        }
        encodings |= {"item": "DELTA_BINARY_PACKED", "payload": "DELTA_BYTE_ARRAY", "rescued": "PLAIN"}
        data = to_parquet(
            pa.concat_tables(_trimmed(rows.slice(at, step)) for at in range(0, len(rows), step)),
            row_group_size=step,
            compression="zstd",
            use_dictionary=[path for path in leaves if path not in encodings],
            column_encoding=encodings,
            write_statistics=[*WITH_BOUNDS, "topic", "author"],
            write_page_checksum=True,
            store_schema=False,
        )
        holders = sorted(pc.unique(rows[HOLDER]).dictionary_decode().to_pylist())
        label = orjson.dumps([shelf, holders, _statistics(rows)]).decode()
        weight = pc.sum(pc.binary_length(rows["payload"])).as_py() or 0
        file = Written(new_name(place(self._topic)), TYPED, len(rows), self._topic, label, weight)
        self._folder.write(file.name, data)
        self._written.append(file)


def _by_day(rows: pa.Table) -> tuple[pa.Table, Any]:
    """Within a day, an author's records stay together, and so compress well."""
    days = rows["event_time"].cast(pa.int64()).to_numpy() // _DAY_US
    if (np.diff(days) < 0).any():
        order = np.argsort(days, kind="stable")
        rows, days = rows.take(order), days[order]
    return rows.combine_chunks(), days


def _trimmed(rows: pa.Table) -> pa.Table:
    """With dictionaries that have only what these rows use."""
    for index, field in enumerate(rows.schema):
        if pa.types.is_dictionary(field.type) and len((column := rows.column(index).chunk(0)).dictionary) > 1:
            used = column.indices.dictionary_encode()
            trimmed = pa.DictionaryArray.from_arrays(
                used.indices, column.dictionary.take(used.dictionary), safe=False
            )
            rows = rows.set_column(index, field, trimmed)
    return rows


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves(f"{path}.{field.name}", field.type)
    elif pa.types.is_list(kind):
        yield from _leaves(f"{path}.list.element", kind.value_type)
    else:
        yield path, kind


def _statistics(rows: pa.Table) -> dict[str, Any]:
    """Delta keeps milliseconds, so the bounds are rounded outwards."""
    low, high = {}, {}
    for name, day in (("event_time", "event_date"), ("received_at", "received_on")):
        bounds = pc.min_max(rows[name].cast(pa.int64())).as_py()
        if bounds["min"] is not None:
            low[name] = f"{np.datetime64(bounds['min'] // 1000, 'ms')}Z"
            high[name] = f"{min(np.datetime64(-(-bounds['max'] // 1000), 'ms'), _LAST_MOMENT)}Z"
            low[day], high[day] = low[name][:10], high[name][:10]
    nulls = {name: rows[name].null_count for name in WITH_BOUNDS}
    return {"numRecords": len(rows), "minValues": low, "maxValues": high, "nullCount": nulls}
