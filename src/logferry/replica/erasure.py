"""Erasing payloads for good: what may be erased, on whose word, and doing so in a home. Entries always stay."""

import logging
from enum import StrEnum

from logferry.errors import UsageError
from logferry.formats import ranges, statements
from logferry.formats.scopes import Scope
from logferry.replica.heights import settle
from logferry.replica.items import repeats_of
from logferry.store import Store
from logferry.store.logs import StoredLog
from logferry.store.presence import Presence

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
        store.entries.count_payloads(branch.id, start, end)
        + store.retention.count_dropped(branch.id, start, end)
        + store.entries.count_absent(branch.id, start, end)
        + store.batches.extra(branch.id, start, end, unless_forgotten=True)
        + _count_pruned(store, branch, start, end)
        for log, start, end in _spans(store, scope, first, last)
        for branch in store.logs.branches(log)
    )


def _spans(store: Store, scope: Scope, first: int, last: int) -> list[tuple[StoredLog, int, int]]:
    """These entries, and those that hold any of their records a second time. Only whole entries can be erased."""
    logs = list(store.logs.within(scope))
    trunks = {branch.id: log.id for log in logs for branch in store.logs.branches(log)}
    spans = {log.id: [(first, last)] for log in logs}
    for branch in trunks:
        for other, seq in repeats_of(store, branch, first, last):
            if store.entries.presence(other, seq) != Presence.FORGOTTEN:
                spans[trunks[other]].append((seq, seq))
    return [(log, *span) for log in logs for span in ranges.union(spans[log.id])]


def _count_pruned(store: Store, log: StoredLog, first: int, last: int) -> int:
    if first > (last := min(last, log.pruned)):
        return 0
    forgotten = ranges.union((span[0], span[-1]) for span in store.logs.tombstones(log, first))
    spans = ranges.without([(first, last)], forgotten)
    return ranges.size(spans) - sum(store.entries.count(log.id, *span) for span in spans)


def forget(store: Store, scope: Scope, first: int, last: int) -> int:
    """Inside the caller's transaction. The tombstone covers every branch, as far as the longest reaches now."""
    count = count_forgettable(store, scope, first, last)
    for log, start, end in _spans(store, scope, first, last):
        if start < first or end > last:
            text = "entries %d to %d of %s are erased whole, as some records of those named are there too"
            logger.warning(text, start, end, log.name)
        branches = store.logs.branches(log)
        for branch in branches:
            store.damage.erase_payloads(branch.id, start, end)
            if store.damage.any_in(branch.id):
                store.files.remove(branch.id, start, end)  # one may be kept for an entry above the top
        if start <= (through := min(end, max(branch.top for branch in branches))):
            store.logs.add_tombstone(log, start, through, store.reserve_arrivals())
            for branch in branches:
                store.entries.drop_payloads(branch.id, start, through)
                branch.unseen = store.retention.first_unseen(branch.id, 1, branch.top)
                settle(store, branch)
    return count
