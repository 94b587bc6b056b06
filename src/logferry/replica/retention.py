"""Dropping payloads that are safe elsewhere. Unlike erasure, it leaves no tombstone and reaches no other copy.

`may_go` is the whole rule. The rest of this file gathers its facts, and drops what it allows.
`old_entries.py` then prunes the entries that are left behind.
"""

import heapq
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.replica import handovers, old_entries
from logferry.replica.acknowledgements import had_by
from logferry.replica.blocks import heeded
from logferry.replica.handovers import Reliance
from logferry.replica.old_entries import SPARED
from logferry.store import Store
from logferry.store.logs import StoredLog
from logferry.store.retention import Held, Rule

HadByHub = Callable[[StoredLog], Ranges]


class Dropped(NamedTuple):
    payloads: int
    entries: int


class Facts(NamedTuple):
    owner: bytes
    rule: Rule
    exported: int  # the rule's lake has what had arrived here by this number
    is_hub_blocked: bool  # here, or by a joined hub
    reliance: Reliance


def may_go(payload: Held, trunk: StoredLog, had_by_hub: Ranges, facts: Facts) -> bool:
    """Whether another node or a lake answers for this payload, which lies on any branch of `trunk`'s log."""
    rule, (author, topic, _) = facts.rule, trunk.name
    if topic == STATEMENTS or (rule.lake and payload.arrival > facts.exported):
        return False
    if rule.hub is None:
        return bool(rule.lake)
    # A hub's tombstone keeps a rival branch out, unread. So beyond a fork, its word is no proof.
    if trunk.is_disputed(payload.seq) or not ranges.holds(had_by_hub, payload.seq):
        return False
    # What a blocked hub had may be in a thief's hands alone, and an author may have dropped its own on our word.
    if facts.is_hub_blocked or author == rule.hub:
        return False
    return bool(rule.lake) or author == facts.owner or facts.reliance.frees(topic)


def is_hub_blocked(store: Store, owner: bytes, joined: frozenset[bytes], rule: Rule) -> bool:
    distrusted = heeded(owner, joined, store.access.blocks(), store.access.barred()).distrusted
    return any(key == rule.hub for _, key in distrusted)


def drop_oldest(
    store: Store, owner: bytes, joined: frozenset[bytes], rule: Rule, exported: int, spared: int = SPARED
) -> Dropped:
    """Inside the caller's transaction: take one step towards the rule's size."""
    if store.retention.size() <= rule.max_size or store.retention.rule() != rule:
        return Dropped(0, 0)
    is_blocked = is_hub_blocked(store, owner, joined, rule)
    facts = Facts(owner, rule, exported, is_blocked, handovers.reliance(store, owner, rule.hub or b""))
    holdings = store.peers.holdings(rule.hub or b"") or {}

    def had_by_hub(branch: StoredLog) -> Ranges:
        return had_by(store, branch, rule.hub, holdings.get(branch.id)) if rule.hub else []

    for log in store.logs.longer_than(2 * spared):
        if count := old_entries.prune(store, log, _prunable(store, log, had_by_hub, facts, spared), spared):
            return Dropped(0, count)
    return Dropped(_drop_payloads(store, had_by_hub, facts), 0)


def _prunable(store: Store, log: StoredLog, had_by_hub: HadByHub, facts: Facts, spared: int) -> int:
    """Entries follow their payloads. Checkpoints need no handover, since later ones vouch for all that they did."""
    last = log.top if log.name.topic == STATEMENTS else log.dropped
    if facts.rule.hub and old_entries.is_due(log, last, spared):
        last = 0 if facts.is_hub_blocked else min(last, max((end for _, end in had_by_hub(log)), default=0))
    if facts.rule.lake and old_entries.is_due(log, last, spared):
        last = min(last, log.pruned + old_entries.MAX_AT_ONCE + spared)
        last = (store.retention.first_after(log.id, last, facts.exported) or last + 1) - 1
    return last


def _drop_payloads(store: Store, had_by_hub: HadByHub, facts: Facts) -> int:
    queues = (
        _queue(store, trunk, branch, had_by_hub(branch), facts)
        for trunk in store.logs.with_payloads()
        for branch in store.logs.branches(trunk)
    )
    chosen: dict[int, tuple[int, int]] = {}
    count, excess = 0, store.retention.size() - facts.rule.max_size
    for held in islice(heapq.merge(*queues), old_entries.MAX_AT_ONCE):
        chosen[held.log] = (chosen[held.log][0] if held.log in chosen else held.seq, held.seq)
        count, excess = count + 1, excess - held.size
        if excess <= 0:
            break
    for log_id, (first, last) in chosen.items():
        store.retention.drop(log_id, first, last)
    return count


def _queue(store: Store, trunk: StoredLog, branch: StoredLog, had: Ranges, facts: Facts) -> Iterator[Held]:
    """A branch's payloads go in order, up to the first that must stay. Only a gap is passed over."""
    first = had[0][0] if had and branch.height < had[0][0] - 1 else 1
    held = store.retention.held(branch.id, max(branch.dropped + 1, first), branch.top)
    return takewhile(partial(may_go, trunk=trunk, had_by_hub=had, facts=facts), held)
