"""The `data` column of a topic, read with a type that the user chose. What does not fit fails the query."""

from collections.abc import Iterator

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from logferry.errors import InputError
from logferry.spark.query import data
from logferry.spark.sessions import is_at_least
from logferry.spark.tables import shapes
from logferry.spark.tables.data import TEXT_FIELD
from logferry.spark.tables.shapes import Path, Shape

_SHOWN_CHARACTERS = 200
_MAX_FIELDS_NAMED = 50  # each adds to the query's plan
_NUMBER = r"^-?\d+(\.\d+)?([eE][+-]?\d+)?$"
_DATED = r'"\d{4}-\d\d?-\d\d?([T ]\d.*)?"'
# What the JSON of a value must look like, for each type into which Spark's parser would force another value.
_SPELLINGS: dict[type[T.DataType], str] = {
    T.ByteType: r"-?(\d\d?|1[01]\d|12[0-7])|-128",  # 200 would be -56
    T.DecimalType: r"[^,]*",  # "1,5" would be 15
    T.DateType: _DATED,  # "46098" would be a year
    T.TimestampNTZType: _DATED,
    T.TimestampType: rf"{_DATED}|-?\d{{1,11}}",  # "18:00" would be today, and milliseconds would be seconds
}


def check_letter_case(schema: T.DataType, shape: Shape, topic: str) -> None:
    """SQL ignores letter case, but Spark's parser does not, and would give a column of nulls."""
    seen, asked = {path for path, _ in shape}, list(_paths(schema, ()))
    others = {_spelt(path).lower(): _spelt(path) for path in seen.difference(asked) if path and path[-1]}
    for path in asked:
        if path not in seen and (other := others.get(_spelt(path).lower())) not in (None, _spelt(path)):
            raise InputError(f"the schema of {topic} has {_spelt(path)}, but the records spell it {other}")


def column(schema: T.DataType) -> Column:
    record, text = data.text_if(shapes.OBJECT), data.text_if(shapes.TEXT)
    fields = schema.fields if isinstance(schema, T.StructType) else []
    if not fields or any(field.name == TEXT_FIELD for field in fields):
        unplaced = F.lit(None)
        record = F.coalesce(record, data.as_record(text, TEXT_FIELD))
    else:
        unplaced = F.when(
            text.isNotNull(), F.lit("add `_text string` to the schema for what is no JSON object")
        )
    # These parse the record again, but only once it has failed.
    singles = {f"data.{field.name}": T.StructType([field]) for field in fields[:_MAX_FIELDS_NAMED]}
    culprits = [F.when(_is_misfit(record, one, _parsed(record, one)), name) for name, one in singles.items()]
    misfit = F.concat(F.coalesce(*culprits, F.lit("data")), F.lit(" does not fit the schema"))

    def checked(parsed: Column) -> Column:
        is_wrong = unplaced.isNotNull() | _is_misfit(record, schema, parsed)
        return F.when(is_wrong, _refusal(F.coalesce(unplaced, misfit))).otherwise(parsed["data"])

    return F.transform(F.array(_parsed(record, schema)), checked)[0]  # a lambda, so as to parse once


def _parsed(record: Column, schema: T.DataType) -> Column:
    """Only a struct can have the field in which Spark notes a failure, so the record is wrapped in one."""
    wrapper = T.StructType().add("data", schema).add(data.CORRUPT_FIELD, T.StringType())
    return F.from_json(F.concat(F.lit('{"data":'), record, F.lit("}")), wrapper, data.OPTIONS)


def _is_misfit(record: Column, schema: T.DataType, parsed: Column) -> Column:
    has_failed = parsed[data.CORRUPT_FIELD].isNotNull()
    if (raw := _raw(schema)) is None:
        return has_failed
    return has_failed | F.exists(F.array(_parsed(record, raw)), lambda each: _is_forced(each["data"], schema))


def _raw(kind: T.DataType) -> T.DataType | None:
    """Just the parts that need a second look, with their values as they were written."""
    match kind:
        case T.StructType():
            fields = [T.StructField(f.name, raw) for f in kind.fields if (raw := _raw(f.dataType))]
            return T.StructType(fields) if fields else None
        case T.ArrayType():
            return (raw := _raw(kind.elementType)) and T.ArrayType(raw)
        case T.MapType():
            return (raw := _raw(kind.valueType)) and T.MapType(kind.keyType, raw)
    if type(kind) not in (*_SPELLINGS, T.FloatType):
        return None
    return T.VariantType() if is_at_least(4, 0) else T.StringType()


def _is_forced(raw: Column, kind: T.DataType) -> Column:
    match kind:
        case T.StructType():
            verdicts = [_is_forced(raw[f.name], f.dataType) for f in kind.fields if _raw(f.dataType)]
            return F.array_contains(F.array(*verdicts), True)  # a long chain of ORs overflows Spark's stack
        case T.ArrayType():
            return F.exists(raw, lambda member: _is_forced(member, kind.elementType))
        case T.MapType():
            return F.exists(F.map_values(raw), lambda member: _is_forced(member, kind.valueType))
        case T.FloatType():  # 1e300 would be infinite
            return F.abs(F.regexp_substr(_json_of(raw, kind), F.lit(_NUMBER)).cast("float")) == float("inf")
    return ~_json_of(raw, kind).rlike(f"^(null|{_SPELLINGS[type(kind)]})$")


def _json_of(raw: Column, kind: T.DataType) -> Column:
    if is_at_least(4, 0):
        return F.to_json(raw)
    # Text does not say whether it was quoted. Digits that could pass for a year are taken to have been.
    is_bare = raw.rlike(r"^-?(\d{1,3}|\d{7,})$") | F.lit(isinstance(kind, T.NumericType))
    return F.when(is_bare, raw).otherwise(F.concat(F.lit('"'), raw, F.lit('"')))


def _refusal(cause: Column) -> Column:
    start = F.left(F.col("payload").cast("string"), F.lit(_SHOWN_CHARACTERS))
    facts = cause, "seq", "topic", "author", F.regexp_replace(start, r"\s+", " ")
    return F.raise_error(F.format_string("%s in entry %s of %s by %s: %s", *facts))


def _paths(kind: T.DataType, path: Path) -> Iterator[Path]:
    if isinstance(kind, T.StructType):
        for field in kind.fields:
            yield (*path, field.name)
            yield from _paths(field.dataType, (*path, field.name))
    elif isinstance(kind, T.ArrayType):
        yield from _paths(kind.elementType, (*path, None))


def _spelt(path: Path) -> str:
    return ".".join(step for step in path if step is not None)
