"""The `data` column of a topic: its payloads, read with the types that `fields.py` has chosen."""

from collections.abc import Collection
from itertools import count
from operator import attrgetter

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from logferry.spark.query.fields import Field, fitted
from logferry.spark.tables import shapes
from logferry.spark.tables.shapes import folded

TEXT_FIELD = "_text"

_SCALARS: dict[str, T.DataType] = {
    shapes.STRING: T.StringType(),
    shapes.BOOLEAN: T.BooleanType(),
    shapes.LONG: T.LongType(),
    shapes.DOUBLE: T.DoubleType(),
    shapes.DECIMAL: T.DecimalType(38, 0),
    shapes.DATE: T.DateType(),
    shapes.LOCAL_TIME: T.TimestampNTZType(),
    shapes.ZONED_TIME: T.TimestampType(),
    shapes.WIDE: T.MapType(T.StringType(), T.StringType()),
}
# Spark treats a field of this name specially, so it must be one that no record has.
CORRUPT_FIELD = "\0logferry\0"
OPTIONS = {"columnNameOfCorruptRecord": CORRUPT_FIELD, "allowNonNumericNumbers": "false"}


def typed(entries: DataFrame, root: Field, has_text: bool, is_plain: bool) -> DataFrame:
    """With `data` and `rescued`. Unless they are plain, Python first fits the records to their types."""
    record, rescued, as_written = text_if(shapes.OBJECT), F.lit(None).cast("string"), _struct_of(root)
    if not is_plain:
        both = F.udf(lambda text: fitted(root, text), "record string, rescued string")(record)
        record, rescued = both["record"], both["rescued"]
    if has_text or not root.members:
        name = _unused(TEXT_FIELD, set(map(folded, as_written.names)))
        as_written = T.StructType(
            sorted([*as_written, T.StructField(name, T.StringType())], key=attrgetter("name"))
        )
        record = F.coalesce(record, as_record(text_if(shapes.TEXT), name))
    else:  # a stream may yet meet some
        rescued = F.coalesce(rescued, as_record(text_if(shapes.TEXT), TEXT_FIELD))
    return entries.withColumns({"data": parsed_as(record, as_written, OPTIONS), "rescued": rescued})


def parsed_as(text: Column, as_written: T.DataType, options: dict[str, str] | None = None) -> Column:
    """JSON, with a name for each field that SQL can tell from the others."""
    parsed = F.from_json(text, as_written, options)  # type: ignore[arg-type]
    addressable = _addressable(as_written)
    return parsed if addressable == as_written else parsed.cast(addressable)


def as_record(text: Column, name: str) -> Column:
    return F.when(text.isNotNull(), F.to_json(F.create_map(F.lit(name), text)))


def text_if(content: str) -> Column:
    return F.when(F.col("content") == content, F.col("payload").cast("string"))


def _type_of(field: Field) -> T.DataType:
    if field.type == shapes.ARRAY:
        return T.ArrayType(_type_of(field.members[None]))
    return _struct_of(field) if field.type == shapes.OBJECT else _SCALARS[field.type]


def _struct_of(field: Field) -> T.StructType:
    members = {member.key: member for member in field.members.values()}
    return T.StructType([T.StructField(key, _type_of(members[key])) for key in sorted(members)])


def _addressable(written: T.DataType) -> T.DataType:
    """SQL ignores letter case, so of `temp` and `Temp` the second becomes `Temp_2`."""
    if isinstance(written, T.ArrayType):
        return T.ArrayType(_addressable(written.elementType))
    if not isinstance(written, T.StructType):
        return written
    keys = sorted(written.names, reverse=True)  # lower case first
    taken, claimed, names = {folded(key) for key in keys}, set(), {}
    for key in keys:
        name = key.replace("\0", "_") or "_"  # Arrow would cut it at a NUL, and lose the values
        names[key] = _unused(name, taken) if name != key or folded(key) in claimed else key
        claimed.add(folded(key))
        taken.add(folded(names[key]))
    return T.StructType([T.StructField(names[f.name], _addressable(f.dataType)) for f in written.fields])


def _unused(name: str, taken: Collection[str]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if folded(candidate) not in taken)
