"""Messages on their way from one peer to the disk: checked on any thread, and committed in order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.messages import Message
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.swarm import Swarm, View
from logferry.replica import Outcome, Verdict, ingest, ssb
from logferry.replica.blocking import BLOCKED
from logferry.store import Store
from logferry.store.feeds import feed_name

MAX_UNSTORED_BYTES = 4 << 20  # beyond it, the socket is not read
_BATCH = 256


@dataclass
class _Slot:
    checked: ssb.Checked | None = None


class Intake:
    def __init__(self, link: Context, swarm: Swarm, on_spoiled: Callable[[bytes], None]) -> None:
        self.spoiled: set[bytes] = set()  # feeds of which this peer sent a message that could not be stored
        self.taken = 0
        self._link = link
        self._swarm = swarm
        self._on_spoiled = on_spoiled
        self._unchecked: list[Message] = []
        self._slots: deque[_Slot] = deque()
        self._is_committing = False
        self._unstored_bytes = 0

    @property
    def is_idle(self) -> bool:
        return not self._unstored_bytes

    @property
    def has_room(self) -> bool:
        return self._unstored_bytes < MAX_UNSTORED_BYTES

    def take(self, feed: bytes, seq: int, value: Any, text_bytes: int) -> None:
        if feed in self.spoiled:
            return
        try:
            messages.check_text_size(text_bytes)
            message = messages.from_value(value)
        except Invalid as error:
            self._spoil(feed, seq, Outcome(Verdict.INVALID, str(error)))
            return
        self.taken += 1
        self._unstored_bytes += len(message.signed)
        self._unchecked.append(message)
        if len(self._unchecked) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        if self._unchecked:
            self._slots.append(slot := _Slot())
            batch, self._unchecked = ssb.Batch(self._unchecked), []
            self._link.jobs.compute(partial(ssb.check, batch), partial(self._checked, slot))

    def _checked(self, slot: _Slot, checked: ssb.Checked) -> None:
        slot.checked = checked
        self._commit()

    def _commit(self) -> None:
        """One at a time, with all that is ready: the slower the disk, the larger the groups."""
        ready: list[Message] = []
        forged: set[int] = set()
        while not self._is_committing and self._slots and (checked := self._slots[0].checked):
            self._slots.popleft()
            forged.update(len(ready) + index for index in checked.forged)
            ready += checked.batch.messages
        if not ready:
            return
        self._is_committing, read_view, own = True, self._swarm.reader(), self._swarm.own

        def work(store: Store, now: float) -> tuple[list[Outcome], View]:
            return ingest(store, own, ssb.Checked(ssb.Batch(ready), frozenset(forged)), now), read_view(store)

        self._link.jobs.commit(work, lambda result: self._committed(ready, *result))

    def _committed(self, batch: list[Message], outcomes: list[Outcome], view: View) -> None:
        self._is_committing = False
        self._swarm.apply(view, self._link.now)
        for message, outcome in zip(batch, outcomes, strict=True):
            self._unstored_bytes -= len(message.signed)
            if outcome.verdict is Verdict.STORED:
                self._link.report.received += 1
            elif outcome.verdict is not Verdict.DUPLICATE and message.author not in self.spoiled:
                self._spoil(message.author, message.seq, outcome)
        self._commit()

    def _spoil(self, feed: bytes, seq: int, outcome: Outcome) -> None:
        self.spoiled.add(feed)
        if outcome.verdict is Verdict.FORK:
            self._link.report.forks[feed_name(feed)] = fork = self._swarm.log(feed).fork or seq
            self._link.warnings.append(f"{ids.feed_id(feed)} has forked, at message {fork} or earlier")
        else:
            tell = self._link.warnings.append if outcome == BLOCKED else self._link.problem
            tell(f"message {seq} of {ids.feed_id(feed)} was refused, as {outcome.reason}")
        self._on_spoiled(feed)
