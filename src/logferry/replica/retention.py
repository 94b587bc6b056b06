"""Dropping payloads that are safe elsewhere. Unlike forgetting, it leaves no tombstone and erases nothing else."""

import heapq
from itertools import islice, takewhile

from logferry.replica import handovers
from logferry.store import Store

_MAX_AT_ONCE = 20_000  # so that other writers get their turn


def carried_topics(store: Store, owner: bytes, hub: bytes) -> set[str]:
    """Those in which `hub` could release other authors' payloads."""
    return {span.topic for span in store.retention.droppable_logs(but_by=hub) if span.author != owner}


def drop_oldest(store: Store, owner: bytes, size: int, hub: bytes | None, exported: int | None) -> int:
    """Inside the caller's transaction: drop about `size` bytes, and return how many payloads that was.

    Each must have been acknowledged by `hub`, and have arrived by `exported`; None waives that condition.
    """
    # An author's word does not release its own log: it may have dropped those payloads on ours.
    spans = store.retention.droppable_logs(but_by=hub or b"")
    if hub is not None and exported is None:
        handed_over = handovers.acknowledged(store, owner, hub) - store.handovers.owed().keys()
        spans = [span for span in spans if span.author == owner or span.topic in handed_over]
    if hub is not None:
        holdings = store.peers.holdings(hub) or {}
        spans = [s._replace(last=min(s.last, holdings[s.log].released)) for s in spans if s.log in holdings]
    queues = (
        takewhile(lambda held: exported is None or held.arrival <= exported, store.retention.held(*span[:3]))
        for span in spans
    )
    chosen: dict[int, tuple[int, int]] = {}
    count = 0
    for held in islice(heapq.merge(*queues), _MAX_AT_ONCE):
        chosen[held.log] = (chosen[held.log][0] if held.log in chosen else held.seq, held.seq)
        count, size = count + 1, size - held.size
        if size <= 0:
            break
    for log, (first, last) in chosen.items():
        store.retention.drop(log, first, last)
    return count
