"""Names for operations, views and schemas. Ids are 34 bytes: a BLAKE3 digest after its two-byte prefix."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from logferry.formats.varu64 import Malformed

HASH_PREFIX = b"\x00\x20"
ID_BYTES = 34
MAX_SCHEMA_ID_CHARS = 8192

SCHEMA_DEFINITION = "schema_definition_v1"
FIELD_DEFINITION = "schema_field_definition_v1"
BLOB = "blob_v1"
BLOB_PIECE = "blob_piece_v1"
SYSTEM_SCHEMA_IDS = (SCHEMA_DEFINITION, FIELD_DEFINITION, BLOB, BLOB_PIECE)  # in the wire's order
DEFINITIONS = frozenset([SCHEMA_DEFINITION, FIELD_DEFINITION])

FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
SCHEMA_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}[A-Za-z0-9]")
_ID_TEXT = re.compile(r"0020[0-9a-f]{64}")

ViewId = tuple[bytes, ...]  # the tips of a document's graph, ascending


class SchemaName(NamedTuple):
    name: str
    view_id: ViewId  # of its definition; empty for a system schema


def is_id(value: object) -> bool:
    return isinstance(value, bytes) and len(value) == ID_BYTES and value.startswith(HASH_PREFIX)


def is_view_id(value: object) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(map(is_id, value))
        and all(low < high for low, high in pairwise(value))
    )


def view_id_text(view_id: ViewId) -> str:
    return "_".join(tip.hex() for tip in view_id)


def schema_id_of(name: str, view_id: ViewId) -> str:
    return f"{name}_{view_id_text(view_id)}"


def looks_like_schema_id(text: str) -> bool:
    """Whether a user meant it as one, even if it is cut short."""
    return text in SYSTEM_SCHEMA_IDS or (len(text) > 63 and "_0020" in text)


@lru_cache(maxsize=256)
def parse_schema_id(text: str) -> SchemaName:
    """Raises `Malformed`."""
    if text in SYSTEM_SCHEMA_IDS:
        return SchemaName(text, ())
    if len(text) > MAX_SCHEMA_ID_CHARS:
        raise Malformed(f"a schema id has {len(text)} characters; the limit is {MAX_SCHEMA_ID_CHARS}")
    parts = text.split("_")
    tips: list[bytes] = []
    while parts and _ID_TEXT.fullmatch(parts[-1]):
        tips.insert(0, bytes.fromhex(parts.pop()))
    name = "_".join(parts)
    if not (SCHEMA_NAME.fullmatch(name) and is_view_id(tips)):
        raise Malformed(f"{text[:160]!a} is neither a system schema's id nor a name followed by a view id")
    return SchemaName(name, tuple(tips))


def in_wire_order(schema_ids: Iterable[str]) -> tuple[str, ...]:
    """The reference node closes a stream on any other order, or on a repeat."""
    unique = set(schema_ids)
    system = [schema_id for schema_id in SYSTEM_SCHEMA_IDS if schema_id in unique]
    return (*system, *sorted(unique.difference(system), key=parse_schema_id))
