"""Verified entries as a source for Structured Streaming.

An offset lists, for each log, the numbers that have been delivered. It names no file and no audit, so a
query's progress outlives merged files, tables that were built anew, and audits that raced.
"""

import time
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import orjson
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow
from pyspark.sql.types import StructType

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.spark.audits.outline import Outline
from logferry.spark.tables import parquet, versions
from logferry.spark.tables.parquet import ENTRIES, Written
from logferry.spark.tables.versions import Version

TASK_ROWS = 1 << 17

_IDLE_SECONDS = 0.25  # Spark would otherwise ask a hundred times a second

Logs = dict[str, Ranges]
Offset = dict[str, Any]


def entries(spark: SparkSession, folder: Folder, topic: str | None, await_payloads: bool) -> DataFrame:
    spark.dataSource.register(_Entries)
    options = {"tables": folder.url, "topic": topic or "", "await_payloads": "yes" if await_payloads else ""}
    return spark.readStream.format(_Entries.name()).options(**options).load()


class _Entries(DataSource):
    @classmethod
    def name(cls) -> str:
        return "logferry_entries"

    def schema(self) -> StructType:
        return from_arrow_schema(parquet.VIEWS[ENTRIES][0])

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        options = self.options
        return EntryReader(Folder(options["tables"]), options["topic"], bool(options["await_payloads"]))


class EntryReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, folder: Folder, topic: str, await_payloads: bool) -> None:
        self._folder = folder
        self._topic = topic
        self._await_payloads = await_payloads
        self._version: Version | None = None
        self._version_name = ""
        self._is_pinned = False
        self._last: Offset | None = None  # has all that the version offers
        self._spent: set[str] = set()  # files whose every row has been delivered

    def __reduce__(self) -> tuple[Any, ...]:
        return EntryReader, (self._folder, self._topic, self._await_payloads)  # executors need no more

    def initialOffset(self) -> Offset:
        return _encoded({})

    def prepareForTriggerAvailableNow(self) -> None:
        self._refreshed()
        self._is_pinned = True

    def latestOffset(self, start: Offset, limit: Any) -> Offset:
        version = self._refreshed()
        if start == self._last:
            time.sleep(0 if self._is_pinned else _IDLE_SECONDS)
            return start
        delivered, is_longer = _decoded(start), False
        for log, offered in self._offered(version):
            if ranges.without(offered, delivered.get(log, [])):
                delivered[log], is_longer = ranges.union(delivered.get(log, []) + offered), True
        self._last = _encoded(delivered) if is_longer else start
        return self._last

    def partitions(self, start: Offset, end: Offset) -> Sequence[InputPartition]:
        before, after = _decoded(start), _decoded(end)
        version = self._version or self._refreshed()
        self._spent &= version.files.keys()
        hands: list[list[tuple[str, Logs]]] = [[]]
        rows = 0
        for file in version.of(ENTRIES):
            if file.name in self._spent or self._topic not in ("", file.topic):
                continue
            undelivered = self._undelivered(file, before)
            if not undelivered:
                self._spent.add(file.name)
            wanted = {log: ranges.common(spans, after.get(log, [])) for log, spans in undelivered.items()}
            if any(wanted.values()):
                if rows >= TASK_ROWS:
                    hands, rows = [*hands, []], 0
                hands[-1].append((file.name, wanted))
                rows += file.rows
        return [InputPartition(hand) for hand in hands]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        for name, wanted in partition.value:
            table = parquet.read_entries(self._folder, name)
            name_of = cache(lambda *cells: str(LogPath.of_row(*cells)))
            is_wanted = [
                ranges.holds(wanted.get(name_of(*cells), []), seq)
                for *cells, seq in parquet.rows_of(
                    table.select(["topic", "author", "log_id", "generation", "seq"])
                )
            ]
            yield from table.filter(pa.array(is_wanted)).to_batches()

    def _refreshed(self) -> Version:
        name = self._version_name if self._is_pinned else versions.newest_name(self._folder)
        if self._version is None or name != self._version_name:
            self._version, self._version_name, self._last = versions.latest(self._folder), name, None
        return self._version

    def _offered(self, version: Version) -> Iterator[tuple[str, Ranges]]:
        for file in version.of(parquet.OUTLINES):
            for log, note in parquet.rows_of(parquet.read_table(self._folder, file.name)):
                if self._topic in ("", log.partition("/")[0]):
                    outline = Outline.decode(note)
                    served = outline.served()
                    yield log, ranges.common(served, outline.filled) if self._await_payloads else served

    def _undelivered(self, file: Written, delivered: Logs) -> Logs:
        held: Logs = defaultdict(list)
        spans = parquet.read_table(self._folder, parquet.spans_file(file.name), ["log", "first", "last"])
        for log, first, last in parquet.rows_of(spans):
            held[log].append((first, last))
        left = {log: ranges.without(ranges.union(held[log]), delivered.get(log, [])) for log in held}
        return {log: spans for log, spans in left.items() if spans}


def _encoded(logs: Logs) -> Offset:
    packed = zlib.compress(orjson.dumps(logs, option=orjson.OPT_SORT_KEYS))
    return {"version": 1, "delivered": b64encode(packed).decode()}


def _decoded(offset: Offset) -> Logs:
    logs = orjson.loads(zlib.decompress(b64decode(offset["delivered"])))
    return {log: [(first, last) for first, last in spans] for log, spans in logs.items()}
