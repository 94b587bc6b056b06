"""A query's result on the driver, a batch at a time, however large it is."""

from collections.abc import Iterable, Iterator
from inspect import signature
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema

from logferry.errors import InputError
from logferry.spark.failures import explained

_IN_UTC: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
# By name, since Spark 3.5 lacks some.
_AS_TEXT = ("YearMonthIntervalType", "DayTimeIntervalType", "CalendarIntervalType")


def batches_of(result: DataFrame) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """A repeated column name gets a number, since JSON and Parquet cannot hold it twice."""
    with explained(InputError, "the query failed"):
        names = _distinct(result.columns)
        numbered = result.toDF(*(f"c{index}" for index in range(len(names))))
        plain = numbered.select([_plain(field) for field in numbered.schema.fields])
        try:
            types = to_arrow_schema(plain.schema, **_IN_UTC).types
        except ValueError as error:
            raise InputError(
                "a column of the result has no type, as array() and map() have none; cast it"
            ) from error
    schema = pa.schema(zip(names, types, strict=True))
    return schema, _batches(plain, schema)


def _batches(plain: DataFrame, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if not schema.names:
        return
    with explained(InputError, "the query failed"):
        for (packed,) in plain.mapInArrow(_pack, "batch binary").toLocalIterator():
            yield pa.ipc.open_stream(packed).read_next_batch().rename_columns(schema.names).cast(schema)


def _pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        yield pa.record_batch({"batch": [sink.getvalue().to_pybytes()]})


def _plain(field: T.StructField) -> Column:
    if type(field.dataType).__name__ == "VariantType":
        return F.to_json(field.name).alias(field.name)
    return (
        F.col(field.name).cast("string") if type(field.dataType).__name__ in _AS_TEXT else F.col(field.name)
    )


def _distinct(names: list[str]) -> list[str]:
    distinct: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        distinct.append(candidate)
    return distinct
