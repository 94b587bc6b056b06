"""What a node says that it has received of a log, on a link or in a receipt, and what that is worth to another."""

from collections.abc import Iterable
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.peers import Holding, Spans
from logferry.store.presence import CAME, WHOLE

MAX_MISSED = 32

Span = tuple[int, int]


class Acknowledgement(NamedTuple):
    hash: bytes  # the start of the hash of entry `height`
    height: int
    complete: int
    missed: Spans  # up to `height`, the payloads outside these have come whole, though they may be gone again
    pruned: int = 0


class Vouched(NamedTuple):
    """The payloads of our own branch of a log that a peer has had whole."""

    first: int = 1
    last: int = 0
    missed: Spans = ()
    earlier: int = 0  # and up to here, by an older word on what it has since pruned

    @property
    def spans(self) -> Ranges:
        said = (span for span in [(1, self.earlier), (self.first, self.last)] if span[1])
        return ranges.without(ranges.union(said), ranges.union(self.missed))


def missed_spans(store: Store, log: StoredLog, longest: int = MAX_SEQ) -> Spans:
    """The last span that the limit allows, or one past `longest`, takes in all the rest.

    Provisional entries count as missed.
    """
    height = log.served(log.height)
    checked = log.checked(height)
    spans = ranges.common(store.retention.skipped(log.id), [(1, checked)]) if log.pruned and checked else []
    first = _next_missed(store, log, log.pruned + 1, checked) if log.received < checked else None
    while first is not None and first <= checked:
        has_room = len(spans) + 1 + (checked < height) < MAX_MISSED
        came = (
            store.retention.first(log.id, first, min(checked, first + longest), *CAME) if has_room else None
        )
        spans.append((first, checked if came is None else came - 1))
        if came is None:
            break
        first = _next_missed(store, log, came, checked)
    return (*spans, (checked + 1, height)) if checked < height else tuple(spans)


def _next_missed(store: Store, log: StoredLog, first: int, last: int) -> int | None:
    found = store.entries.first_absent(log.id, first, last), store.retention.first_unseen(log.id, first, last)
    return min(filter(None, found), default=None)


def are_sound(spans: Spans, height: int) -> bool:
    ends = [0, *(end for span in spans for end in span), height]
    is_typed = len(spans) <= MAX_MISSED and all(type(end) is int for end in ends)
    return is_typed and ends == sorted(ends) and all(first > 0 for first, _ in spans)


def holding_of(store: Store, log: StoredLog, said: Acknowledgement, peer: bytes) -> Holding:
    """What to record of a peer's word."""
    earlier = min(said.pruned, store.peers.witnessed(peer, log.id)) if said.pruned else 0
    holding = Holding(log.id, said.height, said.complete, 0, said.hash, earlier, said.missed)
    if any(said.hash) and (ours := hash_at(store, log, said.height)) and not ours.startswith(said.hash):
        holding = holding._replace(height=0, complete=0, hash=b"")
    return holding._replace(delivered=delivered(store, log, holding))


def witness(store: Store, peer: bytes, log: StoredLog, holding: Holding) -> Holding:
    """Remember how far the peer's log has been ours, for when it has pruned that part and cannot compare it."""
    if log.name.author != peer and (had := vouched(store, log, holding)).first == 1 and had.last:
        store.peers.set_witnessed(peer, log.id, had.last)
    return holding


def note_setback(store: Store, peer: bytes, log: StoredLog, height: int) -> str | None:
    """Once, if the peer no longer has entries that it had, and that are pruned here. Nothing else would show it."""
    if height >= (last := min(store.peers.witnessed(peer, log.id), log.pruned)):
        return None
    store.peers.set_witnessed(peer, log.id, height)
    return (
        f"the peer has lost entries {height + 1:,} to {last:,} of {log.name}, which it had acknowledged, and this "
        "node has dropped them. If it was restored from a backup, `logferry audit` shows whether its lake has them"
    )


def vouched(store: Store, log: StoredLog, holding: Holding | None) -> Vouched:
    """A word counts only for the entries to which backlinks lead, here and now, from the head that it names."""
    if holding is None:
        return Vouched()
    if not ((ours := hash_at(store, log, holding.height)) and ours.startswith(holding.hash)):
        return Vouched(1, 0, holding.missed, holding.earlier)
    first = 1 if holding.height <= log.height else store.entries.run_start(log.id, holding.height)
    return Vouched(first, holding.height, holding.missed, holding.earlier)


def had_by(store: Store, branch: StoredLog, peer: bytes, holding: Holding | None) -> Ranges:
    """The payloads of a branch that a peer has had, by its head and by its answers on strands."""
    said = vouched(store, branch, None if branch.branch else holding).spans
    return ranges.union([*said, *store.branches.of_peer(peer, branch.id).payloads])


def delivered(store: Store, log: StoredLog, holding: Holding | None, stranded: Iterable[Span] = ()) -> int:
    """How far the peer has had every payload that is held here. One that is gone holds up no others.

    `stranded` is what it has acknowledged as strands.
    """
    had = ranges.union([*(said := vouched(store, log, holding)).spans, *stranded])
    reach = max([said.last, *(last for _, last in had)])
    lacked = ranges.without([(log.dropped + 1, reach)], had) if reach > log.dropped else []
    return next((seq - 1 for span in lacked if (seq := store.retention.first(log.id, *span, *WHOLE))), reach)


def hash_at(store: Store, log: StoredLog, seq: int) -> bytes | None:
    """None unless the trunk holds that entry."""
    if seq == log.served(log.height) >= log.pruned:
        return log.head
    entry = store.entries.get(log.id, seq)
    return entry.hash if entry else None
