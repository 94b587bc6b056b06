"""Auditing without end: a streaming query whose source is the lake, and whose sink is an audit."""

from functools import partial
from numbers import Real

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from logferry.errors import LakeError, UsageError
from logferry.lake.folder import Folder, Location
from logferry.spark import arguments
from logferry.spark.audits import driver
from logferry.spark.failures import explained
from logferry.spark.sessions import require_streams

EVERY_SECONDS = 5.0

_MAX_EVERY_SECONDS = 86_400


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
    require_streams()
    from logferry.spark.audits.changes import LakeChanges

    root, folder = driver.places(lake, tables)
    place = progress_folder(folder, checkpoint)
    with explained(LakeError, "cannot follow the lake"):
        spark.dataSource.register(LakeChanges)
        changes = spark.readStream.format(LakeChanges.name()).option("lake", root.url).load()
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
