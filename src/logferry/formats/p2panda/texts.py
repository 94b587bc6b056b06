"""Fields as users see them: a document id is hex, and a view id is hex joined by `_`."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from numbers import Integral
from typing import Any

from logferry.errors import UsageError
from logferry.formats.p2panda import ids
from logferry.formats.p2panda.schemas import Schema


def parse_id(text: object) -> bytes:
    with suppress(ValueError):
        if isinstance(text, str) and ids.is_id(parsed := bytes.fromhex(text)):
            return parsed
    raise UsageError(
        f"{text!a:.90} is not a document's or an operation's id: 68 hex digits, starting with 0020"
    )


def from_text(schema: Schema, fields: Mapping[str, Any]) -> dict[str, Any]:
    """What does not fit is left as it is, for the schema to object to."""
    if not isinstance(fields, Mapping):
        raise UsageError(f"fields are a mapping from names to values, not {type(fields).__name__}")
    return {name: _parsed(_kind(schema, name), value) for name, value in fields.items()}


def to_text(schema: Schema | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without the schema, a relation cannot be told from bytes, nor a pinned one from a list."""
    return {name: _spelled(_kind(schema, name), value) for name, value in sorted(fields.items())}


def for_json(value: Any) -> Any:
    """Bytes as base64, and the floats that JSON lacks by their usual names."""
    if isinstance(value, float) and not isfinite(value):
        return {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _kind(schema: Schema | None, name: str) -> str:
    return schema.fields[name].kind if schema and name in schema.fields else ""


def _parsed(kind: str, value: Any) -> Any:
    if kind.endswith("_list") and isinstance(value, list | tuple):
        return [_parsed(kind.removesuffix("_list"), item) for item in value]
    if kind == "pinned_relation":
        return sorted({parse_id(tip) for tip in (value.split("_") if isinstance(value, str) else [value])})
    return parse_id(value) if kind == "relation" else _plain(value)


def _plain(value: Any) -> Any:
    """NumPy's scalars and enums' members, as the exact types that a schema admits."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def _spelled(kind: str, value: Any) -> Any:
    if kind == "pinned_relation":
        return ids.view_id_text(value)
    if isinstance(value, list):
        return [item.hex() if isinstance(item, bytes) else ids.view_id_text(item) for item in value]
    return value.hex() if kind == "relation" else value
