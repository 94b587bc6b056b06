"""Keeping a native log's summary in step with its entries."""

from logferry.store import Store
from logferry.store.logs import StoredLog


def settle(store: Store, log: StoredLog) -> None:
    """Work out a log's heights after a change, and mark it for peers to hear of."""
    entries = store.entries
    if log.held == log.top:
        log.height, log.tail_start = log.top, min(1, log.top)
    else:
        if log.height or entries.first_held(log.id, 1) == 1:  # only damage takes a first entry away
            log.height = entries.run_end(log.id, max(1, log.height))
        log.tail_start = entries.run_start(log.id, log.tail_start)
    absent = entries.first_absent(log.id, last=log.height)
    log.complete = log.height if absent is None else absent - 1
    head = entries.get(log.id, log.served(log.height))
    log.head = head.hash if head else b""
    log.changed = store.reserve_arrivals()
    store.logs.save(log)
