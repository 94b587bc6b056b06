"""Writing: making operations, and signing each into the right log. Mistakes raise `UsageError`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from logferry.errors import UsageError
from logferry.formats.bamboo import LogKey
from logferry.formats.keys import KeyPair
from logferry.formats.p2panda import entries, ids, operations, records
from logferry.formats.p2panda.documents import Document
from logferry.formats.p2panda.operations import Action, Operation, Value
from logferry.formats.p2panda.records import SignedOperation
from logferry.formats.p2panda.schemas import SYSTEM_SCHEMAS, Schema, parse_field_type
from logferry.formats.p2panda.validation import Holdings
from logferry.formats.varu64 import Malformed


class OwnHoldings(Holdings, Protocol):
    def height(self, log: LogKey) -> int: ...

    def next_log_id(self, author: bytes) -> int:
        """One above the author's highest; 0 for a new author."""


def create(schema: Schema, fields: Mapping[str, Any]) -> Operation:
    return _fitted(schema, Action.CREATE, (), fields)


def update(schema: Schema, document: Document, fields: Mapping[str, Any]) -> Operation:
    if schema.id != document.schema_id:
        raise UsageError(f"the document's schema is {document.schema_id}, not {schema.id}")
    return _fitted(schema, Action.UPDATE, _living_view(document), fields)


def delete(document: Document) -> Operation:
    return Operation(Action.DELETE, document.schema_id, _living_view(document), {})


def define_schema(
    name: str, description: str, fields: Mapping[str, str], publish: Callable[[Operation], bytes]
) -> Schema:
    """`fields` maps names to types. `publish` signs and stores an operation, and returns its id.

    Everything is checked before anything is published.
    """
    if not fields:
        raise UsageError("a schema needs at least one field")
    with _as_usage_error():
        types = {field: parse_field_type(str(kind)) for field, kind in fields.items()}
    field_schema, definition_schema = (
        SYSTEM_SCHEMAS[ids.FIELD_DEFINITION],
        SYSTEM_SCHEMAS[ids.SCHEMA_DEFINITION],
    )
    creates = [create(field_schema, {"name": field, "type": str(kind)}) for field, kind in types.items()]

    def definition(field_ids: list[bytes]) -> Operation:
        views = [[field_id] for field_id in field_ids]
        return create(definition_schema, {"name": name, "description": description, "fields": views})

    definition([entries.id_of(bytes(entries.HASH_BYTES))] * len(creates))
    definition_id = publish(definition([publish(operation) for operation in creates]))
    return Schema(ids.schema_id_of(name, (definition_id,)), description, types)


def sign(key: KeyPair, operation: Operation, held: OwnHoldings) -> SignedOperation:
    """The author's next record. Store it before signing another, or the two may fork a log."""
    log_id = None
    if operation.previous:
        if (place := held.place_of(operation.previous[0])) is None:
            raise UsageError("the operation builds on one that is not held")
        log_id = held.log_id_for(key.public, place.document_id)
    log = LogKey(key.public, held.next_log_id(key.public) if log_id is None else log_id)

    def hash_of(seq: int) -> bytes:
        if (earlier := held.entry(log, seq)) is None:
            raise UsageError(f"entry {seq} of the author's log {log.log_id} is not held")
        return earlier.hash

    with _as_usage_error():
        payload = operations.encode(operation)
    entry = entries.sign(key, log.log_id, held.height(log) + 1, hash_of, payload)
    return records.decode(entry.encoded, payload)


def _living_view(document: Document) -> ids.ViewId:
    if document.is_deleted:
        raise UsageError(f"the document {document.id.hex()} is deleted")
    return document.view_id


def _fitted(schema: Schema, action: Action, previous: ids.ViewId, fields: Mapping[str, Any]) -> Operation:
    if not fields:
        raise UsageError("an operation needs at least one field")
    floats = {name for name, kind in schema.fields.items() if kind.kind == "float"}
    values = {name: _as_value(value, is_float=name in floats) for name, value in fields.items()}
    operation = Operation(action, schema.id, previous, values)
    if objection := schema.objection(operation):
        raise UsageError(f"the {action.name.lower()} does not fit {schema.id}: {objection}")
    with _as_usage_error():
        operations.encode(operation)
    return operation


def _as_value(value: Any, *, is_float: bool) -> Value:
    """People write 20 for 20.0, and a view id is a tuple."""
    if isinstance(value, list | tuple):
        items: list[Any] = [list(item) if isinstance(item, tuple) else item for item in value]
        return items
    is_exact = is_float and type(value) is int and abs(value) <= 2**53
    return float(value) if is_exact else value


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise UsageError(str(error)) from None
