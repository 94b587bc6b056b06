"""A record is an entry together with the operation that it signs."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from logferry.formats.bamboo import Entry
from logferry.formats.p2panda import entries, operations
from logferry.formats.p2panda.ids import BLOB, BLOB_PIECE, FIELD_DEFINITION, SCHEMA_DEFINITION
from logferry.formats.p2panda.operations import Action, Operation
from logferry.formats.varu64 import Malformed

_NEEDED_FIRST = {FIELD_DEFINITION: 0, SCHEMA_DEFINITION: 1, BLOB_PIECE: 2, BLOB: 3}


class SignedOperation(NamedTuple):
    entry: Entry
    payload: bytes  # the operation, as it was signed
    operation: Operation

    @property
    def id(self) -> bytes:
        return entries.id_of(self.entry.hash)

    @property
    def needs(self) -> set[bytes]:
        """The ids of the records that must be held first."""
        backlink = self.entry.backlink
        return {*self.operation.previous, *([entries.id_of(backlink)] if backlink else [])}


def decode(entry: bytes, payload: bytes) -> SignedOperation:
    """Raises `Malformed`. Checks no signature, and nothing that needs other records."""
    decoded = entries.decode(entry)
    if not decoded.matches(payload):
        raise Malformed("the operation's size or hash is not the one in its entry")
    return SignedOperation(decoded, payload, operations.decode(payload))


def grounded(records: Iterable[SignedOperation]) -> dict[bytes, Operation]:
    """By id, the operations that a node could accept from these records alone.

    One that builds on a withheld entry, by `previous` or by backlink, reaches only some nodes, so it counts on none.
    """
    kept: dict[bytes, Operation] = {}
    for record in in_delivery_order(records):
        if all(needed in kept for needed in record.needs):
            kept[record.id] = record.operation
    return kept


def in_delivery_order(records: Iterable[SignedOperation]) -> list[SignedOperation]:
    """Each once, in an order in which none has to wait for another.

    Definitions lead, each document follows in the order of its reduction, and deletes come last.
    """
    by_id = {record.id: record for record in records}
    followers: dict[bytes, list[bytes]] = defaultdict(list)
    waits: dict[bytes, int] = {}
    for own_id, record in sorted(by_id.items(), reverse=True):
        needed = [other for other in record.needs if other in by_id]
        waits[own_id] = len(needed)
        for other in needed:
            followers[other].append(own_id)

    stack = [own_id for own_id, count in waits.items() if not count]
    stack.sort(key=lambda own_id: -_NEEDED_FIRST.get(by_id[own_id].operation.schema_id, len(_NEEDED_FIRST)))
    deletes: deque[bytes] = deque()
    ordered = []
    while stack or deletes:
        if stack and by_id[stack[-1]].operation.action is Action.DELETE:
            deletes.append(stack.pop())
            continue
        own_id = stack.pop() if stack else deletes.popleft()
        ordered.append(by_id[own_id])
        for follower in followers[own_id]:
            waits[follower] -= 1
            if not waits[follower]:
                stack.append(follower)
    return ordered
