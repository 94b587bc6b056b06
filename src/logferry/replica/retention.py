"""Dropping payloads that are safe elsewhere. Unlike erasure, it leaves no tombstone and reaches no other copy.

`may_go` is the whole rule. The rest of this file gathers its facts, and drops what it allows.
"""

import heapq
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.replica import handovers
from logferry.replica.acknowledgements import vouched
from logferry.replica.blocks import heeded
from logferry.replica.handovers import Reliance
from logferry.store import Store
from logferry.store.logs import StoredLog
from logferry.store.peers import Holding
from logferry.store.retention import Held, Rule

_MAX_AT_ONCE = 20_000  # so that other writers get their turn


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


def drop_oldest(store: Store, owner: bytes, joined: frozenset[bytes], rule: Rule, exported: int) -> int:
    """Inside the caller's transaction: drop towards the rule's size, and return how many payloads that was."""
    excess = store.retention.size() - rule.max_size
    if excess <= 0 or store.retention.rule() != rule:
        return 0
    is_blocked = is_hub_blocked(store, owner, joined, rule)
    facts = Facts(owner, rule, exported, is_blocked, handovers.reliance(store, owner, rule.hub or b""))
    holdings = store.peers.holdings(rule.hub or b"") or {}
    queues = (
        q for log in store.logs.with_payloads() for q in _queues(store, log, holdings.get(log.id), facts)
    )
    chosen: dict[int, tuple[int, int]] = {}
    count = 0
    for held in islice(heapq.merge(*queues), _MAX_AT_ONCE):
        chosen[held.log] = (chosen[held.log][0] if held.log in chosen else held.seq, held.seq)
        count, excess = count + 1, excess - held.size
        if excess <= 0:
            break
    for log_id, (first, last) in chosen.items():
        store.retention.drop(log_id, first, last)
    return count


def _queues(
    store: Store, trunk: StoredLog, holding: Holding | None, facts: Facts
) -> Iterator[Iterator[Held]]:
    """A branch's payloads go in order, up to the first that must stay."""
    for branch in store.logs.branches(trunk):
        said = vouched(store, branch, None if branch.branch else holding)
        had = said.spans
        if facts.rule.hub and (branch.branch or trunk.height < trunk.top):
            had = ranges.union([*had, *store.branches.of_peer(facts.rule.hub, branch.id).payloads])
        first = min([said.first, *(first for first, _ in had[:1])])
        held = store.retention.held(branch.id, max(branch.dropped + 1, first), branch.top)
        yield takewhile(partial(may_go, trunk=trunk, had_by_hub=had, facts=facts), held)
