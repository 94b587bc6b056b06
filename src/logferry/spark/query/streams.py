"""Verified entries as a source for Structured Streaming."""

import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow
from pyspark.sql.types import StructType

from logferry.formats import ranges
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.spark.query import offsets
from logferry.spark.query.offsets import Branches, Offer, Offset
from logferry.spark.tables import parquet, records, versions
from logferry.spark.tables.data import Typing
from logferry.spark.tables.parquet import ENTRIES

TASK_ROWS = 1 << 17

_IDLE_SECONDS = 0.25  # Spark would otherwise ask a hundred times a second


def entries(
    spark: SparkSession, folder: Folder, topic: str | None, await_payloads: bool, typing: Typing | None
) -> DataFrame:
    spark.dataSource.register(_Entries)
    options = {"tables": folder.url, "topic": topic or "", "await_payloads": "yes" if await_payloads else ""}
    return (
        spark.readStream.format(_Entries.name())
        .options(**options, types=typing.encode() if typing else "")
        .load()
    )


class _Entries(DataSource):
    @classmethod
    def name(cls) -> str:
        return "logferry_entries"

    def schema(self) -> StructType:
        typed = Typing.decode(types).schema if (types := self.options["types"]) else []
        return from_arrow_schema(pa.schema([*parquet.RECORDS, *typed]), prefer_timestamp_ntz=True)

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        options = self.options
        return EntryReader(
            Folder(options["tables"]), options["topic"], bool(options["await_payloads"]), options["types"]
        )


class EntryReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, folder: Folder, topic: str, await_payloads: bool, types: str = "") -> None:
        self._folder = folder
        self._types = types
        self._topic = topic
        self._await_payloads = await_payloads
        self._offer: Offer | None = None
        self._version_name = ""
        self._is_pinned = False
        self._last: Offset | None = None  # has all that the version offers
        self._spent: set[str] = set()  # files whose every row has been delivered

    def __reduce__(self) -> tuple[Any, ...]:
        return EntryReader, (
            self._folder,
            self._topic,
            self._await_payloads,
            self._types,
        )  # all that executors need

    def initialOffset(self) -> Offset:
        return offsets.encode({})

    def prepareForTriggerAvailableNow(self) -> None:
        self._refreshed()
        self._is_pinned = True

    def latestOffset(self, start: Offset, limit: Any) -> Offset:
        offer = self._refreshed()
        if start == self._last:
            time.sleep(0 if self._is_pinned else _IDLE_SECONDS)
            return start
        grown = offer.added_to(offsets.decode(start))
        self._last = offsets.encode(grown) if grown else start
        return self._last

    def partitions(self, start: Offset, end: Offset) -> Sequence[InputPartition]:
        offer = self._offer or self._refreshed()
        before, after = (
            {log: offer.located(log, pieces) for log, pieces in offsets.decode(offset).items()}
            for offset in (start, end)
        )
        self._spent &= offer.version.files.keys()
        hands: list[list[tuple[str, dict[str, Branches]]]] = [[]]
        rows = 0
        for file in offer.version.of(ENTRIES):
            if file.name in self._spent or self._topic not in ("", file.topic):
                continue
            undelivered, wanted = False, {}
            for log, held in parquet.spans_in(self._folder, file.name).items():
                branches = {0} | {strand.branch for strand in offer.forked.get(log, ())}
                left = offsets.without(dict.fromkeys(branches, held), before.get(log, {}))
                undelivered |= any(offer.serves(log, branch, spans) for branch, spans in left.items())
                if due := offsets.without(left, offsets.without(left, after.get(log, {}))):
                    wanted[log] = due
            if not undelivered:
                self._spent.add(file.name)
            if wanted:
                if rows >= TASK_ROWS:
                    hands, rows = [*hands, []], 0
                hands[-1].append((file.name, wanted))
                rows += file.rows
        return [InputPartition(hand) for hand in hands]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        name_of = cache(lambda *cells: str(LogPath.of_row(*cells)))
        for name, wanted in partition.value:
            table = records.plain(records.read(self._folder, name))
            positions = table.select(["topic", "author", "log_id", "generation", "branch", "seq"])
            is_wanted = [
                ranges.holds(wanted.get(name_of(*log), {}).get(branch, []), seq)
                for *log, branch, seq in parquet.rows_of(positions)
            ]
            table = table.filter(pa.array(is_wanted))
            yield from (
                records.typed(table, Typing.decode(self._types)) if self._types else table
            ).to_batches()

    def _refreshed(self) -> Offer:
        name = self._version_name if self._is_pinned else versions.newest_name(self._folder)
        if self._offer is None or name != self._version_name:
            self._offer = Offer(
                self._folder, versions.latest(self._folder), self._topic, self._await_payloads
            )
            self._version_name, self._last = name, None
        return self._offer
