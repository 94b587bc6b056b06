"""The rules for p2panda's logs. A batch may span logs, since an operation builds on other authors'."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from logferry.formats.foreign import ForeignName
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.keys import Verify, are_signed
from logferry.formats.p2panda import validation
from logferry.formats.p2panda.format import P2PANDA
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.formats.p2panda.records import SignedOperation
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.replica.arrivals import FORGED, Outcome, Verdict, against_damage
from logferry.replica.pinned import BLOCKED, blocked_among
from logferry.replica.quotas import Allowance
from logferry.store import Store
from logferry.store.foreign import Conflict, ForeignLog


class Arrivals(NamedTuple):
    """Records, each after those that it needs. Two in a row that contradict each other prove a fork."""

    records: Sequence[SignedOperation]
    asked_for: bool = False  # the user's own act, which makes the node follow their schemas
    preceding: SignedOperation | None = None  # the last of the batch before
    takes_any: bool = False  # stored even if not followed


class Checked(NamedTuple):
    """Made by `check`, or by the author who has just signed the batch."""

    batch: Arrivals
    forged: frozenset[int] = frozenset()  # by the record's index

    def store(self, store: Store, owner: bytes, now: float, allowance: Allowance | None) -> list[Outcome]:
        batch = self.batch
        blocked = blocked_among(store, owner, (record.entry.author for record in batch.records))
        intake = _Intake(store, batch, round(now * 1e6), allowance)
        outcomes, preceding = [], batch.preceding
        for index, record in enumerate(batch.records):
            is_signed = index not in self.forged
            if is_signed and record.entry.author in blocked:
                outcomes.append(
                    Outcome(Verdict.DUPLICATE) if store.documents.place_of(record.id) else BLOCKED
                )
            else:
                outcomes.append(intake.take(record, preceding) if is_signed else FORGED)
            preceding = record if is_signed else None
        return outcomes


def check(batch: Arrivals, verify: Verify = are_signed) -> Checked:
    """Check every signature. Touches no shared state, so any thread may run it."""
    if batch.preceding and not batch.preceding.entry.is_signed():
        batch = batch._replace(preceding=None)
    answers = verify([record.entry.claim() for record in batch.records])
    return Checked(batch, frozenset(n for n, is_signed in enumerate(answers) if not is_signed))


def follows_everything(store: Store) -> bool:
    return store.interests.wants(EVERYTHING)


def name_of(record: SignedOperation) -> ForeignName:
    return ForeignName(P2PANDA, *record.entry.log, record.operation.schema_id)


class _Intake:
    def __init__(self, store: Store, batch: Arrivals, now_us: int, allowance: Allowance | None) -> None:
        self._store, self._allowance = store, allowance
        self._logs = store.p2panda
        self._asked_for, self._takes_any = batch.asked_for, batch.takes_any
        self._now_us = now_us
        self._is_wanted = cache(self._wants)
        self._note_held = cache(self._offer)
        self.entry = store.documents.entry
        self.place_of = store.documents.place_of
        self.log_id_for = store.documents.log_id_for
        self.schema = cache(store.documents.schema)

    def take(self, record: SignedOperation, preceding: SignedOperation | None) -> Outcome:
        entry, schema_id = record.entry, record.operation.schema_id
        if not (self._asked_for or self._takes_any or self._is_wanted(schema_id)):
            return Outcome(Verdict.REFUSED, "its schema is not followed")
        log = self._logs.get(entry.log)
        if log and (mended := self._above_hole(log, record)):
            return mended
        verdict = validation.judge(record, self, is_signed=True)
        if log and isinstance(verdict, ForkProof):
            rival = verdict.second if verdict.first == entry else verdict.first
            if not rival.is_signed():
                return against_damage(rival.seq)
            [stored] = self._store.entries.page(log.id, rival.seq, rival.seq)
            return self._keep_proof(log, verdict, record, stored.inline)
        if preceding and (proof := find_fork(preceding.entry, entry)):
            outcome = self._keep_proof(log or self._create(record), proof, record, preceding.payload)
            if verdict is not validation.DUPLICATE:
                return outcome
        if verdict is validation.DUPLICATE:
            return Outcome(Verdict.DUPLICATE)
        if log and log.fork is not None and entry.seq >= log.fork:
            return Outcome(Verdict.FORK, f"its log has forked at entry {log.fork}")
        match verdict:
            case validation.Waits(needed):
                return Outcome(Verdict.GAP, f"it needs operation {needed.hex()}, which is not held", needed)
            case validation.Invalid(reason):
                return Outcome(Verdict.INVALID, reason)
        assert isinstance(verdict, validation.Accepted)
        size = len(entry.encoded) + len(record.payload)
        if self._allowance and (refusal := self._allowance.spend(entry.log.author, size)):
            return refusal
        self._add(log or self._create(record), record, verdict.document_id)
        return Outcome(Verdict.STORED)

    def _above_hole(self, log: ForeignLog, record: SignedOperation) -> Outcome | None:
        """A damaged log holds entries above its height."""
        store, entry = self._store, record.entry
        if entry.seq <= log.height or not store.damage.any_in(log.id):
            return None
        if store.damage.covering(log.id, entry.seq):
            from logferry.replica.repairs import put_back_record

            return put_back_record(store, log, record, self._now_us)
        return (
            Outcome(Verdict.DUPLICATE) if store.entries.encoded(log.id, entry.seq) == entry.encoded else None
        )

    def _add(self, log: ForeignLog, record: SignedOperation, document_id: bytes) -> None:
        self._logs.extend(log, [(record.entry, record.payload)], self._now_us)
        self._store.documents.add(log, record, document_id)
        self._note_held(record.operation.schema_id)
        if record.operation.schema_id in DEFINITIONS:
            self.schema.cache_clear()

    def _keep_proof(
        self, log: ForeignLog, proof: ForkProof, record: SignedOperation, rival_payload: bytes
    ) -> Outcome:
        payloads = (record.payload if entry == record.entry else rival_payload for entry in proof[1:])
        self._logs.add_proof(log, Conflict(*proof, *payloads), self._now_us)
        self._note_held(log.name.topic)
        return Outcome(Verdict.FORK, f"its author signed two histories, from entry {log.fork} or earlier")

    def _create(self, record: SignedOperation) -> ForeignLog:
        return self._logs.create(name_of(record))

    def _wants(self, schema_id: str) -> bool:
        interests = self._logs.interests
        return (
            interests.wants(Scope(schema_id))
            or (schema_id in DEFINITIONS and bool(interests.follows(limit=1)))
            or follows_everything(self._store)
        )

    def _offer(self, schema_id: str) -> None:
        interests = self._logs.interests
        if self._asked_for and schema_id not in DEFINITIONS and not self._wants(schema_id):
            interests.follow(Follow(Scope(schema_id)))
        else:
            interests.offer(Scope(schema_id))
