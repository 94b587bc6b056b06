"""Answering the peer's offers of strands, and storing what it then sends."""

from collections.abc import Callable
from functools import partial

from logferry.errors import Violation
from logferry.formats.topics import LogName
from logferry.mesh.context import Context, LinkOptions
from logferry.mesh.intake import Inlet
from logferry.mesh.planner import goal_of
from logferry.mesh.strands.notes import Answer, Delivery, Offer, Reply
from logferry.replica import Arrival, Arrivals, Checked, Outcome, Piece, Verdict, check, ingest, strands
from logferry.replica.conveyor import ENTRY_COST, Chunk
from logferry.store import Store
from logferry.store.logs import StoredLog


class Taker(Inlet["_Chunk"]):
    def __init__(self, link: Context, is_pulling: Callable[[LogName], bool]) -> None:
        super().__init__(link)
        self._is_pulling = is_pulling
        self._offer: Offer | None = None
        self._is_answering = False
        self._stored = 0
        self._problem: str | None = None
        self._refused: set[LogName] = set()  # not asked for again on this link

    @property
    def is_idle(self) -> bool:
        return not (self._offer or self.uncommitted)

    def hear(self, note: Offer | Delivery) -> None:
        if self._offer:
            raise Violation("out-of-turn", "the peer spoke of strands before we had answered its offer")
        if isinstance(note, Offer):
            self._offer = note
            return
        for arrival in note.arrivals:
            self._conveyor.chunk(note.name, partial(_Chunk, self._link, self._committed)).arrivals.append(
                arrival
            )
            payload = arrival.payload
            self._conveyor.charge(
                ENTRY_COST + len(payload.data if isinstance(payload, Piece) else payload or b"")
            )

    def advance(self) -> None:
        """What Bamboo can bring comes first, so that the trunk is the history which is found first."""
        link, offer = self._link, self._offer
        self._conveyor.flush()
        if offer is None or self._is_answering or self.uncommitted:
            return
        if not any(self._is_pulling(name) for name, _ in offer.strands):
            self._is_answering = True
            link.jobs.read(partial(_replies, link.owner, link.options, offer, self._declined()), self._answer)

    def _declined(self) -> Callable[[Store, LogName], bool]:
        link, refused = self._link, set(self._refused)
        return lambda store, name: name in refused or not link.takes(store, name)

    def _answer(self, replies: list[Reply]) -> None:
        self._link.send(Answer(replies, self._stored, self._problem))
        self._offer, self._is_answering, self._stored, self._problem = None, False, 0, None

    def _committed(self, chunk: "_Chunk", outcomes: list[Outcome]) -> None:
        link, stored = self._link, sum(outcome.verdict is Verdict.STORED for outcome in outcomes)
        self._stored += stored
        link.report.received += stored
        for (entry, payload), outcome in zip(chunk.arrivals, outcomes, strict=True):
            text = f"entry {entry.seq} of {chunk.name} was not stored: {outcome.reason}"
            if outcome.verdict is Verdict.INVALID and not isinstance(payload, Piece):  # that may be another's
                raise Violation("invalid-data", text)
            if outcome.reason and chunk.name not in self._refused:
                self._refused.add(chunk.name)
                self._problem = self._problem or text
                link.report.is_over_quota |= outcome.is_over_quota
                link.problem(text)


class _Chunk(Chunk):
    def __init__(self, link: Context, then: Callable[["_Chunk", list[Outcome]], None], name: LogName) -> None:
        self._link, self._then, self.name = link, then, name
        self.arrivals: list[Arrival] = []

    def check(self) -> Checked:
        link = self._link
        batch = Arrivals(
            self.name, self.arrivals, None, link.peer, link.options.fetch is not None, is_stranded=True
        )
        return check(batch, link.budget.verify)

    def commit(self, checked: Checked, store: Store, now: float) -> list[Outcome]:
        return ingest(store, self._link.owner, checked, now, self._link.budget.quotas)

    def committed(self, result: list[Outcome]) -> None:
        self._then(self, result)


def _replies(
    owner: bytes,
    options: LinkOptions,
    offer: Offer,
    is_declined: Callable[[Store, LogName], bool],
    store: Store,
) -> list[Reply]:
    replies = []
    for name, word in offer.strands:
        trunk = store.logs.get(name.key) or StoredLog(0, name)
        goal = goal_of(store, owner, options, name, word.last, trunk.top)
        if goal is None or is_declined(store, name) or store.access.is_blocked(owner, name.author):
            replies.append(Reply(1, 0, 0, strands.answer(store, trunk, word)))
        else:
            replies.append(Reply(*goal, strands.answer(store, trunk, word)))
    return replies
