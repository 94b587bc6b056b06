"""A roster in SQL. Names reach Spark as data, never as part of a query."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from logferry.formats.ssb.ids import feed_id
from logferry.lake.segments import MOMENT
from logferry.records.roster import Roster
from logferry.spark.jobs.tasks import frame_of
from logferry.spark.tables.parquet import as_table

VIEW = "roster"

_TEXT = pa.string()
_ROWS = pa.schema(
    {"author": _TEXT, "ssb_id": _TEXT, "name": _TEXT, "from_time": MOMENT, "until_time": MOMENT}
)
_NAMES = pa.schema({"_author": _TEXT, "author_name": _TEXT, "_from": MOMENT, "_until": MOMENT})


def table(spark: SparkSession, roster: Roster) -> DataFrame:
    rows = [(key.hex(), feed_id(key), *rest) for key, *rest in roster.devices]
    return frame_of(spark, as_table(rows, _ROWS))


def named(rows: DataFrame, roster: Roster | None) -> DataFrame:
    """With `author_name`. For a key that has moved: its name when the row arrived, or else its latest."""
    if roster is None or "author" not in rows.columns:
        return rows
    names = frame_of(rows.sparkSession, as_table(list(_stretches(roster)), _NAMES))
    applies = F.col("_until").isNull()
    if "received_at" in rows.columns:
        has_begun = F.col("_from").isNull() | (F.col("_from") <= F.col("received_at"))
        applies = has_begun & (applies | (F.col("received_at") < F.col("_until")))
    joined = rows.join(F.broadcast(names), (F.col("author") == F.col("_author")) & applies, "left")
    return joined.select(*rows.columns, "author_name")


def _stretches(roster: Roster) -> Iterator[tuple[Any, ...]]:
    """Each key's periods, stretched to cover all time, since data can arrive long after a device retires."""
    in_order = sorted(roster.devices, key=lambda device: (device.key, device.period))
    for key, group in groupby(in_order, lambda device: device.key):
        devices = list(group)
        bounds = pairwise([None, *(device.from_us for device in devices[1:]), None])
        for device, period in zip(devices, bounds, strict=True):
            yield from ((author, device.name, *period) for author in (key.hex(), feed_id(key)))
