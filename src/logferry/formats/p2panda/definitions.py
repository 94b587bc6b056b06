"""Application schemas, read from the documents that define them."""

from typing import Any

from logferry.formats.p2panda.documents import Lookup, view_at
from logferry.formats.p2panda.ids import FIELD_DEFINITION, SCHEMA_DEFINITION, ViewId, parse_schema_id
from logferry.formats.p2panda.schemas import SYSTEM_SCHEMAS, Schema, parse_field_type


def find_schema(schema_id: str, lookup: Lookup) -> Schema | None:
    """None while its definition is incomplete, and for an id that defines no schema.

    An id pins its definition, so a schema that was found once never changes and may be cached.
    """
    if schema_id in SYSTEM_SCHEMAS:
        return SYSTEM_SCHEMAS[schema_id]
    name, view_id = parse_schema_id(schema_id)
    definition = _fields_at(view_id, SCHEMA_DEFINITION, lookup)
    if definition is None or definition["name"] != name:
        return None
    fields = {}
    for field_view_id in definition["fields"]:
        field = _fields_at(tuple(field_view_id), FIELD_DEFINITION, lookup)
        if field is None or field["name"] in fields:
            return None
        fields[field["name"]] = parse_field_type(field["type"])
    return Schema(schema_id, definition["description"], fields)


def _fields_at(view_id: ViewId, schema_id: str, lookup: Lookup) -> dict[str, Any] | None:
    document = view_at(view_id, lookup, SYSTEM_SCHEMAS.get)
    return document.fields if document and document.schema_id == schema_id else None
