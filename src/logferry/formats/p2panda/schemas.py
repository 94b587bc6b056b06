"""Schemas name a document's fields and their types. Four are built in; the rest are documents themselves."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from logferry.formats.p2panda import ids
from logferry.formats.p2panda.operations import MAX_FIELDS, Action, Operation
from logferry.formats.varu64 import Malformed

MAX_DESCRIPTION_CHARS = 256
MAX_BLOB_PIECE_BYTES = 256_000

_PLAIN_TYPES = {"bool": bool, "int": int, "float": float, "str": str, "bytes": bytes}
_RELATION_TYPES: dict[str, Callable[[Any], bool]] = {
    "relation": ids.is_id,
    "relation_list": lambda value: isinstance(value, list) and all(map(ids.is_id, value)),
    "pinned_relation": ids.is_view_id,
    "pinned_relation_list": lambda value: isinstance(value, list) and all(map(ids.is_view_id, value)),
}


class FieldType(NamedTuple):
    kind: str
    target: str | None = None  # the schema of the documents that a relation points to

    def __str__(self) -> str:
        return f"{self.kind}({self.target})" if self.target else self.kind

    def admits(self, value: object) -> bool:
        return _RELATION_TYPES[self.kind](value) if self.target else type(value) is _PLAIN_TYPES[self.kind]


class Schema(NamedTuple):
    id: str
    description: str
    fields: Mapping[str, FieldType]

    def objection(self, operation: Operation) -> str | None:
        """Why this operation does not fit, if it does not."""
        for name, value in operation.fields.items():
            if name not in self.fields:
                return f"its schema has no field {name}"
            if not self.fields[name].admits(value):
                return f"field {name} is not of the type {self.fields[name].kind}"
            if (rule := _SYSTEM_RULES.get((self.id, name))) and not rule.holds(value):
                return f"field {name} {rule.demand}"
        if operation.action is Action.CREATE and (absent := self.fields.keys() - operation.fields.keys()):
            return f"a create needs every field of its schema, and {min(absent)} is missing"
        return None


def parse_field_type(text: str) -> FieldType:
    """Raises `Malformed`."""
    if text in _PLAIN_TYPES:
        return FieldType(text)
    match = re.fullmatch(r"(\w+)\((.*)\)", text)
    if not match or match[1] not in _RELATION_TYPES:
        known = ", ".join([*_PLAIN_TYPES, *(f"{kind}(SCHEMA_ID)" for kind in _RELATION_TYPES)])
        raise Malformed(f"{text!a:.80} is not a field type; the types are {known}")
    ids.parse_schema_id(match[2])
    return FieldType(match[1], match[2])


def _is_field_type(text: str) -> bool:
    try:
        parse_field_type(text)
    except Malformed:
        return False
    return True


def _system(schema_id: str, description: str, /, **fields: str) -> tuple[str, Schema]:
    return schema_id, Schema(schema_id, description, {n: parse_field_type(t) for n, t in fields.items()})


class _Rule(NamedTuple):
    holds: Callable[[Any], object]
    demand: str


SYSTEM_SCHEMAS = dict(
    [
        _system(
            ids.SCHEMA_DEFINITION,
            "A schema",
            name="str",
            description="str",
            fields=f"pinned_relation_list({ids.FIELD_DEFINITION})",
        ),
        _system(ids.FIELD_DEFINITION, "One field of a schema", name="str", type="str"),
        _system(
            ids.BLOB,
            "A file",
            length="int",
            mime_type="str",
            pieces=f"pinned_relation_list({ids.BLOB_PIECE})",
        ),
        _system(ids.BLOB_PIECE, "Part of a file", data="bytes"),
    ]
)

_SYSTEM_RULES = {
    (ids.SCHEMA_DEFINITION, "name"): _Rule(
        ids.SCHEMA_NAME.fullmatch,
        "must be 2 to 64 letters, digits or _, start with a letter, and not end in _",
    ),
    (ids.SCHEMA_DEFINITION, "description"): _Rule(
        lambda text: len(text) <= MAX_DESCRIPTION_CHARS,
        f"may have {MAX_DESCRIPTION_CHARS} characters at most",
    ),
    (ids.SCHEMA_DEFINITION, "fields"): _Rule(
        lambda views: len(views) <= MAX_FIELDS, f"may name {MAX_FIELDS} fields at most"
    ),
    (ids.FIELD_DEFINITION, "name"): _Rule(
        ids.FIELD_NAME.fullmatch, "must be a letter, then up to 63 letters, digits or _"
    ),
    (ids.FIELD_DEFINITION, "type"): _Rule(_is_field_type, "must name a field type"),
    (ids.BLOB, "mime_type"): _Rule(
        re.compile(r"[a-z-]{1,127}/[a-z0-9.+|-]{1,255}").fullmatch, "must be a type/subtype in lower case"
    ),
    (ids.BLOB_PIECE, "data"): _Rule(
        lambda data: len(data) <= MAX_BLOB_PIECE_BYTES, f"may have {MAX_BLOB_PIECE_BYTES} bytes at most"
    ),
}
