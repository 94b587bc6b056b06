"""Operations, the payloads of entries: each creates, updates or deletes one document."""

from collections.abc import Mapping
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import cbor2

from logferry.formats.p2panda import cbor
from logferry.formats.p2panda.ids import FIELD_NAME, ViewId, is_id, is_view_id, parse_schema_id
from logferry.formats.varu64 import Malformed

VERSION = 1
MAX_OPERATION_BYTES = (1 << 20) - 256  # with its entry, it fits one message
MAX_FIELDS = 1024

# Only the schema tells bytes from a relation, or a list of relations from a pinned one.
Value = bool | int | float | str | bytes | list[bytes] | list[list[bytes]]


class Action(IntEnum):
    CREATE = 0
    UPDATE = 1
    DELETE = 2


class Operation(NamedTuple):
    action: Action
    schema_id: str
    previous: ViewId  # empty for a create
    fields: Mapping[str, Value]  # empty for a delete


def encode(operation: Operation) -> bytes:
    """Raises `Malformed`, rather than write what `decode` would refuse."""
    action, schema_id, previous, fields = operation
    items: list[Any] = [VERSION, int(action), schema_id]
    if action is not Action.CREATE or previous:
        items.append(list(previous))
    if action is not Action.DELETE or fields:
        items.append(dict(sorted(fields.items())))
    _from_items(items)
    try:
        data = cbor2.dumps(items, encoders={float: _write_shortest})
    except UnicodeEncodeError:
        raise Malformed("a field's text is not valid Unicode") from None
    if len(data) > MAX_OPERATION_BYTES:
        raise Malformed(f"the operation has {len(data)} bytes; the limit is {MAX_OPERATION_BYTES}")
    return data


def decode(data: bytes) -> Operation:
    """Raises `Malformed`."""
    try:
        items = cbor.load(data, MAX_OPERATION_BYTES)
    except Malformed as error:
        raise Malformed(f"the operation cannot be read: {error}") from None
    return _from_items(items)


def _write_shortest(encoder: cbor2.CBOREncoder, value: float) -> None:
    # Canonical CBOR for the whole operation would sort field names by length.
    encoder.write(cbor2.dumps(value, canonical=True))


def _from_items(items: object) -> Operation:
    match items:
        case [version, *_] if type(version) is not int or version != VERSION:
            raise Malformed(f"the operation's version is not {VERSION}")
        case [_, action, *_] if type(action) is not int or not 0 <= action <= Action.DELETE:
            raise Malformed("the operation's action is not create, update or delete")
        case [_, Action.CREATE, str(schema_id), dict(fields)]:
            operation = Operation(Action.CREATE, schema_id, (), _fields(fields))
        case [_, Action.UPDATE, str(schema_id), previous, dict(fields)]:
            operation = Operation(Action.UPDATE, schema_id, _previous(previous), _fields(fields))
        case [_, Action.DELETE, str(schema_id), previous]:
            operation = Operation(Action.DELETE, schema_id, _previous(previous), {})
        case _:
            raise Malformed("the operation does not have the items that its action needs")
    parse_schema_id(schema_id)
    return operation


def _previous(ids: Any) -> ViewId:
    if not is_view_id(ids):
        raise Malformed("the operation's `previous` is not one or more ascending operation ids")
    return tuple(ids)


def _fields(fields: dict[Any, Any]) -> dict[str, Value]:
    if len(fields) > MAX_FIELDS:
        raise Malformed(f"the operation has {len(fields)} fields; the limit is {MAX_FIELDS}")
    for name, value in fields.items():
        if not (isinstance(name, str) and FIELD_NAME.fullmatch(name)):
            raise Malformed(f"{name!a:.80} is not a field name: a letter, then up to 63 letters, digits or _")
        if not _is_value(value):
            raise Malformed(f"field {name} is not a bool, 64-bit integer, float, text, bytes or list of ids")
    if any(low >= high for low, high in pairwise(fields)):
        raise Malformed("the operation's field names are not in order")
    return fields


def _is_value(value: object) -> bool:
    if isinstance(value, list):
        return all(map(is_id, value)) or all(map(is_view_id, value))
    return -(2**63) <= value < 2**63 if type(value) is int else type(value) in (bool, float, str, bytes)
