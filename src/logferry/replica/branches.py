"""Which branch of a native log an entry belongs on. Neighbours on one branch are always linked."""

from collections.abc import Iterator, Sequence

from logferry.formats.bamboo import Entry
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.lipmaa import lipmaa
from logferry.store import Store
from logferry.store.logs import LogState, StoredLog


def fitting(store: Store, trunk: StoredLog, entry: Entry, fits_trunk: bool) -> int | None:
    """Among the branches that it does not contradict, the first that holds an entry which it is linked with."""
    skipped_to = lipmaa(entry.seq)
    near = {
        branch: held
        for branch, held in _near(store, entry).items()
        if (fits_trunk or branch != trunk.id) and not any(find_fork(entry, other) for other in held.values())
    }
    for seq in (entry.seq - 1, entry.seq + 1, skipped_to):
        is_shared = seq == skipped_to != entry.seq - 1 and not trunk.is_disputed(seq)  # by every branch
        for branch, held in near.items():
            if seq in held and not (is_shared and branch == trunk.id):
                return branch
    return None


def proofs_against(store: Store, entry: Entry) -> Iterator[ForkProof]:
    for held in _near(store, entry).values():
        for other in held.values():
            if (proof := find_fork(entry, other)) and other.is_signed():
                yield proof


def standing(store: Store, owner: bytes, log: LogState) -> Sequence[tuple[LogState, int]]:
    """Each branch, with the last entry of it that stands.

    Of a blocked key's rival branches none does. Nor does what follows a fork in the other formats, by their rules.
    """
    if not isinstance(log, StoredLog):
        return [(log, log.served(log.top))]
    is_blocked = bool(log.branches) and store.access.is_blocked(owner, log.name.author)
    return [
        (each, log.served(each.top) if is_blocked and each.branch else each.top)
        for each in store.logs.branches(log)
    ]


def count_disputed(store: Store, owner: bytes, trunk: LogState) -> tuple[int, int]:
    """How many entries lie at or beyond the fork, and on how many branches."""
    counts = [
        store.entries.count(branch.id, trunk.fork, last)
        for branch, last in standing(store, owner, trunk)
        if trunk.fork
    ]
    return sum(counts), sum(map(bool, counts))


def describe_fork(store: Store, owner: bytes, log: LogState) -> str:
    """How many records a fork concerns, why it may have come about, and what to do."""
    if not isinstance(log, StoredLog):
        return f"{log.name} has forked, so its entries from {log.fork} on are withheld"
    count, _ = count_disputed(store, owner, log)
    count += sum(
        store.batches.extra(each.id, log.fork, last) for each, last in standing(store, owner, log) if log.fork
    )
    remedy = (
        "New records go into a new generation. If two devices share this home, give one a key of its own"
        if log.name.author == owner
        else "If the key may be stolen, `logferry block` it"
    )
    return (
        f"{log.name} has forked at entry {log.fork}. Every branch is kept, and {count:,} of the records here are "
        f"marked disputed. The usual causes are a restored or cloned home, and a disk that lost writes. {remedy}"
    )


def _near(store: Store, entry: Entry) -> dict[int, dict[int, Entry]]:
    return store.branches.at(entry.log, (lipmaa(entry.seq), entry.seq - 1, entry.seq, entry.seq + 1))
