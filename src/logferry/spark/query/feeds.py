"""The views of SSB feeds, over their verified entries."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from logferry.formats.ssb import canonical, ids
from logferry.formats.ssb.format import SSB
from logferry.formats.ssb.graph import Stance, contact_of
from logferry.lake.inspection import LAST_MOMENT_US
from logferry.lake.segments import MOMENT
from logferry.spark.jobs import wire
from logferry.spark.query.frames import OwnView

TOPIC = SSB.lake_topic

# A payload is compact JSON with its fields in a fixed order, so parts can be cut out exactly as they were signed.
_TIMESTAMP = '"timestamp":([^,]+),'
_CONTENT = r'(?s),"hash":"sha256","content":(.*),"signature":"[^"]+"\}$'
_FIRST_MOMENT_US = -62_135_510_400_000_000  # early in the year 1
_STANCES = pa.schema(
    {"author": pa.string(), "contact": pa.string(), "state": pa.string()}
    | {"sequence": pa.int64(), "claimed_at": MOMENT}
)


def messages(entries: DataFrame) -> DataFrame:
    text = F.col("payload").cast("string")
    timestamp = F.regexp_extract(text, _TIMESTAMP, 1).cast("double")
    micros = F.round(timestamp * 1000)
    is_a_date = micros.between(_FIRST_MOMENT_US, LAST_MOMENT_US - 86_400_000_000)
    content = F.regexp_extract(text, _CONTENT, 1)
    return entries.select(
        "author",
        F.col("seq").cast("long").alias("sequence"),
        "hash",
        timestamp.alias("timestamp"),
        F.when(is_a_date, F.timestamp_micros(micros.cast("long"))).alias("claimed_at"),
        F.get_json_object(content, "$.type").alias("type"),
        content.alias("content"),
        "received_at",
    )


def follows(messages: DataFrame) -> DataFrame:
    """Each author's latest word on each feed, unless that was to unfollow it."""
    contacts = messages.where(F.col("type") == "contact").select(
        "author", "content", "sequence", "claimed_at"
    )
    stances = contacts.mapInArrow(_stances, from_arrow_schema(_STANCES))
    latest = stances.groupBy("author", "contact").agg(
        F.max(F.struct("sequence", "state", "claimed_at")).alias("latest")
    )
    current = latest.select("author", "contact", "latest.state", "latest.sequence", "latest.claimed_at")
    return current.where(F.col("state") != Stance.UNFOLLOW.name.lower())


def _stances(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """In Python, so that JavaScript's idea of truth is written down once."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for batch in batches:
            moments = batch["claimed_at"].cast(pa.int64())  # Spark labels them with the session's zone
            for author, content, *rest in wire.rows_in([batch.set_column(3, "claimed_at", moments)]):
                if contact := contact_of(canonical.parse(content.encode())):
                    yield author, ids.feed_id(contact[0]), contact[1].name.lower(), *rest

    return wire.batched(rows(), _STANCES, "contact")


VIEWS = {
    TOPIC: OwnView(TOPIC, lambda frames: messages(frames.entries(TOPIC)), messages),
    "ssb_follows": OwnView(TOPIC, lambda frames: follows(messages(frames.entries(TOPIC)))),
}
