"""Auditing without end: a streaming query whose source is the lake, and whose sink is an audit."""

from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import blake2b
from numbers import Real
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.types import StructType

from logferry.errors import LakeError, UsageError
from logferry.lake import erasures, manifests, packs
from logferry.lake.folder import Folder, Location
from logferry.spark import arguments
from logferry.spark.audits import driver
from logferry.spark.failures import explained

EVERY_SECONDS = 5.0

_MAX_EVERY_SECONDS = 86_400
_WATCHED = (
    manifests.FOLDER,
    "segments",
    packs.FOLDER,
    "payloads",
    erasures.FOLDER,
    manifests.OLD_ROOT.rstrip("/"),
)


def follow(
    spark: SparkSession,
    lake: Location,
    *,
    checkpoint: Location | None = None,
    every: float = EVERY_SECONDS,
    tables: Location | None = None,
) -> StreamingQuery:
    """Start a query that audits the lake whenever it has changed, and looks `every` so many seconds.

    `checkpoint` is the folder in which Spark keeps the query's progress, by default beside the tables.
    """
    arguments.require_session(spark)
    arguments.require(every, Real, "`every` is a number of seconds")
    if not 0 <= every <= _MAX_EVERY_SECONDS:
        raise UsageError(f"`every` is from 0 to {_MAX_EVERY_SECONDS} seconds, not {every}")
    root, folder = driver.places(lake, tables)
    place = progress_folder(folder, checkpoint)
    with explained(LakeError, "cannot follow the lake"):
        spark.dataSource.register(_Lake)
        changes = spark.readStream.format(_Lake.name()).option("lake", root.url).load()
        return (
            changes.writeStream.foreachBatch(
                partial(_audit, root.url, None if tables is None else folder.url)
            )
            .option("checkpointLocation", place)
            .trigger(processingTime=f"{round(every * 1000)} milliseconds")
            .start()
        )


def progress_folder(tables: Folder, checkpoint: Location | None) -> str:
    if checkpoint is not None:
        return str(checkpoint) if "://" in str(checkpoint) else f"file:{Folder(checkpoint)}"
    if not tables.is_local:
        raise UsageError(
            "Spark cannot keep a query's progress in an object store; name a folder with --checkpoint DIR"
        )
    return f"file:{tables}/checkpoint"


def _audit(lake: str, tables: str | None, batch: DataFrame, _: int) -> None:
    """Spark may repeat a batch after a crash, and an audit that is repeated changes nothing."""
    driver.run(lambda: batch.sparkSession, lake, tables=tables)


class _Lake(DataSource):
    @classmethod
    def name(cls) -> str:
        return "logferry_lake"

    def schema(self) -> str:
        return "state string"

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return _States(Folder(self.options["lake"]))


class _States(DataSourceStreamReader):
    """An offset is a hash of the lake's listing, so a file that is changed or lost also starts an audit."""

    def __init__(self, lake: Folder) -> None:
        self._lake = lake

    def initialOffset(self) -> dict[str, str]:
        return {"state": ""}

    def latestOffset(self, start: dict[str, str], limit: Any) -> dict[str, str]:
        state = blake2b(digest_size=16)
        for under in _WATCHED:
            for name, file in sorted(self._lake.files(under).items()):
                state.update(f"{name} {file.stamp}\n".encode())
        return {"state": state.hexdigest()}

    def partitions(self, start: dict[str, str], end: dict[str, str]) -> Sequence[InputPartition]:
        return [InputPartition(end["state"])]

    def read(self, partition: InputPartition) -> Iterator[tuple[str]]:
        yield (partition.value,)
