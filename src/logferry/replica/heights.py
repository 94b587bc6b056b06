"""Keeping a native log's summary in step with its entries."""

from logferry.store import Store
from logferry.store.logs import StoredLog

NO_HASH = bytes(64)  # stands for a head that was pruned, after a fork has turned up below it


def runs_of(
    store: Store, log: int, held: int, top: int, pruned: int, known: int = 0, known_tail: int = 0
) -> tuple[int, int]:
    """Where the first unbroken run ends, and the last begins. Each is `known` to hold that entry."""
    entries, start = store.entries, max(1, pruned, known)
    if held == top:
        return top, min(1, top)
    # Only damage takes that entry away.
    height = entries.run_end(log, start) if entries.first_held(log, start) == start else start - 1
    return height, min(1, top) if height == top else entries.run_start(
        log, known_tail if known_tail > height else top
    )


def settle(store: Store, log: StoredLog) -> None:
    """Work out a log's heights after a change, and mark it for peers to hear of."""
    entries = store.entries
    log.height, log.tail_start = runs_of(
        store, log.id, log.held, log.top, log.pruned, log.height, log.tail_start
    )
    absent = entries.first_absent(log.id, last=log.height)
    log.complete = log.height if absent is None else absent - 1
    head = entries.get(log.id, log.served(log.height))
    log.head = head.hash if head else NO_HASH if log.served(log.height) else b""
    log.changed = store.reserve_arrivals()
    store.logs.save(log)
