"""The columns `data`, `rescued` and those of event time, made with the types that a topic's authors chose."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from logferry.lake.segments import MOMENT
from logferry.spark.tables import fields, shapes
from logferry.spark.tables.fields import Field
from logferry.spark.tables.shapes import ARRAY, OBJECT, USUAL, folded

TEXT_FIELD = "_text"

_SCALARS = {
    shapes.STRING: pa.string(),
    shapes.BOOLEAN: pa.bool_(),
    shapes.LONG: pa.int64(),
    shapes.DOUBLE: pa.float64(),
    shapes.DECIMAL: pa.decimal128(38, 0),
    shapes.DATE: pa.date32(),
    shapes.LOCAL_TIME: pa.timestamp("us"),
    shapes.ZONED_TIME: MOMENT,
    shapes.WIDE: pa.map_(pa.string(), pa.string()),
}
_PARSED = _SCALARS | {shapes.DATE: pa.timestamp("s")}  # Arrow's parser takes a date for a count of days
_PATTERNS = USUAL | {
    shapes.STRING: r'"(?:[^"\\]|\\.)*"',
    shapes.LONG: r"-?\d{1,18}",
    shapes.DOUBLE: r"-?(?:\d{1,15}|\d+[.eE][-+\deE]+)",
}
_SLICE_ROWS = 1 << 14  # that are parsed at once
_MAX_PATTERN_CHARACTERS = 100_000
# A count since 1970 is in the largest unit in which it lies before the year 5138.
_EPOCH_LIMITS, _EPOCH_MICROSECONDS = (1e11, 1e14, 1e17, 1e20), (1e6, 1e3, 1, 1e-3, np.nan)


class Typing(NamedTuple):
    """How one topic's records become columns."""

    root: Field
    text: str | None = None  # the field for payloads that are no JSON objects
    time: tuple[str, ...] = ()  # the path of the one that gives `event_time`
    is_crowded: bool = False

    @classmethod
    def of(cls, root: Field, has_text: bool, is_crowded: bool, time_field: str | None) -> "Typing":
        text = None
        if has_text or not root.members:
            text = fields.unused(TEXT_FIELD, {folded(member.name) for member in root.children})
            root.members[text] = Field(shapes.STRING, text, name=text)
        return cls(root, text, _time_path(root, time_field), is_crowded)

    def encode(self) -> str:
        return orjson.dumps([self.root.to_json(), *self[1:]]).decode()

    @classmethod
    def decode(cls, encoded: str) -> "Typing":
        root, text, time, is_crowded = orjson.loads(encoded)
        return cls(Field.from_json(root), text, tuple(time), is_crowded)

    @property
    def schema(self) -> pa.Schema:
        times = {"event_time": MOMENT, "event_date": pa.date32()}  # DuckDB skips files only by a date
        return pa.schema({"data": _type_of(self.root), "rescued": pa.string(), **times})

    def is_within(self, later: "Typing") -> bool:
        """Whether files that were written with these types are still right."""
        may_grow = not self.is_crowded  # or a new field may have been in `rescued`
        is_alike = self.time == later.time and self.text in (None, later.text)
        return is_alike and self.root.is_within(later.root, may_grow)

    def applied(self, records: pa.Table, is_plain: bool = False) -> pa.Table:
        """With those columns. If they are plain, `Field.needs_no_fitting` says so of all these records."""
        parts = [
            self._typed(part["payload"], part["content"], is_plain)
            for part in records.select(["payload", "content"]).to_batches(_SLICE_ROWS)
        ]
        data = pa.chunked_array([data for data, _ in parts], _type_of(self.root))
        return self.appended(records, data, pa.chunked_array([rescued for _, rescued in parts], pa.string()))

    def of_columns(self, columns: dict[str, pa.Array]) -> pa.Array | None:
        """`data` from the JSON values of flat and plain records, by key. None if they must be parsed."""
        members, count = self.root.children, len(next(iter(columns.values())))
        made = [
            _cast(columns[member.key], member.type)
            if member.key in columns
            else pa.nulls(count, _type_of(member))
            for member in members
        ]
        if any(column is None for column in made):
            return None
        return pa.StructArray.from_arrays(made, [member.name for member in members])

    def appended(self, records: pa.Table, data: Any, rescued: Any) -> pa.Table:
        times = _moments(pc.struct_field(data, list(self.time))) if self.time else pa.nulls(len(data), MOMENT)
        for field, column in zip(self.schema, (data, rescued, times, days_of(times)), strict=True):
            records = records.append_column(field, column)
        return records

    def _typed(self, payloads: pa.Array, contents: pa.Array, is_plain: bool) -> tuple[pa.Array, pa.Array]:
        """Arrow parses the records that fit as they are, and Python fits the others."""
        is_quick = pc.equal(contents, OBJECT)
        quick = _parsed(self.root, payloads.filter(is_quick)) if is_plain else None
        if quick is None and (pattern := _pattern(self.root)):
            with suppress(pa.ArrowInvalid):  # too large for RE2
                is_quick = pc.and_kleene(is_quick, pc.match_substring_regex(payloads, rf"^\s*{pattern}\s*$"))
                quick = _parsed(self.root, payloads.filter(is_quick))
        if quick is None:
            quick, is_quick = pa.array([], _type_of(self.root)), pa.repeat(False, len(payloads))
        rescued = pa.nulls(len(quick), pa.string())
        if len(quick) == len(payloads):
            return quick, rescued
        is_slow = pc.invert(is_quick)
        rows = map(self._fitted, payloads.filter(is_slow).to_pylist(), contents.filter(is_slow).to_pylist())
        places = pc.sort_indices(pc.sort_indices(is_slow))
        data, rescued = (
            pa.concat_arrays([first, pa.array(rest, first.type)]).take(places)
            for first, rest in zip((quick, rescued), zip(*rows, strict=True), strict=True)
        )
        return data, rescued

    def _fitted(self, payload: bytes, content: str) -> tuple[dict[str, Any] | None, str | None]:
        if content == OBJECT:
            return fields.fitted(self.root, payload.decode())
        if content != shapes.TEXT:
            return None, None
        if self.text is None:  # in a stream, whose types came first
            return None, orjson.dumps({TEXT_FIELD: payload.decode()}).decode()
        return {self.text: payload.decode()}, None


