"""The Spark jobs of an audit. Only the names of files ever reach the driver.

    segments -> read -> (shuffle by chunk) -> verify -> (shuffle outlines by log) -> resolve

An incremental audit first looks for table files that hold the same positions as its new rows. After a fork
or a filled gap, `placement.py` has one more job, and `doubles.py` one for records signed twice.
Last, a format may derive a table of its own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from logferry.formats.ranges import Ranges
from logferry.lake.erasures import Erasures
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.replica.blocks import Pins
from logferry.spark.audits import documents, doubles, placement
from logferry.spark.audits.resolve import Resolver
from logferry.spark.audits.segments import (
    CARRIED,
    FILES,
    HEIGHTS,
    OUTLINES,
    SEGMENTS,
    TABLE,
    LightReader,
    Reader,
    Routing,
    Screen,
)
from logferry.spark.audits.verify import Verifier
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import TASK_BYTES, Item, by_task, deal, mapped, task_count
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
    spark: SparkSession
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
        names = self._overlapped(earlier, segments) | self._too_small(earlier)
        reopened = [file for file in earlier if file.name in names]

        outlines = base.of(parquet.OUTLINES)
        items = segments + self._items(CARRIED, reopened)
        items += self._items(OUTLINES, outlines) + self._items(HEIGHTS, heights)
        routing = self._routing(sources, reopened)
        reader = Reader(
            self.lake, self.folder, routing, self.meters, self.erasures, self.forgotten, set(self.pins.blocks)
        )
        expected = sum(file.rows for file in outlines + heights)
        expected += sum(source.span_count + (source.rows >> parquet.CHUNK_BITS) for source in sources)
        resolvers = 1 + expected // TASK_OUTLINES
        pieces = by_task(deal(self.spark, self.lake, items, reader, wire.PIECES), routing.tasks)
        pieces = pieces.sortWithinPartitions("log", "chunk", "offset")
        notes = mapped(
            pieces, Verifier(self.folder, self.meters, self.pins, network_key(self.spark)), wire.NOTES
        )
        notes = mapped(_sorted_into(resolvers, notes), self.resolver, wire.NOTES)
        kept = {name: file for name, file in base.files.items() if file.table not in _REPLACED_EACH_TIME}
        files = self._placed(_updated(kept, names, _collected(resolvers, notes)))
        return self._derived(base.files, self._without_doubles(base.files, files))

    def _derived(self, before: dict[str, Written], files: dict[str, Written]) -> dict[str, Written]:
        for topic, derive in _DERIVATIONS.items():
            old, new = (
                [file for file in each.values() if (file.table, file.topic) == (parquet.ENTRIES, topic)]
                for each in (before, files)
            )
            if old != new:
                stale = {n for n, file in files.items() if file.topic == topic and file.table in _DERIVED}
                files = _updated(files, stale, derive(self.spark, self.lake, self.folder, new) if new else [])
        return files

    def _overlapped(self, earlier: list[Written], segments: list[Item]) -> set[str]:
        if not earlier:
            return set()
        spans = self._light(segments + _spans_items(earlier), parquet.SPANS)
        extent = F.struct("first", "last", "file")
        is_new = F.col("file") == ""
        chunks = spans.groupBy("log", "chunk").agg(
            F.collect_list(F.when(is_new, extent)).alias("new"),
            F.collect_list(F.when(~is_new, extent)).alias("earlier"),
        )
        candidates = chunks.select("new", F.inline("earlier"))
        overlaps = F.exists(
            "new", lambda new: (new["first"] <= F.col("last")) & (F.col("first") <= new["last"])
        )
        return {row.file for row in candidates.where(overlaps).select("file").distinct().collect()}

    def _too_small(self, earlier: list[Written]) -> set[str]:
        by_day = defaultdict(list)
        for file in earlier:
            if file.rows < MIN_TASK_ROWS and self.sizes[file.name] < SMALL_FILE_BYTES:
                by_day[file.name.rpartition("/")[0]].append(file.name)
        return {name for names in by_day.values() if len(names) >= MAX_SMALL_FILES for name in names}

    def _placed(self, files: dict[str, Written]) -> dict[str, Written]:
        lists = [file for file in files.values() if file.table == parquet.UNSETTLED]
        if not lists:
            return files
        holders = [file for file in files.values() if file.table in parquet.HOLDERS]
        items = [Item(file.table, [file.name], 0) for file in lists + holders]
        names = [file.name for file in lists]
        tasks = task_count(self.spark, sum(file.rows for file in holders) // MAX_TASK_ROWS)
        notes = deal(self.spark, self.lake, items, partial(placement.scout, self.folder, names), wire.NOTES)
        notes = mapped(_sorted_into(tasks, notes), placement.Placer(self.resolver), wire.NOTES)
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
        doubted, names = doubles.suspects(
            doubles.gatherer(lambda: self.spark, self.lake), self.folder, before, after
        )
        if not names:
            return files
        items = [Item("", [name], files[name].rows * _MIN_ROW_BYTES) for name in names]
        tasks = task_count(self.spark, sum(files[name].rows for name in names) // MAX_TASK_ROWS)
        notes = deal(self.spark, self.lake, items, partial(doubles.scout, self.folder, doubted), wire.NOTES)
        return self._moved(
            files, tasks, mapped(_sorted_into(tasks, notes), doubles.judge, wire.NOTES), doubles.flip
        )

    def _moved(
        self, files: dict[str, Written], tasks: int, notes: DataFrame, change: Any
    ) -> dict[str, Written]:
        mover = partial(placement.move, self.folder, change)
        rows = _collected(tasks, mapped(_sorted_into(tasks, notes), mover, wire.NOTES))
        return _updated(files, {row.log for row in rows if row.log}, [row for row in rows if not row.log])

    def _routing(self, sources: list[Source], reopened: list[Written]) -> Routing:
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
            rows[file.topic] += file.rows
        total, start, stretches = rows.total(), 0, {}
        for topic, count in sorted(rows.items()):
            stretches[topic] = (start / total, count / total)
            start += count
        inline_bytes = sum(min(source.size, TASK_BYTES // 4) for source in sources)
        needed = max(ceil(total / MAX_TASK_ROWS), ceil(inline_bytes / TASK_BYTES))
        return Routing(max(needed, task_count(self.spark, new_rows // MIN_TASK_ROWS)), stretches, stripes)

    def _items(self, kind: str, files: list[Written]) -> list[Item]:
        return [Item(kind, file._replace(shape=""), self.sizes.get(file.name, 0)) for file in files]

    def _light(self, items: list[Item], table: str) -> DataFrame:
        return deal(self.spark, self.lake, items, LightReader(self.lake, self.folder), parquet.SCHEMAS[table])


def first_flawed(spark: SparkSession, lake: Folder, erasures: Erasures, sources: list[Source]) -> str | None:
    """A file in which one of these segments is not as published. No signature is verified."""
    screen = Screen(lake, erasures)
    rows = deal(spark, lake, segment_items(sources), screen, FILES).collect()
    return min((row.file for row in rows), default=None)


def segment_items(sources: list[Source]) -> list[Item]:
    by_file = defaultdict(list)
    for source in sources:
        by_file[source.file].append(source)
    return [
        Item(SEGMENTS, group, sum(source.size + source.payload_bytes for source in group))
        for group in by_file.values()
    ]


def _sorted_into(tasks: int, notes: DataFrame) -> DataFrame:
    return notes.repartition(tasks, "log").sortWithinPartitions("log", "chunk")


def _collected(tasks: int, notes: DataFrame) -> list[Any]:
    # A task that is run again names other files. Spark then repeats all that follows it, but gives up
    # if the last stage is partly done. One task never is.
    return (notes.repartition(1) if tasks > 1 else notes).collect()


def _spans_items(files: list[Written]) -> list[Item]:
    return [Item(TABLE, [parquet.spans_file(file.name)], 0) for file in files]


def _updated(files: dict[str, Written], replaced: set[str], notes: Iterable[Any]) -> dict[str, Written]:
    gone = replaced | {
        index(name) for name in replaced for index in (parquet.spans_file, parquet.origins_file)
    }
    written = (wire.noted_file(bytes(row.note)) for row in notes)
    return {name: file for name, file in files.items() if name not in gone} | {f.name: f for f in written}
