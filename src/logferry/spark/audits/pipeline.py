"""The Spark jobs of an audit. Only the names of files ever reach the driver.

    segments -> read -> (shuffle by chunk) -> verify -> (shuffle outlines by log) -> resolve

An incremental audit first looks for table files that hold the same positions as its new rows. After a fork
or a filled gap, `placement.py` has one more job, and `doubles.py` one for records signed twice.
Last, a format may derive a table of its own. A job with few rows runs on the driver, without Spark.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.erasures import Erasures
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath, format_of
from logferry.replica.blocks import Pins
from logferry.spark.audits import documents, doubles, placement
from logferry.spark.audits.resolve import Resolver
from logferry.spark.audits.segments import (
    CARRIED,
    FILES,
    HEIGHTS,
    OUTLINES,
    SEGMENTS,
    Reader,
    Routing,
    Screen,
    held_of,
    holding,
    positions_in,
)
from logferry.spark.audits.verify import Verifier
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import DRIVER_BYTES, TASK_BYTES, Flow, Item, gather, spark_for, task_count
from logferry.spark.sessions import network_key
from logferry.spark.tables import parquet
from logferry.spark.tables.inventory import Source
from logferry.spark.tables.parquet import Written
from logferry.spark.tables.versions import Version

MIN_TASK_ROWS = 4096  # fewer do not pay for starting a task
MAX_TASK_ROWS = 65_536
TASK_OUTLINES = 20_000
MAX_SMALL_FILES = 32  # of one topic and day, before they are merged
SMALL_FILE_BYTES = 4 << 20

_MIN_ROW_BYTES, _PLAIN_ROW_BYTES = 128, 1024
# By topic: the job that makes a format's own table of all its verified entries, whenever those have changed.
_DERIVATIONS = {documents.TOPIC: documents.derive}
_DERIVED = (parquet.DERIVED, parquet.DERIVED_FINDINGS)
_REPLACED_EACH_TIME = (
    parquet.LOGS,
    parquet.LACKING,
    parquet.OUTLINES,
    parquet.INCOMPLETE,
    parquet.LOG_FINDINGS,
    parquet.FORKS,
    parquet.LOSSES,
)


@dataclass
class Pipeline:
    spark: Callable[[], SparkSession]
    lake: Folder
    folder: Folder
    meters: Folder | None
    sizes: dict[str, int]  # of the table files
    erasures: Erasures
    forgotten: dict[LogPath, Ranges]  # what the tables may still hold of them; its segments are read again
    pins: Pins
    resolver: Resolver

    def run(self, base: Version, sources: list[Source], heights: list[Written]) -> dict[str, Written]:
        """The files of the version that `base` becomes with these segments."""
        segments = segment_items(sources)
        topics = {source.topic for source in sources}
        earlier = [file for file in base.of(*parquet.HOLDERS) if file.topic in topics]
        outlines = base.of(parquet.OUTLINES)
        names = self._overlapped(earlier, outlines, segments) | self._too_small(earlier)
        reopened = [file for file in earlier if file.name in names]

        items = segments + self._items(CARRIED, reopened)
        items += self._items(OUTLINES, outlines) + self._items(HEIGHTS, heights)
        expected = sum(file.rows for file in outlines + heights)
        expected += sum(source.span_count + (source.rows >> parquet.CHUNK_BITS) for source in sources)
        rows = expected + sum(source.rows for source in sources) + sum(map(self._work_in, reopened))
        spark = self._spark_for(rows, sum(item.size for item in items))
        routing = self._routing(spark, sources, reopened)
        reader = Reader(
            self.lake, self.folder, routing, self.meters, self.erasures, self.forgotten, set(self.pins.blocks)
        )
        resolvers = 1 + expected // TASK_OUTLINES
        key = network_key(self.spark()) if any(format_of(topic).lake_topic for topic in topics) else None
        notes = (
            Flow.of(spark, self.lake, items, reader, wire.PIECES)
            .shuffled(routing.tasks, "task", "log", "chunk", "offset")
            .through(Verifier(self.folder, self.meters, self.pins, key), wire.NOTES)
        )
        notes = _by_log(resolvers, notes, self.resolver)
        kept = {name: file for name, file in base.files.items() if file.table not in _REPLACED_EACH_TIME}
        files = self._placed(_updated(kept, names, notes.collected(resolvers)))
        return self._derived(base.files, self._without_doubles(base.files, files))

    def _derived(self, before: dict[str, Written], files: dict[str, Written]) -> dict[str, Written]:
        for topic, derive in _DERIVATIONS.items():
            old, new = (
                [file for file in each.values() if (file.table, file.topic) == (parquet.ENTRIES, topic)]
                for each in (before, files)
            )
            if old != new:
                stale = {n for n, file in files.items() if file.topic == topic and file.table in _DERIVED}
                files = _updated(
                    files, stale, derive(self.spark(), self.lake, self.folder, new) if new else []
                )
        return files

    def _spark_for(self, rows: int, size: int) -> SparkSession | None:
        return None if rows < MIN_TASK_ROWS and size <= DRIVER_BYTES // 2 else self.spark()

    def _work_in(self, file: Written) -> int:
        """As a number of single entries. A batch's record is far less."""
        return min(file.rows, 1 + self.sizes[file.name] // _MIN_ROW_BYTES)

    def _overlapped(self, earlier: list[Written], outlines: list[Written], segments: list[Item]) -> set[str]:
        """The outlines say whether any file can hold a new row's position. Most often none does."""

        def spans(items: list[Item], work: Any) -> dict[str, Ranges]:
            found: dict[str, Ranges] = defaultdict(list)
            for log, some in (each for part in gather(self.spark, self.lake, items, work) for each in part):
                found[log] += some
            return {log: ranges.union(some) for log, some in found.items() if some}

        new = spans(segments, partial(positions_in, self.lake)) if earlier else {}
        again = spans(self._items(OUTLINES, outlines), partial(held_of, self.folder, new)) if new else {}
        topics = {log.partition("/")[0] for log in again}
        items = [Item("", [file.name], 0) for file in earlier if file.topic in topics]
        return set().union(*gather(self.spark, self.lake, items, partial(holding, self.folder, again)))

    def _too_small(self, earlier: list[Written]) -> set[str]:
        by_day = defaultdict(list)
        for file in earlier:
            if file.rows < MIN_TASK_ROWS and file.weight < SMALL_FILE_BYTES:
                by_day[file.name.rpartition("/")[0]].append(file.name)
        return {name for names in by_day.values() if len(names) >= MAX_SMALL_FILES for name in names}

    def _placed(self, files: dict[str, Written]) -> dict[str, Written]:
        lists = [file for file in files.values() if file.table == parquet.UNSETTLED]
        if not lists:
            return files
        holders = [file for file in files.values() if file.table in parquet.HOLDERS]
        items = [Item(file.table, [file.name], 0) for file in lists + holders]
        names = [file.name for file in lists]
        spark, tasks = self._crew_for(holders)
        notes = Flow.of(spark, self.lake, items, partial(placement.scout, self.folder, names), wire.NOTES)
        notes = _by_log(tasks, notes, placement.Placer(self.resolver))
        files = self._moved(files, tasks, notes, placement.reseat)
        for name in names:
            self.folder.remove(files.pop(name).name)
        return files

    def _without_doubles(self, earlier: dict[str, Written], files: dict[str, Written]) -> dict[str, Written]:
        before, after = (
            {n for n, file in each.items() if file.table == parquet.ORIGINS} for each in (earlier, files)
        )
        if before == after:
            return files
        erased, gatherer = doubles.Erased.load(self.folder), doubles.gatherer(self.spark, self.lake)
        doubted, names = doubles.suspects(gatherer, self.folder, before, after, erased.records)
        if not names:
            return files
        items = [Item("", [name], files[name].rows * _MIN_ROW_BYTES) for name in names]
        spark, tasks = self._crew_for([files[name] for name in names])
        notes = Flow.of(spark, self.lake, items, partial(doubles.scout, self.folder, doubted), wire.NOTES)
        return self._moved(files, tasks, _by_log(tasks, notes, partial(doubles.judge, erased)), doubles.flip)

    def _crew_for(self, holders: list[Written]) -> tuple[SparkSession | None, int]:
        rows = sum(file.rows for file in holders)
        spark = self._spark_for(rows, sum(file.weight for file in holders))
        return spark, task_count(spark, rows // MAX_TASK_ROWS)

    def _moved(self, files: dict[str, Written], tasks: int, notes: Flow, change: Any) -> dict[str, Written]:
        rows = _by_log(tasks, notes, partial(placement.move, self.folder, change)).collected(tasks)
        return _updated(files, {row[0] for row in rows if row[0]}, [row for row in rows if not row[0]])

    def _routing(self, spark: SparkSession | None, sources: list[Source], reopened: list[Written]) -> Routing:
        rows: Counter[str] = Counter()
        entries: Counter[str] = Counter()
        for source in sources:
            # The file bounds what a manifest can make us plan for. Large entries are batches, or as much work.
            entries[source.topic] += (count := min(source.rows, 1 + source.size // _MIN_ROW_BYTES))
            rows[source.topic] += max(count, source.size // _PLAIN_ROW_BYTES)
        new_rows = rows.total()
        stripes = {
            topic: (entries[topic] << parquet.CHUNK_BITS) // count or 1 for topic, count in rows.items()
        }
        for file in reopened:
            rows[file.topic] += self._work_in(file)
        total, start, stretches = rows.total(), 0, {}
        for topic, count in sorted(rows.items()):
            stretches[topic] = (start / total, count / total)
            start += count
        inline_bytes = sum(min(source.size, TASK_BYTES // 4) for source in sources)
        needed = max(total / MAX_TASK_ROWS, inline_bytes / TASK_BYTES)
        return Routing(task_count(spark, new_rows // MIN_TASK_ROWS, needed), stretches, stripes)

    def _items(self, kind: str, files: list[Written]) -> list[Item]:
        return [Item(kind, file._replace(shape=""), self.sizes.get(file.name, 0)) for file in files]


def first_flawed(
    spark: Callable[[], SparkSession], lake: Folder, erasures: Erasures, sources: list[Source]
) -> str | None:
    """A file in which one of these segments is not as published. No signature is verified."""
    items = segment_items(sources)
    rows = Flow.of(spark_for(spark, items), lake, items, Screen(lake, erasures), FILES).collected(1)
    return min((name for (name,) in rows), default=None)


def segment_items(sources: list[Source]) -> list[Item]:
    by_file = defaultdict(list)
    for source in sources:
        by_file[source.file].append(source)
    return [
        Item(SEGMENTS, group, sum(source.size + source.payload_bytes for source in group))
        for group in by_file.values()
    ]


def _by_log(tasks: int, notes: Flow, work: Any) -> Flow:
    return notes.shuffled(tasks, "log", "log", "chunk").through(work, wire.NOTES)


def _updated(files: dict[str, Written], replaced: set[str], notes: Iterable[Any]) -> dict[str, Written]:
    gone = replaced | {
        index(name) for name in replaced for index in (parquet.spans_file, parquet.origins_file)
    }
    written = (wire.noted_file(bytes(note)) for *_, note in notes)
    return {name: file for name, file in files.items() if name not in gone} | {f.name: f for f in written}
