"""Erasing payloads for good: what may be erased, on whose word, and doing so in a home. Entries always stay."""

import logging
from enum import StrEnum

from logferry.errors import UsageError
from logferry.formats import ranges, statements
from logferry.formats.scopes import Scope
from logferry.replica.heights import settle
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.presence import WHOLE

logger = logging.getLogger("logferry")


class Reach(StrEnum):
    """Whose copies in a lake a hub's tombstone erases."""

    OWN = "own"
    EVERYONE = "everyone"


def is_erasable(topic: str) -> bool:
    """Audits rest on statements, and to erase one could lift a block."""
    return topic != statements.TOPIC


def reach_of(*, is_blocked: bool, is_trusted: bool = False, in_force: Reach | None = None) -> Reach | None:
    """Of a tombstone, by its hub's standing and the reach that it has already. None if it erases nothing.

    Nothing dates a tombstone, so a blocked hub's may be the thief's, and gains no reach.
    """
    if is_blocked:
        return in_force
    return Reach.EVERYONE if is_trusted else in_force or Reach.OWN


def count_forgettable(store: Store, scope: Scope, first: int, last: int) -> int:
    """Dropped and absent payloads count: a tombstone reaches the copies in a lake, and keeps them out."""
    if scope.topic and not is_erasable(scope.topic):
        raise UsageError("checkpoints and blocks cannot be forgotten: audits rest on them")
    return sum(
        store.entries.count_payloads(branch.id, first, last)
        + store.retention.count_dropped(branch.id, first, last)
        + store.entries.count_absent(branch.id, first, last)
        + store.batches.extra(branch.id, first, last, unless_forgotten=True)
        + _count_pruned(store, branch, first, last)
        for log in store.logs.within(scope)
        for branch in store.logs.branches(log)
    )


def _count_pruned(store: Store, log: StoredLog, first: int, last: int) -> int:
    if first > (last := min(last, log.pruned)):
        return 0
    forgotten = ranges.union((span[0], span[-1]) for span in store.logs.tombstones(log, first))
    spans = ranges.without([(first, last)], forgotten)
    return ranges.size(spans) - sum(store.entries.count(log.id, *span) for span in spans)


def forget(store: Store, scope: Scope, first: int, last: int) -> int:
    """Inside the caller's transaction. The tombstone covers every branch, as far as the longest reaches now."""
    count = count_forgettable(store, scope, first, last)
    for log in store.logs.within(scope):
        branches = store.logs.branches(log)
        for branch in branches:
            store.damage.erase_payloads(branch.id, first, last)
            if store.damage.any_in(branch.id):
                store.files.remove(branch.id, first, last)  # one may be kept for an entry above the top
        if first <= (through := min(last, max(branch.top for branch in branches))):
            store.logs.add_tombstone(log, first, through, store.reserve_arrivals())
            for branch in branches:
                store.entries.drop_payloads(branch.id, first, through)
                branch.unseen = store.retention.first_unseen(branch.id, 1, branch.top)
                settle(store, branch)
    _warn_of_repeats(store, scope, first, last)
    return count


def _warn_of_repeats(store: Store, scope: Scope, first: int, last: int) -> None:
    """Whole entries are erased, and one that repeats some of these lines may hold others, which must stay."""
    repeats = {
        (other.log, other.seq)
        for log in store.logs.within(scope)
        for branch in store.logs.branches(log)
        for seq in store.batches.with_origins(branch.id, first, last)
        for other in store.batches.earlier_overlaps(branch.id, seq, MAX_SEQ)
    }
    for log, seq in sorted(repeats):
        if store.entries.presence(log, seq) in WHOLE:
            text = "entry %d of %s holds some of the same lines of a file; forget it too, to erase those"
            logger.warning(text, seq, store.logs.name_of(log))
