"""The view of the lines that devices could not read, which they sign as they are."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from logferry.spark.query.frames import Frames, OwnView
from logferry.spark.tables.parquet import RECORDS, REJECTS


def _rejects(frames: Frames) -> DataFrame:
    rows = frames.read(frames.audited.version.of(REJECTS), RECORDS)
    said = F.from_json(
        F.col("payload").cast("string"), "source string, reason string, line string, base64 string"
    )
    place = ("topic", "author", "generation", "seq", "item", "received_at")
    return rows.select(*place, said.alias("said")).select(*place, "said.*")


VIEWS = {"logferry_rejects": OwnView(None, _rejects)}
