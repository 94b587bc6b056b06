"""Messages on their way from one peer to the disk: checked on any thread, and committed in order."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from logferry.formats.keys import Verify
from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.messages import Message
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.swarm import Swarm, View
from logferry.replica import Outcome, Verdict, ingest, ssb
from logferry.replica.pinned import BLOCKED
from logferry.store import Store
from logferry.store.feeds import feed_name

MAX_UNSTORED_BYTES = 4 << 20  # beyond it, the socket is not read
MAX_ALL_UNSTORED_BYTES = 16 << 20  # shared out evenly
_BATCH = 256


class _Claim(NamedTuple):
    feed: bytes
    seq: int
    value: Any
    text_bytes: int


@dataclass
class _Slot:
    text_bytes: int
    checked: ssb.Checked | None = None
    malformed: Sequence[tuple[_Claim, str]] = ()


class Intake:
    def __init__(self, link: Context, swarm: Swarm, on_spoiled: Callable[[bytes], None]) -> None:
        self.spoiled: set[bytes] = set()  # feeds of which this peer sent a message that could not be stored
        self.taken = 0
        self._link = link
        self._swarm = swarm
        self._on_spoiled = on_spoiled
        self._unchecked: list[_Claim] = []
        self._slots: deque[_Slot] = deque()
        self._is_committing = False
        self._unstored_bytes = 0

    @property
    def is_idle(self) -> bool:
        return not self._unstored_bytes

    @property
    def has_room(self) -> bool:
        return self._unstored_bytes < min(
            MAX_UNSTORED_BYTES, MAX_ALL_UNSTORED_BYTES // max(1, self._swarm.budget.links)
        )

    def take(self, feed: bytes, seq: int, value: Any, text_bytes: int) -> None:
        if feed in self.spoiled:
            return
        self.taken += 1
        self._unstored_bytes += text_bytes
        self._unchecked.append(_Claim(feed, seq, value, text_bytes))
        if len(self._unchecked) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        if self._unchecked:
            claims, self._unchecked = self._unchecked, []
            self._slots.append(slot := _Slot(sum(claim.text_bytes for claim in claims)))
            work = partial(_check, claims, self._swarm.budget.verify)
            self._link.jobs.compute(work, partial(self._checked, slot))

    def _checked(self, slot: _Slot, result: tuple[ssb.Checked, list[tuple[_Claim, str]]]) -> None:
        slot.checked, slot.malformed = result
        self._commit()

    def _commit(self) -> None:
        """One at a time, with all that is ready: the slower the disk, the larger the groups."""
        ready: list[Message] = []
        forged: set[int] = set()
        slots = []
        while not self._is_committing and self._slots and (checked := self._slots[0].checked):
            slots.append(self._slots.popleft())
            forged.update(len(ready) + index for index in checked.forged)
            ready += checked.batch.messages
        if not slots:
            return
        self._is_committing, read_view, own = True, self._swarm.reader(), self._swarm.own
        quotas = self._swarm.budget.quotas

        def work(store: Store, now: float) -> tuple[list[Outcome], View]:
            return ingest(
                store, own, ssb.Checked(ssb.Batch(ready), frozenset(forged)), now, quotas
            ), read_view(store)

        self._link.jobs.commit(work, lambda result: self._committed(slots, ready, *result))

    def _committed(
        self, slots: list[_Slot], batch: list[Message], outcomes: list[Outcome], view: View
    ) -> None:
        self._is_committing = False
        self._swarm.apply(view, self._link.now)
        self._unstored_bytes -= sum(slot.text_bytes for slot in slots)
        refused = [
            (claim.seq, claim.feed, Outcome(Verdict.INVALID, why))
            for slot in slots
            for claim, why in slot.malformed
        ]
        for message, outcome in zip(batch, outcomes, strict=True):
            if outcome.verdict is Verdict.STORED:
                self._link.report.received += 1
            elif outcome.verdict is not Verdict.DUPLICATE:
                refused.append((message.seq, message.author, outcome))
        # A gap is only ever the result of an earlier refusal, if there is one.
        for seq, feed, outcome in sorted(refused, key=lambda each: (each[2].verdict is Verdict.GAP, each[0])):
            if feed not in self.spoiled:
                self._spoil(feed, seq, outcome)
        self._commit()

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


def _check(claims: list[_Claim], verify: Verify) -> tuple[ssb.Checked, list[tuple[_Claim, str]]]:
    sound: list[Message] = []
    malformed: list[tuple[_Claim, str]] = []
    for claim in claims:
        try:
            messages.check_text_size(claim.text_bytes)
            sound.append(messages.from_value(claim.value))
        except Invalid as error:
            malformed.append((claim, str(error)))
    return ssb.check(ssb.Batch(sound), verify), malformed
