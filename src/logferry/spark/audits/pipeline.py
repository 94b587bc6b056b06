"""The Spark jobs of an audit. Only the names of files ever reach the driver.

    segments -> read -> (shuffle by chunk) -> verify -> (shuffle outlines by log) -> resolve

An incremental audit first looks for table files that hold the same positions as its new rows. After a fork
or a filled gap, one more job moves rows between the verified and the withheld files.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from logferry.formats.ranges import Ranges
from logferry.lake.erasures import Erasures
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.replica.blocks import Pins
from logferry.spark.audits import documents
from logferry.spark.audits.resolve import Mover, Resolver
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
from logferry.spark.jobs.tasks import TASK_BYTES, Item, deal, mapped, task_count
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

_MIN_ROW_BYTES = 128
# By topic: the job that makes a format's own table of all its verified entries, whenever those have changed.
_DERIVATIONS = {documents.TOPIC: documents.derive}
_DERIVED = (parquet.DERIVED, parquet.DERIVED_FINDINGS)
_REPLACED_EACH_TIME = (parquet.LOGS, parquet.LACKING, parquet.OUTLINES, parquet.LOG_FINDINGS)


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

    def run(
        self, base: Version, sources: list[Source], heights: list[Written], hubs: dict[str, set[str]]
    ) -> dict[str, Written]:
        """The files of the version that `base` becomes with these segments."""
        segments = segment_items(sources)
        topics = {source.topic for source in sources}
        earlier = [file for file in base.of(parquet.ENTRIES, parquet.WITHHELD) if file.topic in topics]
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
        pieces = (
            deal(self.spark, self.lake, items, reader, wire.PIECES)
            .repartitionById(routing.tasks, "task")
            .sortWithinPartitions("log", "chunk", "offset")
        )
        notes = mapped(
            pieces, Verifier(self.folder, self.meters, self.pins, network_key(self.spark)), wire.NOTES
        )
        by_log = notes.repartition(resolvers, "log").sortWithinPartitions("log", "chunk")
        notes = mapped(by_log, Resolver(self.folder, hubs), wire.NOTES)
        if resolvers > 1:
            # A task that is run again names other files. Spark then repeats all that follows it, but gives up
            # if the last stage is partly done. One task never is.
            notes = notes.repartition(1)
        kept = {name: file for name, file in base.files.items() if file.table not in _REPLACED_EACH_TIME}
        return self._derived(base.files, self._moved(_updated(kept, names, notes.collect())))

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

    def _moved(self, files: dict[str, Written]) -> dict[str, Written]:
        lists = [files.pop(name) for name, file in list(files.items()) if file.table == parquet.MOVES]
        if not lists:
            return files
        holders = [file for file in files.values() if file.table in (parquet.ENTRIES, parquet.WITHHELD)]
        spans = self._light(_spans_items(holders), parquet.SPANS).alias("span")
        moves = self._light([Item(TABLE, [file.name], 0) for file in lists], parquet.MOVES).alias("move")
        overlaps = (F.col("move.first") <= F.col("span.last")) & (F.col("span.first") <= F.col("move.last"))
        is_elsewhere = ~F.col("file").startswith(F.col("to"))
        by_file = (
            spans.join(moves, "log", "inner")
            .where(overlaps & is_elsewhere)
            .select("file", "log", "move.first", "move.last", "to")
            .repartition(task_count(self.spark, sum(file.rows for file in holders) // MAX_TASK_ROWS), "file")
            .sortWithinPartitions("file")
        )
        notes = mapped(by_file, Mover(self.folder), wire.NOTES).collect()
        for file in lists:
            self.folder.remove(file.name)
        return _updated(files, {row.log for row in notes if row.log}, [row for row in notes if not row.log])

    def _routing(self, sources: list[Source], reopened: list[Written]) -> Routing:
        rows: Counter[str] = Counter()
        for source in sources:
            # The file bounds what a manifest can make us plan for.
            rows[source.topic] += min(source.rows, 1 + source.size // _MIN_ROW_BYTES)
        new_rows = rows.total()
        for file in reopened:
            rows[file.topic] += file.rows
        total, start, stretches = rows.total(), 0, {}
        for topic, count in sorted(rows.items()):
            stretches[topic] = (start / total, count / total)
            start += count
        inline_bytes = sum(min(source.size, TASK_BYTES // 4) for source in sources)
        needed = max(ceil(total / MAX_TASK_ROWS), ceil(inline_bytes / TASK_BYTES))
        return Routing(max(needed, task_count(self.spark, new_rows // MIN_TASK_ROWS)), stretches)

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


def _spans_items(files: list[Written]) -> list[Item]:
    return [Item(TABLE, [parquet.spans_file(file.name)], 0) for file in files]


def _updated(files: dict[str, Written], replaced: set[str], notes: Iterable[Any]) -> dict[str, Written]:
    gone = replaced | {parquet.spans_file(name) for name in replaced}
    written = (wire.noted_file(bytes(row.note)) for row in notes)
    return {name: file for name, file in files.items() if name not in gone} | {f.name: f for f in written}
