"""From the wire to the disk: gather p2panda's records for the conveyor, and tell the peer how many were new."""

from collections.abc import Callable
from typing import NamedTuple

from logferry.errors import Violation
from logferry.formats.foreign import ForeignName
from logferry.formats.p2panda.records import SignedOperation
from logferry.mesh.context import Context
from logferry.mesh.intake import Inlet
from logferry.mesh.messages import Committed
from logferry.protocols.p2panda import Session
from logferry.replica import Outcome, Verdict, ingest, p2panda
from logferry.replica.arrivals import FORGED
from logferry.replica.conveyor import ENTRY_COST, Chunk
from logferry.replica.pinned import BLOCKED
from logferry.store import Store


class _Ingested(NamedTuple):
    outcomes: list[Outcome]
    new_forks: dict[ForeignName, int]
    forked_schemas: set[str]  # of the records that had to wait


class _Chunk(Chunk):
    def __init__(
        self, link: Context, then: Callable[["_Chunk", _Ingested], None], preceding: SignedOperation | None
    ) -> None:
        self._link, self._then, self._preceding = link, then, preceding
        self.records: list[SignedOperation] = []

    def check(self) -> p2panda.Checked:
        batch = p2panda.Arrivals(
            self.records, preceding=self._preceding, takes_any=self._link.options.recovers
        )
        return p2panda.check(batch, self._link.budget.verify)

    def commit(self, checked: p2panda.Checked, store: Store, now: float) -> _Ingested:
        before = store.last_arrival()
        outcomes = ingest(store, self._link.owner, checked, now, self._link.budget.quotas)
        pairs = zip(self.records, outcomes, strict=True)
        waiting = {record.operation.schema_id for record, outcome in pairs if outcome.verdict is Verdict.GAP}
        forks = {log.name: log.fork for log in store.p2panda.forked_after(before) if log.fork}
        return _Ingested(outcomes, forks, set(filter(store.p2panda.has_fork, waiting)))

    def committed(self, result: _Ingested) -> None:
        self._then(self, result)


class Intake(Inlet[_Chunk]):
    """Nothing waits here: the sender's order leaves a gap only behind an entry that no sync would bring."""

    def __init__(self, link: Context) -> None:
        super().__init__(link)
        self._newest: dict[Session, SignedOperation] = {}
        self._flawed_schemas: set[str] = set()

    def take(self, session: Session, record: SignedOperation) -> None:
        self._conveyor.chunk(session, self._begin).records.append(record)
        self._newest[session] = record
        self._conveyor.charge(2 * ENTRY_COST + len(record.payload))  # its operation is decoded too

    def flush(self) -> None:
        self._conveyor.flush()

    def forget(self, session: Session) -> None:
        self._newest.pop(session, None)

    def _begin(self, session: Session) -> _Chunk:
        return _Chunk(self._link, self._committed, self._newest.get(session))

    def _committed(self, chunk: _Chunk, result: _Ingested) -> None:
        link = self._link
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

    def _weigh(self, record: SignedOperation, outcome: Outcome, text: str) -> Verdict:
        """An honest peer may hold an unfit operation, stored before it knew the schema, and what builds on it."""
        if outcome == FORGED:
            raise Violation("invalid-data", text)
        if outcome.verdict is Verdict.INVALID or outcome == BLOCKED:
            self._flawed_schemas.add(record.operation.schema_id)
            return Verdict.INVALID
        is_excused = outcome.verdict is Verdict.GAP and record.operation.schema_id in self._flawed_schemas
        return Verdict.INVALID if is_excused else outcome.verdict
