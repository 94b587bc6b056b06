"""What a node says that it has received of a log, on a link or in a receipt, and what that is worth to another."""

from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.peers import Holding, Spans
from logferry.store.presence import WHOLE, Presence

MAX_MISSED = 32

_CAME = (*WHOLE, Presence.FORGOTTEN, Presence.DROPPED)


class Acknowledgement(NamedTuple):
    hash: bytes  # the start of the hash of entry `height`
    height: int
    complete: int
    missed: Spans  # up to `height`, the payloads outside these have come whole, though they may be gone again


class Vouched(NamedTuple):
    """The payloads of our own branch of a log that a peer has had whole."""

    first: int = 1
    last: int = 0
    missed: Spans = ()

    def covers(self, seq: int) -> bool:
        return self.first <= seq <= self.last and not ranges.holds(self.missed, seq)

    @property
    def spans(self) -> Ranges:
        return ranges.without([(self.first, self.last)] if self.last else [], ranges.union(self.missed))


def missed_spans(store: Store, log: StoredLog, longest: int = MAX_SEQ) -> Spans:
    """The last span that the limit allows, or one past `longest`, takes in all the rest.

    Provisional entries count as missed.
    """
    height = log.served(log.height)
    checked = log.checked(height)
    spans: list[tuple[int, int]] = []
    first: int | None = log.received + 1
    while first is not None and first <= checked:
        has_room = len(spans) + 1 + (checked < height) < MAX_MISSED
        came = (
            store.retention.first(log.id, first, min(checked, first + longest), *_CAME) if has_room else None
        )
        spans.append((first, checked if came is None else came - 1))
        if came is None:
            break
        later = (
            store.entries.first_absent(log.id, came, checked),
            store.retention.first_unseen(log.id, came, checked),
        )
        first = min(filter(None, later), default=None)
    return (*spans, (checked + 1, height)) if checked < height else tuple(spans)


def are_sound(spans: Spans, height: int) -> bool:
    ends = [0, *(end for span in spans for end in span), height]
    is_typed = len(spans) <= MAX_MISSED and all(type(end) is int for end in ends)
    return is_typed and ends == sorted(ends) and all(first > 0 for first, _ in spans)


def holding_of(store: Store, log: StoredLog, said: Acknowledgement) -> Holding:
    """What to record of a peer's word."""
    holding = Holding(log.id, said.height, said.complete, 0, said.hash, said.missed)
    if (ours := _hash_at(store, log, said.height)) and not ours.startswith(said.hash):
        return Holding(log.id, 0, 0)
    return holding._replace(delivered=delivered(store, log, holding))


def vouched(store: Store, log: StoredLog, holding: Holding | None) -> Vouched:
    """A word counts only for the entries to which backlinks lead, here and now, from the head that it names."""
    if not (holding and (ours := _hash_at(store, log, holding.height)) and ours.startswith(holding.hash)):
        return Vouched()
    first = 1 if holding.height <= log.height else store.entries.run_start(log.id, holding.height)
    return Vouched(first, holding.height, holding.missed)


def delivered(store: Store, log: StoredLog, holding: Holding | None) -> int:
    """How far the peer has had every payload that is held here. One that is gone holds up no others."""
    had = vouched(store, log, holding)
    lacked = (store.retention.first(log.id, first, last, *WHOLE) for first, last in had.missed)
    return next((seq - 1 for seq in lacked if seq), had.last)


def _hash_at(store: Store, log: StoredLog, seq: int) -> bytes | None:
    if seq == log.served(log.height):
        return log.head
    entry = store.entries.get(log.id, seq)
    return entry.hash if entry else None
