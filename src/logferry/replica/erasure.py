"""Dropping payloads for good. Their entries stay, so the log still verifies."""

from logferry.errors import UsageError
from logferry.formats import statements
from logferry.formats.scopes import Scope
from logferry.replica.heights import settle
from logferry.store import Store


def count_forgettable(store: Store, scope: Scope, first: int, last: int) -> int:
    """Dropped and absent payloads count: a tombstone reaches the copies in a lake, and keeps them out."""
    if scope.topic == statements.TOPIC:
        raise UsageError("checkpoints and blocks cannot be forgotten: audits rest on them")
    return sum(
        store.entries.count_payloads(log.id, first, last)
        + store.retention.count_dropped(log.id, first, last)
        + store.entries.count_absent(log.id, first, last)
        for log in store.logs.within(scope)
    )


def forget(store: Store, scope: Scope, first: int, last: int) -> int:
    """Inside the caller's transaction. The tombstone reaches no further than each log's present top."""
    count = count_forgettable(store, scope, first, last)
    for log in store.logs.within(scope):
        store.damage.erase_payloads(log.id, first, last)
        if store.damage.any_in(log.id):
            store.files.remove(log.id, first, last)  # one may be kept for an entry above the top
        if first <= (through := min(last, log.top)):
            store.entries.drop_payloads(log.id, first, through)
            store.logs.add_tombstone(log, first, through, store.reserve_arrivals())
            log.unseen = store.retention.first_unseen(log.id, 1, log.top)
            settle(store, log)
    return count
