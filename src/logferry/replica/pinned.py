"""Applying this node's own blocks to what arrives: only the history that it held then may still come."""

from collections.abc import Iterable

from logferry.replica.arrivals import Checked, Outcome, Verdict
from logferry.replica.blocks import Lineage
from logferry.store import Store

BLOCKED = Outcome(Verdict.REFUSED, "this node blocks its author")


def blocked_among(store: Store, owner: bytes, authors: Iterable[bytes]) -> set[bytes]:
    return {author for author in set(authors) if store.access.is_blocked(owner, author)}


def pinned_history(store: Store, checked: Checked) -> list[int]:
    """The indexes of the arrivals that are held already, or to which links lead from an entry that is."""
    log = store.logs.get(checked.batch.name.key)
    if log is None:
        return []
    lineage, indexes = Lineage(None), []
    for index, (entry, _) in reversed(list(enumerate(checked.batch.arrivals))):
        if following := store.entries.get(log.id, entry.seq + 1):
            lineage.admits(following, was_admitted=True)
        if lineage.admits(entry, was_admitted=store.entries.get(log.id, entry.seq) == entry):
            indexes.append(index)
    return indexes[::-1]
