"""Reducing many writers' operations to one view. The result depends on the set of operations alone."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from logferry.formats.p2panda.ids import ViewId
from logferry.formats.p2panda.operations import Action, Operation, Value
from logferry.formats.p2panda.schemas import Schema

Lookup = Callable[[bytes], Operation | None]  # by operation id


class Document(NamedTuple):
    id: bytes
    schema_id: str
    view_id: ViewId
    fields: dict[str, Value] | None  # None once deleted
    order: tuple[bytes, ...]  # the operations that count, as they were applied

    @property
    def is_deleted(self) -> bool:
        return self.fields is None


def reduce(
    operations: Mapping[bytes, Operation], schema_of: Callable[[str], Schema | None]
) -> list[Document]:
    """Every document that these operations create, in order of id. They are keyed by id, in any order.

    An operation is left out, with all that builds on it, if one of its `previous` is absent or belongs to
    another document, or if it does not fit its schema. Where `schema_of` gives None, any fields fit.
    """
    children: dict[bytes, list[bytes]] = defaultdict(list)
    creates = []
    schema_of = cache(schema_of)
    for own_id in sorted(operations):
        operation = operations[own_id]
        if operation.action is Action.CREATE:
            creates.append(own_id)
        for parent in operation.previous:
            children[parent].append(own_id)
    orders = (
        _walk(own_id, operations, children, schema_of(operations[own_id].schema_id)) for own_id in creates
    )
    return [_apply(order, operations) for order in orders if order]


def extend(document: Document, later: Mapping[bytes, Operation], schema: Schema | None) -> Document | None:
    """What `reduce` would now give, if `later` are, in order, updates that each build on all before. Else None."""
    if document.fields is None:
        return None
    view_id, fields = document.view_id, dict(document.fields)
    for own_id, operation in later.items():
        is_next = (operation.action, operation.schema_id) == (Action.UPDATE, document.schema_id)
        if not is_next or operation.previous != view_id or (schema and schema.objection(operation)):
            return None
        view_id = (own_id,)
        fields.update(operation.fields)
    return document._replace(view_id=view_id, fields=fields, order=document.order + tuple(later))


def view_at(view_id: ViewId, lookup: Lookup, schema_of: Callable[[str], Schema | None]) -> Document | None:
    """A document as it was at `view_id`. None if some of its history is not held, or is not one document's."""
    history: dict[bytes, Operation] = {}
    wanted = list(view_id)
    while wanted:
        if (own_id := wanted.pop()) not in history:
            if (operation := lookup(own_id)) is None:
                return None
            history[own_id] = operation
            wanted += operation.previous
    documents = reduce(history, schema_of)
    return documents[0] if documents and len(documents[0].order) == len(history) else None


def _walk(
    create: bytes,
    operations: Mapping[bytes, Operation],
    children: Mapping[bytes, list[bytes]],
    schema: Schema | None,
) -> list[bytes]:
    """Depth first, lowest id first; an operation waits for all of its `previous`."""
    schema_id = operations[create].schema_id
    parents_seen: dict[bytes, int] = defaultdict(int)
    order, stack = [], [create]
    while stack:
        own_id = stack.pop()
        operation = operations[own_id]
        if operation.schema_id != schema_id or (schema and schema.objection(operation)):
            continue
        order.append(own_id)
        for child in reversed(children.get(own_id, ())):
            parents_seen[child] += 1
            if parents_seen[child] == len(operations[child].previous):
                stack.append(child)
    return order


def _apply(order: list[bytes], operations: Mapping[bytes, Operation]) -> Document:
    schema_id = operations[order[0]].schema_id
    fields: dict[str, Value] = {}
    for own_id in order:
        if operations[own_id].action is Action.DELETE:
            return Document(order[0], schema_id, (own_id,), None, tuple(order))
        fields.update(operations[own_id].fields)
    return Document(order[0], schema_id, _tips(order, operations), fields, tuple(order))


def _tips(order: list[bytes], operations: Mapping[bytes, Operation]) -> ViewId:
    parents = {parent for own_id in order for parent in operations[own_id].previous}
    return tuple(sorted(set(order) - parents))
