"""How much of a node's own logs its peers are not known to have."""

from collections.abc import Iterator
from typing import NamedTuple

from logferry.formats import ranges
from logferry.replica.acknowledgements import delivered
from logferry.replica.strands import count_undelivered, first_stranded
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.peers import Holding


class Shortfall(NamedTuple):
    topic: str
    ours: int
    theirs: Holding
    stranded: int  # records beyond a fork or a lost entry that it lacks
    unheld: int  # records that no other peer holds either, plain or sealed


def count_unheld(store: Store, owner: bytes) -> int:
    best = best_delivered(store, owner)
    return sum(
        _count(store, log.id, best.get(log.id, 0), _unstranded_top(store, log))
        + count_undelivered(store, owner, log)
        for log in store.logs.by_author(owner)
    )


def shortfalls(store: Store, owner: bytes, peer: bytes, before: list[StoredLog]) -> Iterator[Shortfall]:
    """What the peer lacks of the node's own logs, as they were `before` a sync."""
    theirs, best = store.peers.holdings(peer, owner) or {}, best_delivered(store, owner)
    for then in before:
        log, holding = store.logs.by_id(then.id), theirs.get(then.id) or Holding(then.id, 0, 0)
        top, stranded = min(then.top, _unstranded_top(store, log)), count_undelivered(store, owner, log, peer)
        as_strands = store.branches.of_peer(peer, log.id).payloads
        # `complete` also counts entries whose signatures the peer has yet to check.
        held = max(holding.complete, delivered(store, log, holding, as_strands), log.pruned and log.dropped)
        # Nobody can send what is pruned, and `check` tells of what was lost.
        has_gaps = as_strands or log.pruned or store.damage.any_in(log.id)
        if stranded or (held if has_gaps else holding.complete) < top:
            held = max(held, best.get(log.id, 0))
            unheld = _count(store, log.id, held, top) + count_undelivered(store, owner, log)
            unheld = max(0, unheld - _count_carried(store, log, held))
            yield Shortfall(log.name.topic, top, holding, stranded, unheld)


def count_carried(store: Store, owner: bytes) -> int:
    """Of the records that count as unheld, those that a carrier has taken sealed."""
    best = best_delivered(store, owner)
    return sum(_count_carried(store, log, best.get(log.id, 0)) for log in store.logs.by_author(owner))


def count_delivered_since(store: Store, owner: bytes, before: dict[int, int]) -> int:
    """The records that some peer has had since `best_delivered` gave `before`. Statements are none."""
    best, statements = best_delivered(store, owner), {log.id for log in store.logs.statements_of(owner)}
    return sum(_count(store, log, held, best[log]) for log, held in before.items() if log not in statements)


def _count(store: Store, log: int, after: int, through: int) -> int:
    """The records of these entries. A batch of rejects counts as one, so that it is waited for too."""
    return max(0, through - after) + max(0, store.batches.extra(log, after + 1, through))


def _count_carried(store: Store, log: StoredLog, held: int) -> int:
    trunk, *others = (store.envelopes.carried(branch.id) for branch in store.logs.branches(log))
    on_trunk = sum(
        _count(store, log.id, first - 1, last) for first, last in ranges.without(trunk, [(0, held)])
    )
    return on_trunk + sum(map(ranges.size, others))


def _unstranded_top(store: Store, log: StoredLog) -> int:
    return min(log.top, (first_stranded(store, log) or MAX_SEQ) - 1)


def best_delivered(store: Store, author: bytes) -> dict[int, int]:
    """For each of this author's logs, the most that any one peer has had."""
    logs = {log.id: log for log in store.logs.by_author(author)}
    best = {log.id: log.dropped for log in logs.values()}
    for holding in store.peers.holdings_of(author):
        stranded = (span for each in store.branches.of_peers(holding.log) for span in each.payloads)
        best[holding.log] = max(best[holding.log], delivered(store, logs[holding.log], holding, stranded))
    return best
