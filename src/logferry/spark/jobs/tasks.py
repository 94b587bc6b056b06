"""Turning a list on the driver into Spark tasks of about equal size. Little work is done on the driver itself."""

import heapq
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple, TypeVar

import orjson
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from logferry.errors import LakeError
from logferry.formats import registry
from logferry.lake import marker
from logferry.lake.folder import Folder
from logferry.spark.jobs import wire
from logferry.spark.sessions import is_at_least

TASK_BYTES = 128 << 20
DRIVER_BYTES = 8 << 20  # less is read sooner than a job starts

_KEYS_TRIED = 32  # for each partition; one that none of them reaches shares another's task
_MIN_TASK_BYTES = 8 << 20
_FILE_BYTES = 256 << 10  # opening a file costs about as much as reading this
_SUMMARIES = pa.schema({"summary": pa.binary()})

Summary = TypeVar("Summary")
Hand = Iterable[tuple[str, Any]]  # the kind and fields of each of a task's items


class Item(NamedTuple):
    kind: str
    fields: Sequence[Any]
    size: int


@dataclass(frozen=True)
class Flow:
    """Rows between the stages of a job: in Spark, or all in the driver's memory."""

    rows: DataFrame | pa.Table

    @classmethod
    def of(
        cls,
        spark: SparkSession | None,
        lake: Folder,
        items: list[Item],
        work: Callable[[Hand], Iterator[pa.RecordBatch]],
        schema: pa.Schema,
    ) -> "Flow":
        if spark is not None:
            return cls(deal(spark, lake, items, work, schema))
        return cls(pa.Table.from_batches(work([(item.kind, item.fields) for item in items]), schema))

    def shuffled(self, tasks: int, by: str, *order: str) -> "Flow":
        """The column `task` has the number of a task. Any other is hashed."""
        if isinstance(self.rows, pa.Table):
            return Flow(self.rows.sort_by([(name, "ascending") for name in order]))
        spread = by_task(self.rows, tasks) if by == "task" else self.rows.repartition(tasks, by)
        return Flow(spread.sortWithinPartitions(*order))

    def through(
        self, work: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema
    ) -> "Flow":
        if isinstance(self.rows, pa.Table):
            return Flow(pa.Table.from_batches(work(self.rows.to_batches()), schema))
        return Flow(mapped(self.rows, work, schema))

    def collected(self, tasks: int) -> list[tuple[Any, ...]]:
        if isinstance(self.rows, pa.Table):
            return list(wire.rows_in(self.rows.to_batches()))
        # A task that is run again names other files. Spark then repeats all that follows it, but gives up
        # if the last stage is partly done. One task never is.
        return list(map(tuple, (self.rows.repartition(1) if tasks > 1 else self.rows).collect()))


def task_count(spark: SparkSession | None, useful: int, needed: float = 1) -> int:
    """As many as are useful, up to what the session is set up to run, or the multiple of that which is needed."""
    setting = "1" if spark is None else spark.conf.get("spark.sql.shuffle.partitions") or ""
    wave = max(1, min(useful, int(setting) if setting.isdigit() else 200))
    return wave * max(1, ceil(needed / wave))  # a part wave leaves cores idle


def deal(
    spark: SparkSession,
    lake: Folder,
    items: list[Item],
    work: Callable[[Hand], Iterator[pa.RecordBatch]],
    schema: pa.Schema,
) -> DataFrame:
    size = sum(item.size + _FILE_BYTES for item in items)
    count = min(len(items), task_count(spark, size // _MIN_TASK_BYTES, size / TASK_BYTES))
    loads, hands = [(0, task) for task in range(count)], defaultdict(list)
    for item in sorted(items, key=lambda item: -item.size):
        load, task = loads[0]
        heapq.heapreplace(loads, (load + item.size + _FILE_BYTES, task))
        hands[task].append((item.kind, item.fields))
    encoded = [orjson.dumps(hand, default=list) for hand in hands.values()]

    def play(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if lake.file(marker.NAME) is None:  # or every segment would be reported as gone
            raise LakeError(f"an executor cannot see {lake}; every machine needs it at that address")
        return work(item for _, hand in wire.rows_in(batches) for item in orjson.loads(hand))

    frame = frame_of(spark, pa.table({"task": pa.array(hands, pa.int32()), "hand": encoded}))
    spread = by_task(frame, count) if count > 1 else frame.coalesce(1)
    return mapped(spread, play, schema)


def frame_of(spark: SparkSession, table: pa.Table) -> DataFrame:
    if is_at_least(4, 0):
        return spark.createDataFrame(table)
    rows = [tuple(row.values()) for row in table.to_pylist()]
    return spark.createDataFrame(rows, from_arrow_schema(table.schema))


def by_task(frame: DataFrame, count: int) -> DataFrame:
    """Each row goes to the partition that its column `task` names."""
    if is_at_least(4, 1):
        return frame.repartitionById(count, "task")
    # An earlier Spark only hashes, so it is asked for a key that hashes to each partition.
    tried = frame.sparkSession.range(_KEYS_TRIED * count, numPartitions=1).select(F.col("id").alias("key"))
    keys = tried.groupBy(F.pmod(F.hash("key"), count).alias("task")).agg(F.min("key").alias("key"))
    keyed = frame.join(F.broadcast(keys), "task", "left").repartition(count, "key")
    return keyed.select(*frame.columns)


def mapped(
    frame: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    """`work` runs on each partition, with the formats that the driver knows."""
    formats = dict(registry.MODULES)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        registry.MODULES.update(formats)
        return work(batches)

    return frame.mapInArrow(run, from_arrow_schema(schema, prefer_timestamp_ntz=True))


def spark_for(spark: Callable[[], SparkSession], items: list[Item]) -> SparkSession | None:
    """None where these are a few small files."""
    return None if _are_few(items) else spark()


def _are_few(items: list[Item]) -> bool:
    return sum(item.size + _FILE_BYTES // 8 for item in items) <= DRIVER_BYTES


def gather(
    spark: Callable[[], SparkSession], lake: Folder, items: list[Item], work: Callable[[Hand], Summary]
) -> list[Summary]:
    """Each task's summary of its items, which must be small. A few small files need no Spark."""
    if _are_few(items):
        return [work([(item.kind, item.fields) for item in items])] if items else []

    def summed_up(hand: Hand) -> Iterator[pa.RecordBatch]:
        return wire.batched([(pickle.dumps(work(hand)),)], _SUMMARIES, "summary")

    rows = deal(spark(), lake, items, summed_up, _SUMMARIES).collect()
    return [pickle.loads(row.summary) for row in rows]
