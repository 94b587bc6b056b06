"""What a home holds of one author, in the terms in which `replica/accounts.py` judges it."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from logferry.formats import ranges, statements
from logferry.formats.native import NATIVE
from logferry.formats.registry import format_named
from logferry.formats.statements import Checkpoint, Head, Loss
from logferry.formats.topics import MAX_GENERATION, is_topic, log_id
from logferry.formats.varu64 import Malformed
from logferry.replica.accounts import FOREVER, NOTHING, Account, Holding, Objection, Place, Position
from logferry.store import Store, overview
from logferry.store.overview import LogGlance

MAX_STATEMENTS = 64  # from each log's end, that are searched for checkpoints
MAX_UNHELD = 1000  # of the logs that one checkpoint names, and of which nothing is here


class _Heard(NamedTuple):
    generation: int
    seq: int
    received_us: int
    said: Checkpoint


class Books:
    """They hold while the author's `logs` stay the same, whatever the time."""

    def __init__(self, store: Store, logs: list[LogGlance], before: "Books | None" = None) -> None:
        self.logs = logs
        self._author = logs[0].author.hex() if logs else ""
        self._branches: dict[Place, list[LogGlance]] = {}
        for log in logs:
            self._branches.setdefault(self._place(log), []).append(log)
        self._said = [
            log for log in logs if log.id and (log.format, log.topic) == (NATIVE.name, statements.TOPIC)
        ]
        self._losses: list[Loss] | None = before._losses if before and before._said == self._said else None
        self._held = {place: _holding(store, branches) for place, branches in self._branches.items()}
        self._hashes: set[tuple[Position, str]] = set()
        self._heard: list[_Heard] = []
        self._has_excused = False
        account = self._read_checkpoints(store)
        self.checkpoint = self._heard[0].said if self._heard else None  # the last that it signed
        self.vouched_us = account.vouched_us(self._hashes)
        # The latest time for which it has meant to vouch.
        self.claimed_us = max(each[0] if each else -FOREVER for each in (account.latest, account.ahead))

    def branches(self) -> Iterator[list[LogGlance]]:
        return iter(self._branches.values())

    def holding(self, log: LogGlance | Head) -> Holding:
        return self._held.get(self._place(log), NOTHING)

    def objection(self, due_us: int) -> Objection | None:
        account = Account(self._author, due_us, len(self._heard))
        for heard in self._heard:
            account.hear(*heard, self._held)
        return account.verdict(self._held, self._hashes)

    def _place(self, log: LogGlance | Head) -> Place:
        return self._author, log.format, log.log_id

    def _read_checkpoints(self, store: Store) -> Account:
        """From the newest back, until those that came earlier could vouch for no more."""
        account, vouched_us = Account(self._author, -FOREVER, MAX_STATEMENTS), -FOREVER
        for log in sorted(self._said, key=lambda log: -log.generation):
            for seq, received_us, payload in _newest_statements(store, log):
                if received_us < vouched_us:
                    break
                if isinstance(said := statements.decode(payload), Checkpoint):
                    heard = _Heard(log.generation, seq, received_us, self._trimmed(said))
                    self._look_up(store, heard.said.heads)
                    self._heard.append(heard)
                    account.hear(*heard, self._held)
                    vouched_us = account.vouched_us(self._hashes)
        return account

    def _trimmed(self, said: Checkpoint) -> Checkpoint:
        """The verdict stays the same, since one log that is not here is enough to fail it."""
        held = [head for head in said.heads if self._place(head) in self._held]
        unheld = (head for head in said.heads if self._place(head) not in self._held)
        return said._replace(heads=(*held, *islice(unheld, MAX_UNHELD)))

    def _look_up(self, store: Store, heads: tuple[Head, ...]) -> None:
        for head in heads:
            place, format = self._place(head), format_named(head.format)
            if self.holding(head).lacks(head.seq):
                self._excuse_losses(store)
            for log in self._branches.get(place, ()):
                try:
                    encoded = store.entries.encoded(log.id, head.seq)
                    # A pruned entry cannot be compared any more. It was delivered, and did not fork.
                    found = (
                        format.hash_of(encoded) if encoded else head.hash if head.seq < log.pruned else b""
                    )
                except Malformed:  # damage, which `check` names
                    continue
                if found:
                    self._hashes.add(((*place, head.seq), format.show_hash(found)))

    def _excuse_losses(self, store: Store) -> None:
        """Only once something is lacking, since it means reading all of the author's statements."""
        if self._has_excused:
            return
        self._has_excused = True
        if self._losses is None:
            stated = (
                statements.decode(each) for log in self._said for each in overview.stated_losses(store, log)
            )
            self._losses = [loss for loss in stated if isinstance(loss, Loss)]
        for loss in self._losses:
            if is_topic(loss.topic) and 0 <= loss.generation <= MAX_GENERATION:
                place = self._author, NATIVE.name, log_id(loss.topic, loss.generation)
                if place in self._held:
                    self._held[place] = self._held[place].excusing(loss.entries, loss.payloads)


def _holding(store: Store, branches: list[LogGlance]) -> Holding:
    entries, unfilled = [], []
    for log in branches:
        entries += overview.entry_spans(store, log)
        unfilled += overview.unfilled_spans(store, log)
    entries = ranges.union(entries)
    return Holding(entries, ranges.without(entries, ranges.union(unfilled)))


def _newest_statements(store: Store, log: LogGlance) -> Iterator[tuple[int, int, bytes]]:
    room = statements.MAX_STATEMENT_BYTES
    for seq in range(log.top, max(0, log.top - MAX_STATEMENTS), -1):
        for stored in store.entries.page(log.id, seq, seq):
            if (payload := stored.payload) is not None and stored.size <= room:
                room -= stored.size
                yield seq, stored.received_us, payload if isinstance(payload, bytes) else payload.read_bytes()
