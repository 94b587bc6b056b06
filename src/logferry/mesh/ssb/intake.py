"""Messages on their way from one peer to the disk: gathered for the conveyor, and judged once it has committed them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.format import SSB
from logferry.formats.ssb.messages import Message
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.swarm import Swarm, View
from logferry.replica import Outcome, Verdict, chains, ingest
from logferry.replica.conveyor import Chunk, Conveyor
from logferry.replica.pinned import BLOCKED
from logferry.store import Store
from logferry.store.feeds import feed_name

MAX_UNSTORED_BYTES = 4 << 20  # beyond it, the socket is not read
MAX_ALL_UNSTORED_BYTES = 16 << 20  # shared out evenly
_CHUNK_TEXT_BYTES = 128 << 10  # some 256 messages


class _Claim(NamedTuple):
    feed: bytes
    seq: int
    value: Any
    text_bytes: int


class _Chunk(Chunk):
    def __init__(self, swarm: Swarm, then: Callable[["_Chunk", list[Outcome], View], None]) -> None:
        self._swarm, self._then = swarm, then
        self.claims: list[_Claim] = []
        self.messages: list[Message] = []  # those that are well formed
        self.malformed: list[tuple[int, bytes, Outcome]] = []

    def check(self) -> chains.Checked:
        for feed, seq, value, text_bytes in self.claims:
            try:
                messages.check_text_size(text_bytes)
                self.messages.append(messages.from_value(value))
            except Invalid as error:
                self.malformed.append((seq, feed, Outcome(Verdict.INVALID, str(error))))
        self.claims = []
        return chains.check(chains.Arrivals(SSB, self.messages), self._swarm.budget.verify)

    def commit(self, checked: chains.Checked, store: Store, now: float) -> tuple[list[Outcome], View]:
        swarm = self._swarm
        return ingest(store, swarm.own, checked, now, swarm.budget.quotas), swarm.reader()(store)

    def committed(self, result: tuple[list[Outcome], View]) -> None:
        self._then(self, *result)


class Intake(Conveyor[_Chunk]):
    def __init__(self, link: Context, swarm: Swarm, on_spoiled: Callable[[bytes], None]) -> None:
        super().__init__(link.jobs, _CHUNK_TEXT_BYTES)
        self.spoiled: set[bytes] = set()  # feeds of which this peer sent a message that could not be stored
        self.taken = 0
        self._link, self._swarm, self._on_spoiled = link, swarm, on_spoiled

    @property
    def has_room(self) -> bool:
        share = MAX_ALL_UNSTORED_BYTES // max(1, self._swarm.budget.links)
        return self.uncommitted < min(MAX_UNSTORED_BYTES, share)

    def take(self, feed: bytes, seq: int, value: Any, text_bytes: int) -> None:
        if feed not in self.spoiled:
            self.taken += 1
            self.chunk(None, self._begin).claims.append(_Claim(feed, seq, value, text_bytes))
            self.charge(text_bytes)

    def _begin(self, _: None) -> _Chunk:
        return _Chunk(self._swarm, self._committed)

    def _committed(self, chunk: _Chunk, outcomes: list[Outcome], view: View) -> None:
        self._swarm.apply(view, self._link.now)
        refused = chunk.malformed
        for message, outcome in zip(chunk.messages, outcomes, strict=True):
            if outcome.verdict is Verdict.STORED:
                self._link.report.received += 1
            elif outcome.verdict is not Verdict.DUPLICATE:
                refused.append((message.seq, message.author, outcome))
        # A gap is only ever the result of an earlier refusal, if there is one.
        for seq, feed, outcome in sorted(refused, key=lambda each: (each[2].verdict is Verdict.GAP, each[0])):
            if feed not in self.spoiled:
                self._spoil(feed, seq, outcome)

    def _spoil(self, feed: bytes, seq: int, outcome: Outcome) -> None:
        self.spoiled.add(feed)
        self._link.report.is_over_quota |= outcome.is_over_quota
        if outcome.verdict is Verdict.FORK:
            self._link.report.forks[feed_name(feed)] = fork = self._swarm.log(feed).fork or seq
            self._link.warnings.append(f"{ids.feed_id(feed)} has forked, at message {fork} or earlier")
        else:
            tell = self._link.warnings.append if outcome == BLOCKED else self._link.problem
            tell(f"message {seq} of {ids.feed_id(feed)} was refused, as {outcome.reason}")
        self._on_spoiled(feed)
