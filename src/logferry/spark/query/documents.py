"""The `documents` view: its fields as a struct, typed by the schemas that the lake defines."""

from collections import defaultdict
from functools import partial

import orjson
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.spark.audits.documents import STORED, TOPIC
from logferry.spark.query.data import parsed_as
from logferry.spark.query.frames import Frames, OwnView
from logferry.spark.tables.parquet import DERIVED
from logferry.spark.tables.shapes import MAX_PATHS

NAMES = (TOPIC,)

_TEXT, _IDS = T.StringType(), T.ArrayType(T.StringType())
_TYPES: dict[str, T.DataType] = {
    "bool": T.BooleanType(),
    "int": T.LongType(),
    "float": T.DoubleType(),
    "str": _TEXT,
    "bytes": T.BinaryType(),
    "relation": _TEXT,
    "pinned_relation": _TEXT,
    "relation_list": _IDS,
    "pinned_relation_list": _IDS,
}


def view_of(name: str) -> OwnView | None:
    """All documents go by their topic's name, and those of one schema by its id."""
    if name == TOPIC:
        return OwnView(TOPIC, partial(_typed, None), lambda operations: operations)
    return OwnView(TOPIC, partial(_typed, name)) if looks_like_schema_id(name) else None


def _typed(schema_id: str | None, frames: Frames) -> DataFrame:
    """Of one schema, or of all. A name to which schemas give different types is text."""
    files = frames.files(DERIVED, TOPIC)
    stored = frames.read(files, STORED)
    types: dict[str, set[T.DataType]] = defaultdict(set)
    for shape in {file.shape for file in files}:
        for known_id, kinds in orjson.loads(shape).items():
            for name, kind in kinds.items() if schema_id in (None, known_id) else ():
                types[name].add(_TYPES[kind])
    if 0 < len(types) <= MAX_PATHS:
        members = [
            T.StructField(name, each.pop() if len(each) == 1 else _TEXT)
            for name, each in sorted(types.items())
        ]
        fields = F.when(F.col("has_schema"), parsed_as(F.col("fields_json"), T.StructType(members)))
    else:
        fields = F.from_json("fields_json", T.MapType(_TEXT, _TEXT))
    chosen = stored if schema_id is None else stored.where(F.col("schema_id") == schema_id)
    return chosen.select(
        "document_id", "schema_id", "view_id", "deleted", fields.alias("fields"), "fields_json"
    )
