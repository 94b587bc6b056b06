"""The `data` column of a topic: its payloads, read with a type that fits every one of them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from logferry.spark.tables import shapes
from logferry.spark.tables.shapes import Shape

TEXT_FIELD = "_text"

_TEXT_MAP = T.MapType(T.StringType(), T.StringType())
# The first whose kinds cover all that were seen. Spark reads any other value into a string as its JSON.
_SCALARS: list[tuple[set[str], T.DataType]] = [
    ({shapes.STRING}, T.StringType()),
    ({shapes.BOOLEAN}, T.BooleanType()),
    ({shapes.INTEGER, shapes.LONG}, T.LongType()),
    ({shapes.INTEGER, shapes.DOUBLE}, T.DoubleType()),
    ({shapes.INTEGER, shapes.LONG, shapes.DECIMAL}, T.DecimalType(38, 0)),
    ({shapes.OBJECT, shapes.WIDE}, _TEXT_MAP),
]
# Spark treats a field of this name specially, so it must be one that no record has.
CORRUPT_FIELD = "\0logferry\0"
OPTIONS = {"columnNameOfCorruptRecord": CORRUPT_FIELD, "allowNonNumericNumbers": "false"}
_STRICT = OPTIONS | {"mode": "FAILFAST"}


@dataclass
class _Node:
    kinds: set[str] = field(default_factory=set)
    members: dict[str | None, "_Node"] = field(default_factory=lambda: defaultdict(_Node))


def inferred(shape: Shape, *, may_be_outgrown: bool = False) -> Column:
    """A stream can meet a record that its shape did not foresee. That fails, where Spark would give nulls."""
    root = _Node({shapes.OBJECT})
    for path, kind in shape:
        node = root
        for step in path:
            node = node.members[step]
        if kind not in (shapes.NULL, shapes.TEXT):
            node.kinds.add(kind)
    source = text_if(shapes.OBJECT)
    if ((), shapes.TEXT) in shape or not root.members:
        name = _unused(TEXT_FIELD, {_folded(key) for key in root.members if key})
        root.members[name].kinds.add(shapes.STRING)
        source = F.coalesce(source, as_record(text_if(shapes.TEXT), name))
    as_written = _type_of(root)
    options = _STRICT if may_be_outgrown else OPTIONS
    return parsed_as(source, as_written, options)


def parsed_as(text: Column, as_written: T.DataType, options: dict[str, str] | None = None) -> Column:
    """JSON, with a name for each field that SQL can tell from the others."""
    parsed = F.from_json(text, as_written, options)  # type: ignore[arg-type]
    addressable = _addressable(as_written)
    return parsed if addressable == as_written else parsed.cast(addressable)


def as_record(text: Column, name: str) -> Column:
    return F.when(text.isNotNull(), F.to_json(F.create_map(F.lit(name), text)))


def text_if(content: str) -> Column:
    return F.when(F.col("content") == content, F.col("payload").cast("string"))


def _type_of(node: _Node) -> T.DataType:
    if node.kinds == {shapes.ARRAY}:
        return T.ArrayType(_type_of(node.members[None]))
    if node.kinds == {shapes.OBJECT} and node.members:
        keys = sorted(key for key in node.members if key is not None)
        return T.StructType([T.StructField(key, _type_of(node.members[key])) for key in keys])
    return next((fitting for kinds, fitting in _SCALARS if node.kinds <= kinds), T.StringType())


def _addressable(written: T.DataType) -> T.DataType:
    """SQL ignores letter case, so of `temp` and `Temp` the second becomes `Temp_2`."""
    if isinstance(written, T.ArrayType):
        return T.ArrayType(_addressable(written.elementType))
    if not isinstance(written, T.StructType):
        return written
    keys = sorted(written.names, reverse=True)  # lower case first
    taken, claimed, names = {_folded(key) for key in keys}, set(), {}
    for key in keys:
        name = key.replace("\0", "_") or "_"  # Arrow would cut it at a NUL, and lose the values
        names[key] = _unused(name, taken) if name != key or _folded(key) in claimed else key
        claimed.add(_folded(key))
        taken.add(_folded(names[key]))
    return T.StructType([T.StructField(names[f.name], _addressable(f.dataType)) for f in written.fields])


def _folded(name: str) -> str:
    """As Java compares names, for which the micro sign is a Greek mu."""
    return "".join((upper if len(upper := letter.upper()) == 1 else letter).lower()[0] for letter in name)


def _unused(name: str, taken: Collection[str]) -> str:
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if _folded(candidate) not in taken)
