"""Parsing JSON in Spark, for the views whose types are not those of the typed files."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from logferry.spark.tables.fields import Field, give_names

# Spark treats a field of this name specially, so it must be one that no record has.
CORRUPT_FIELD = "\0logferry\0"
OPTIONS = {"columnNameOfCorruptRecord": CORRUPT_FIELD, "allowNonNumericNumbers": "false"}


def parsed_as(text: Column, as_written: T.StructType) -> Column:
    """JSON, with a name for each field that SQL can tell from the others."""
    give_names(members := [Field("", key) for key in as_written.names])
    named = [T.StructField(m.name, f.dataType) for m, f in zip(members, as_written.fields, strict=True)]
    return F.from_json(text, as_written).cast(T.StructType(named))


def as_record(text: Column, name: str) -> Column:
    return F.when(text.isNotNull(), F.to_json(F.create_map(F.lit(name), text)))


def text_if(content: str) -> Column:
    return F.when(F.col("content") == content, F.col("payload").cast("string"))
