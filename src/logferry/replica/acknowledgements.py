"""What a node says that it has received of a log, on a link or in a receipt, and what that is worth to another."""

from typing import NamedTuple

from logferry.store import Store
from logferry.store.logs import StoredLog
from logferry.store.peers import Holding
from logferry.store.presence import Presence

MAX_MISSED = 32

Spans = tuple[tuple[int, int], ...]

_CAME = (Presence.INLINE, Presence.FILE, Presence.FORGOTTEN, Presence.DROPPED)
_OWED = (Presence.INLINE, Presence.FILE, Presence.ABSENT)


class Acknowledgement(NamedTuple):
    hash: bytes  # the start of the hash of entry `height`
    height: int
    complete: int
    missed: Spans  # up to `height`, the payloads outside these have come whole, though they may be gone again


def missed_spans(store: Store, log: StoredLog, limit: int = MAX_MISSED) -> Spans:
    """The last span that the limit allows takes in all the rest. Provisional entries count as missed."""
    height = log.served(log.height)
    if (checked := log.checked(height)) < height:
        return (*_missed_through(store, log, checked, limit - 1), (checked + 1, height))
    return _missed_through(store, log, height, limit)


def _missed_through(store: Store, log: StoredLog, height: int, limit: int) -> Spans:
    spans: list[tuple[int, int]] = []
    first: int | None = log.received + 1
    while first is not None and first <= height:
        came = store.retention.first(log.id, first, height, *_CAME) if len(spans) + 1 < limit else None
        spans.append((first, height if came is None else came - 1))
        if came is None:
            break
        later = (
            store.entries.first_absent(log.id, came, height),
            store.retention.first_unseen(log.id, came, height),
        )
        first = min(filter(None, later), default=None)
    return tuple(spans)


def are_sound(spans: Spans, height: int) -> bool:
    ends = [0, *(end for span in spans for end in span), height]
    is_typed = len(spans) <= MAX_MISSED and all(type(end) is int for end in ends)
    return is_typed and ends == sorted(ends) and all(first > 0 for first, _ in spans)


def holding_of(store: Store, log: StoredLog, said: Acknowledgement) -> Holding:
    """Only a head that is seen to be on our own branch delivers anything."""
    if said.height == log.served(log.height):
        ours = log.head
    elif entry := store.entries.get(log.id, said.height):
        ours = entry.hash
    else:
        return Holding(log.id, said.height, said.complete, 0, 0)
    if not ours.startswith(said.hash):
        return Holding(log.id, 0, 0, 0, 0)
    delivered = _before_first(store, log, said, *_OWED, Presence.DROPPED)
    return Holding(log.id, said.height, said.complete, delivered, _before_first(store, log, said, *_OWED))


def _before_first(store: Store, log: StoredLog, said: Acknowledgement, *presences: Presence) -> int:
    """How far the peer has missed no payload that we have in one of these states, or may yet get."""
    for first, last in said.missed:
        if seq := store.retention.first(log.id, first, min(last, log.height), *presences):
            return seq - 1
        if last > log.height:
            return max(first - 1, log.height)
    return said.height
