"""Whether a record may join those that are held. The caller looks things up, and does the storing."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from logferry.formats.bamboo import Entry, LogKey
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.p2panda.entries import id_of
from logferry.formats.p2panda.records import SignedOperation
from logferry.formats.p2panda.schemas import Schema


class Place(NamedTuple):
    document_id: bytes
    schema_id: str


class Holdings(Protocol):
    """The records accepted so far. Each log is held from its first entry on, without gaps."""

    def entry(self, log: LogKey, seq: int) -> Entry | None: ...

    def place_of(self, operation_id: bytes) -> Place | None: ...

    def log_id_for(self, author: bytes, document_id: bytes) -> int | None: ...

    def schema(self, schema_id: str) -> Schema | None: ...


class Accepted(NamedTuple):
    document_id: bytes
    is_checked: bool  # against its schema, which may not be known yet


class Duplicate(Enum):
    DUPLICATE = auto()


class Waits(NamedTuple):
    operation_id: bytes  # judge it again once this one is accepted


class Invalid(NamedTuple):
    reason: str


DUPLICATE = Duplicate.DUPLICATE
Verdict = Accepted | Duplicate | Waits | ForkProof | Invalid


def judge(record: SignedOperation, held: Holdings, *, is_signed: bool = False) -> Verdict:
    """Pass `is_signed` only if `record.entry.is_signed()` has said so already."""
    entry = record.entry
    rival = held.entry(entry.log, entry.seq)
    if rival and rival.hash == entry.hash:
        return DUPLICATE
    if not (is_signed or entry.is_signed()):
        return Invalid("its signature is wrong")
    if rival and (proof := find_fork(entry, rival)):
        return proof
    for seq in entry.links():
        if (target := held.entry(entry.log, seq)) is None:
            return Waits(id_of(entry.links()[entry.seq - 1]))
        if proof := find_fork(entry, target):
            return proof
    return _judge_operation(record, held)


def _judge_operation(record: SignedOperation, held: Holdings) -> Verdict:
    entry, _, operation = record
    places = set()
    for parent in operation.previous:
        if (place := held.place_of(parent)) is None:
            return Waits(parent)
        places.add(place)
    if len(places) > 1:
        return Invalid("its `previous` spans more than one document")
    document_id, schema_id = places.pop() if places else Place(record.id, operation.schema_id)
    if schema_id != operation.schema_id:
        return Invalid("its schema is not its document's")

    log_id = held.log_id_for(entry.author, document_id)
    if entry.seq == 1 and log_id is not None:
        return Invalid(f"its author already writes this document in log {log_id}")
    if entry.seq > 1 and log_id != entry.log_id:
        return Invalid("its log belongs to another document")

    schema = held.schema(schema_id)
    if schema and (objection := schema.objection(operation)):
        return Invalid(objection)
    return Accepted(document_id, is_checked=schema is not None)
