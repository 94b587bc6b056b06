"""The last job of an audit: the typed files of each topic whose entries or types have changed.

new files of entries, and typed files that are outdated or small -> type -> (shuffle by span of time) -> write
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from logferry.lake.folder import Folder
from logferry.spark.audits.votes import Election
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Flow, Hand, Item, task_count
from logferry.spark.tables import parquet, records, shapes, typed
from logferry.spark.tables.data import Typing
from logferry.spark.tables.parquet import ENTRIES, RECORDS, TALLIES, TYPED, Written
from logferry.spark.tables.typed import HOLDER, Label, Shelves
from logferry.spark.tables.versions import Version

DRIVER_BYTES = 16 << 20  # of rows in memory; less is typed sooner than a job starts

_ROW_BYTES = 200  # beside its payload
_TASK_BYTES = 1 << 30
_PIECES = pa.schema(
    {"task": pa.int32(), "topic": pa.string(), "span": pa.int64(), "day": pa.int64(), "rows": pa.binary()}
)
_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_UNPACKED = pa.ipc.IpcReadOptions(use_threads=False)


def tabulate(
    spark: Callable[[], SparkSession], lake: Folder, folder: Folder, last: Version, version: Version
) -> None:
    """Brings the typed files and the types of `version`, which it has from `last`, up to date."""
    before, now = (_by_topic(each.of(ENTRIES, TYPED, TALLIES)) for each in (last, version))
    version.types, items = dict(last.types), []
    for topic in version.inventory.hubs_by_topic().keys() | before.keys() | now.keys() | last.types.keys():
        time_field, holders = version.time_fields.get(topic), [f for f in now[topic] if f.table == ENTRIES]
        if before[topic] == now[topic] and time_field == last.time_fields.get(topic) and topic in last.types:
            continue
        typing, tallies = Election(spark, lake, folder, topic).hold(before[topic], holders, time_field)
        is_retyped = topic not in last.types or not Typing.decode(last.types[topic]).is_within(typing)
        version.types[topic] = typing.encode()
        replaced, work = _plan([f for f in now[topic] if f.table == TYPED], holders, typing, is_retyped)
        for file in [*replaced, *(f for f in now[topic] if f.table == TALLIES)]:
            del version.files[file.name]
        version.files |= {file.name: file for file in tallies}
        items += work
    if not items:
        return
    size = sum(item.size for item in items)
    session = None if size <= DRIVER_BYTES else spark()
    tasks = task_count(session, size // DRIVER_BYTES, size / _TASK_BYTES)
    types = {item.kind: version.types[item.kind] for item in items}
    flow = Flow.of(session, lake, items, _Typer(folder, types, tasks), _PIECES)
    if any(Typing.decode(encoded).time for encoded in types.values()):
        flow = flow.shuffled(tasks, "task", "topic", "span", "day").through(_Shelver(folder), _PIECES)
    written = (wire.noted_file(bytes(note)) for *_, note in flow.collected(tasks))
    version.files |= {file.name: file for file in written}


def _by_topic(files: list[Written]) -> dict[str, list[Written]]:
    grouped = defaultdict(list)
    for file in files:
        grouped[file.topic].append(file)
    return grouped


def _plan(
    files: list[Written], holders: list[Written], typing: Typing, is_retyped: bool
) -> tuple[list[Written], list[Item]]:
    """The typed files that go, and what to read for those that come. An item's kind is its topic."""
    live = {typed.holder_id(file.name) for file in holders}
    drawn_on = {file.name: set(Label.of(file).holders) for file in files}
    covered = set() if is_retyped else set().union(*drawn_on.values())
    replaced = [file for file in files if is_retyped or not drawn_on[file.name] <= live]
    replaced += typed.too_small(list(set(files).difference(replaced)))
    new = [file for file in holders if typed.holder_id(file.name) not in covered]
    is_plain = {text: typing.root.needs_no_fitting(shapes.decode(text)) for text in {f.shape for f in new}}
    work: list[tuple[Written, Any]] = [(file, is_plain[file.shape]) for file in new]
    work += [(file, sorted(kept)) for file in replaced if (kept := drawn_on[file.name] & live & covered)]
    return replaced, [Item(f.topic, [f.name, how], f.weight + f.rows * _ROW_BYTES) for f, how in work]


@dataclass(frozen=True)
class _Typer:
    """Records without a time need no shuffle, and are written here."""

    folder: Folder
    types: dict[str, str]
    tasks: int

    def __call__(self, hand: Hand) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._pieces(hand), _PIECES, "rows")

    def _pieces(self, hand: Hand) -> Iterator[tuple[Any, ...]]:
        for topic, group in groupby(sorted(hand, key=itemgetter(0)), itemgetter(0)):
            typing, shelves = Typing.decode(self.types[topic]), Shelves(self.folder, topic)
            for _, (name, how) in group:
                for span, day, rows in typed.pieces(self._rows(name, typing, how)):
                    if isinstance(span, str):
                        shelves.add(span, rows)
                    else:
                        yield span % self.tasks, topic, span, day, _packed(rows)
            yield from _notes(shelves)

    def _rows(self, name: str, typing: Typing, how: Any) -> pa.Table:
        """`how` says of a file of entries whether it is plain, and of a typed one whose rows stay."""
        if name.startswith(ENTRIES):
            rows = records.read_typed(self.folder, name, typing, how)
            return rows.append_column(HOLDER, records.repeated(typed.holder_id(name), len(rows)))
        rows = parquet.read_table(self.folder, name, [*RECORDS.names, HOLDER])
        rows = records.encoded(rows.filter(pc.is_in(rows[HOLDER], pa.array(how))))
        return records.typed(rows.select(RECORDS.names), typing).append_column(HOLDER, rows[HOLDER])


@dataclass(frozen=True)
class _Shelver:
    folder: Folder

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(wire.rows_in(batches)), _PIECES, "rows")

    def _notes(self, pieces: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        for topic, group in groupby(pieces, itemgetter(1)):
            if not topic:
                yield from group
                continue
            shelves = Shelves(self.folder, topic)
            for span, parts in groupby(group, itemgetter(2)):
                for *_, packed in parts:
                    shelves.add(span, pa.ipc.open_stream(packed, options=_UNPACKED).read_all())
                shelves.finish(span)
            yield from _notes(shelves)


def _packed(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=_PACKED) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue())


def _notes(shelves: Shelves) -> Iterator[tuple[Any, ...]]:
    return ((0, "", 0, 0, note) for *_, note in wire.file_notes(shelves.close()))