def _time_path(root: Field, named: str | None) -> tuple[str, ...]:
    """The named field, or else the time field that more authors have than any other."""
    if named is not None:
        kinds = (*fields.TIMES, shapes.LONG, shapes.DOUBLE)
        meant = (path for path, leaf in leaves(root) if leaf.type in kinds)
        return next((path for path in meant if folded(".".join(path)) == folded(named)), ())
    times = sorted((-leaf.voters, path) for path, leaf in leaves(root) if leaf.type in fields.TIMES)
    return times[0][1] if times and (len(times) == 1 or times[0][0] < times[1][0]) else ()


def leaves(field: Field, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Field]]:
    if field.type != OBJECT:
        yield path, field
    for member in field.children if field.type == OBJECT else ():
        yield from leaves(member, (*path, member.name))


def days_of(moments: Any) -> Any:
    return moments.cast(pa.timestamp("us")).cast(pa.date32())  # far quicker without a zone


def _moments(column: Any) -> Any:
    if pa.types.is_temporal(column.type):
        return column.cast(pa.timestamp("us")).cast(MOMENT)
    counts = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    units = np.array(_EPOCH_MICROSECONDS)[np.searchsorted(_EPOCH_LIMITS, counts, "right")]
    moments = np.where(counts >= 0, np.round(counts * units), np.nan)
    return pa.array(moments, from_pandas=True).cast(pa.int64(), safe=False).cast(MOMENT)


def _type_of(field: Field, label: str = "name", scalars: dict[str, pa.DataType] = _SCALARS) -> pa.DataType:
    if field.type == ARRAY:
        return pa.list_(_type_of(field.members[None], label, scalars))
    if field.type == OBJECT:
        return pa.struct([(getattr(each, label), _type_of(each, label, scalars)) for each in field.children])
    return scalars[field.type]


def _parsed(root: Field, records: pa.Array) -> pa.Array | None:
    """None if Arrow cannot, as with a key that is repeated, or a map."""
    if not len(records):
        return pa.array([], _type_of(root))
    offsets = np.frombuffer(records.buffers()[1], np.int32)[records.offset :]
    text = b"".join([records.buffers()[2][offsets[0] : offsets[len(records)]], b"\n"])
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text)),
            arrow_json.ParseOptions(pa.schema(_type_of(root, "key", _PARSED)), False, "error"),
        )
        parsed = table.to_struct_array().combine_chunks()
        return parsed.cast(_type_of(root, "key")).view(_type_of(root))
    except pa.ArrowException:
        return None


def _cast(values: pa.Array, type: str) -> pa.Array | None:
    if type in (OBJECT, ARRAY, shapes.WIDE):
        return None
    if pc.any(is_null := pc.equal(values, b"null")).as_py():
        values = pc.if_else(is_null, None, values)
    if type in (shapes.STRING, *fields.TIMES):
        if b"\\" in values.buffers()[2].to_pybytes():
            return None
        values = pc.binary_slice(values, 1, -1)
    try:
        return values.view(pa.string()).cast(_SCALARS[type])
    except pa.ArrowException:  # such as a time with nanoseconds
        return None


def _pattern(field: Field) -> str:
    """Of the valid JSON that fits as it is written. Empty if that would be too long."""
    if field.type == OBJECT:
        members = "|".join(
            "".join(f"\\x{byte:02x}" for byte in orjson.dumps(each.key))
            + rf"\s*:\s*(?:null|{_pattern(each)})"
            for each in field.children
        )
        pattern = rf"\{{(?:[\s,]|{members})*\}}"
    elif field.type == ARRAY:
        member = rf"\s*(?:null|{_pattern(field.members[None])})\s*"
        pattern = rf"\[(?:(?:{member},)*{member}|\s*)\]"
    else:
        pattern = _PATTERNS.get(field.type, "null")
    return pattern if len(pattern) <= _MAX_PATTERN_CHARACTERS else ""
