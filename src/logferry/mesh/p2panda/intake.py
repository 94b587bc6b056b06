"""From the wire to the disk: check records in parallel, commit them in order, and tell the peer how many were new."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from logferry.errors import Violation
from logferry.formats.foreign import ForeignName
from logferry.formats.p2panda.records import Record
from logferry.mesh.context import Context
from logferry.mesh.intake import MAX_UNCOMMITTED_BYTES
from logferry.mesh.messages import Committed
from logferry.protocols.p2panda import Session
from logferry.replica import Outcome, Verdict, ingest, p2panda
from logferry.replica.pinned import BLOCKED
from logferry.replica.quotas import Quotas
from logferry.store import Store

_RECORD_COST = 2048  # what a decoded record takes in memory beside its payload, roughly
_CHUNK_BYTES = 256 << 10


@dataclass
class _Chunk:
    session: Session
    preceding: Record | None
    records: list[Record] = field(default_factory=list)
    cost: int = 0
    checked: p2panda.Checked | None = None


class _Ingested(NamedTuple):
    outcomes: list[Outcome]
    new_forks: dict[ForeignName, int]
    forked_schemas: set[str]  # of the records that had to wait


class Intake:
    """Nothing is parked: the sender's order leaves a gap only behind an entry that no sync would bring."""

    def __init__(self, link: Context) -> None:
        self._link = link
        self._filling: _Chunk | None = None
        self._checking: deque[_Chunk] = deque()
        self._newest: dict[Session, Record] = {}
        self.uncommitted = 0
        self._flawed_schemas: set[str] = set()

    @property
    def has_room(self) -> bool:
        return self._link.has_turn and self.uncommitted < MAX_UNCOMMITTED_BYTES

    @property
    def is_idle(self) -> bool:
        return not self.uncommitted

    def take(self, session: Session, record: Record) -> None:
        if self._filling is None or self._filling.session is not session:
            self.flush()
            self._filling = _Chunk(session, self._newest.get(session))
        chunk, cost = self._filling, _RECORD_COST + len(record.payload)
        self._newest[session] = record
        chunk.records.append(record)
        chunk.cost += cost
        self.uncommitted += cost
        if chunk.cost >= _CHUNK_BYTES:
            self.flush()

    def forget(self, session: Session) -> None:
        self._newest.pop(session, None)

    def flush(self) -> None:
        chunk, self._filling = self._filling, None
        if chunk:
            self._checking.append(chunk)
            batch = p2panda.Batch(
                chunk.records, preceding=chunk.preceding, takes_any=self._link.options.recovers
            )
            self._link.jobs.compute(partial(p2panda.check, batch), partial(self._commit_in_order, chunk))

    def _commit_in_order(self, chunk: _Chunk, checked: p2panda.Checked) -> None:
        chunk.checked = checked
        while self._checking and (ready := self._checking[0].checked):
            work = partial(_ingest, self._link.owner, self._link.budget.quotas, ready)
            self._link.jobs.commit(work, partial(self._committed, self._checking.popleft()))

    def _committed(self, chunk: _Chunk, result: _Ingested) -> None:
        link = self._link
        self.uncommitted -= chunk.cost
        if stored := sum(outcome.verdict is Verdict.STORED for outcome in result.outcomes):
            link.report.received += stored
            link.send(Committed(stored))
        for name, position in result.new_forks.items():
            link.found_fork(name, position)
        self._flawed_schemas |= result.forked_schemas
        remarks: dict[Verdict, str] = {}  # the first of each kind
        for record, outcome in zip(chunk.records, result.outcomes, strict=True):
            if outcome.verdict not in (Verdict.STORED, Verdict.DUPLICATE, Verdict.FORK):
                link.report.is_over_quota |= outcome.is_over_quota
                text = (
                    f"entry {record.entry.seq} of {p2panda.name_of(record)} was not stored: {outcome.reason}"
                )
                remarks.setdefault(self._weigh(record, outcome, text), text)
        for verdict, text in remarks.items():
            (link.warnings.append if verdict is Verdict.INVALID else link.problem)(text)

    def _weigh(self, record: Record, outcome: Outcome, text: str) -> Verdict:
        """An honest peer may hold an unfit operation, stored before it knew the schema, and what builds on it."""
        if outcome == p2panda.FORGED:
            raise Violation("invalid-data", text)
        if outcome.verdict is Verdict.INVALID or outcome == BLOCKED:
            self._flawed_schemas.add(record.operation.schema_id)
            return Verdict.INVALID
        is_excused = outcome.verdict is Verdict.GAP and record.operation.schema_id in self._flawed_schemas
        return Verdict.INVALID if is_excused else outcome.verdict


def _ingest(owner: bytes, quotas: Quotas, checked: p2panda.Checked, store: Store, now: float) -> _Ingested:
    before = store.last_arrival()
    outcomes = ingest(store, owner, checked, now, quotas)
    pairs = zip(checked.batch.records, outcomes, strict=True)
    waiting = {record.operation.schema_id for record, outcome in pairs if outcome.verdict is Verdict.GAP}
    forks = {log.name: log.fork for log in store.p2panda.forked_after(before) if log.fork}
    return _Ingested(outcomes, forks, set(filter(store.p2panda.has_fork, waiting)))
