"""Who counts on whom to keep other authors' payloads, so that no circle of nodes drops them all.

A hub acknowledges what it has had, even if it has dropped it since. So a node drops a third author's payload on
that word only once the hub has acknowledged its *handover* of the topic, and only while

- it holds no handover of that topic itself, and
- the hub says that it hands that topic over to nobody.

Either is enough to break a circle. It takes both, because a home that goes back to a backup forgets the
handovers that it has taken. And since any backup may act on a handover that has once taken effect, such a one
is never taken back.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.keys import KeyPair
from logferry.formats.statements import TOPIC, Handover
from logferry.formats.topics import LogName, is_topic
from logferry.replica.acknowledgements import had_by
from logferry.replica.statements import sign
from logferry.store import Store
from logferry.store.handovers import LastHandover
from logferry.store.logs import StoredLog
from logferry.store.own import Side

ANY = "*"  # stands for more topics than can be named
MAX_NAMED = 256


class Reliance(NamedTuple):
    """How this node stands with one hub."""

    acknowledged: Set[str]  # the topics of our handover, if the hub holds it
    in_effect: Set[str]  # those that were once acknowledged with no obstacle
    owed: dict[str, bytes]  # the topics that we must keep, each with a node that counts on that
    passed_on: Set[str]  # the topics that the hub hands over in its turn
    is_recovered: bool

    def obstacle(self, topic: str) -> str | None:
        if not self.is_recovered:
            return "until `logferry recover` has run"
        if topic in self.owed:
            giver = self.owed[topic].hex()[:12]
            return f"while {giver} counts on this node to keep them: only a rule with a lake can release them"
        if topic in self.passed_on or ANY in self.passed_on:
            return "since the hub counts on another node to keep them: name that one, or a lake"
        return None

    def frees(self, topic: str) -> bool:
        return topic in self.acknowledged and topic in self.in_effect and not self.obstacle(topic)


def reliance(store: Store, owner: bytes, hub: bytes) -> Reliance:
    handover, acknowledged = store.handovers.given().get(hub), frozenset[str]()
    if handover and (log := _log_of(store, owner, handover)):
        holding = (store.peers.holdings(hub, owner) or {}).get(log.id)
        acknowledged = (
            handover.topics if ranges.holds(had_by(store, log, hub, holding), handover.seq) else acknowledged
        )
    return Reliance(
        acknowledged,
        {topic for keeper, topic in store.handovers.in_effect() if keeper == hub},
        store.handovers.owed(),
        store.peers.passed_on(hub),
        Side.NATIVE not in store.own.unrecovered(),
    )


def passed_on(store: Store) -> tuple[str, ...]:
    """What this node says that it hands over, along with every acknowledgement."""
    topics = {topic for _, topic in store.handovers.in_effect()}
    topics = topics.union(*(handover.topics for handover in store.handovers.given().values()))
    return (ANY,) if len(topics) > MAX_NAMED else tuple(sorted(topics))


def read_topics(items: Sequence[object]) -> tuple[str, ...]:
    """A peer's `passed_on`. What is not understood could be anything."""
    topics = tuple(item for item in items if isinstance(item, str) and is_topic(item))
    return topics if len(topics) == len(items) <= MAX_NAMED else (ANY,)


def heard_from(store: Store, owner: bytes, peer: bytes) -> None:
    """In the transaction that records a peer's word: put in effect what that word allows."""
    if peer in store.handovers.given():
        ours = reliance(store, owner, peer)
        store.handovers.put_in_effect(peer, [t for t in ours.acknowledged if not ours.obstacle(t)])


def due(store: Store, owner: bytes) -> tuple[frozenset[str], str | None]:
    """The topics for a new handover to the rule's hub, if one is needed, and why other topics cannot be freed."""
    if not (hub := (rule := store.retention.rule()) and rule.keeper):
        return frozenset(), None
    ours, handover = reliance(store, owner, hub), store.handovers.given().get(hub)
    carried = {log.name.topic for log in store.logs.with_payloads() if log.name.author not in (owner, hub)}
    free = frozenset(topic for topic in carried if not ours.obstacle(topic))
    kept = min(carried - free, default=None)
    why = kept and f"other authors' payloads of {kept} stay {ours.obstacle(kept)}"
    if handover and free:
        will_do = free <= handover.topics and _log_of(store, owner, handover)
        free = frozenset() if will_do else free | handover.topics
    return free, why


def hand_over(store: Store, key: KeyPair, now: float) -> None:
    """Inside the caller's transaction: sign what is `due`."""
    if (topics := due(store, key.public)[0]) and (rule := store.retention.rule()) and rule.hub:
        sign(store, key, Handover(round(now * 1e6), rule.hub, tuple(sorted(topics))), now)


def take_back(store: Store, key: KeyPair, now: float) -> None:
    """Inside the caller's transaction: free the hubs of earlier rules from what never took effect."""
    keeper, in_effect = (rule := store.retention.rule()) and rule.keeper, store.handovers.in_effect()
    for hub, handover in store.handovers.given().items():
        topics = sorted(topic for topic in handover.topics if (hub, topic) in in_effect)
        if hub != keeper and len(topics) < len(handover.topics):
            sign(store, key, Handover(round(now * 1e6), hub, tuple(topics)), now)


def _log_of(store: Store, owner: bytes, handover: LastHandover) -> StoredLog | None:
    """None if the handover lies beyond a fork, where its number no longer names it."""
    log = store.logs.get(LogName(owner, TOPIC, handover.generation).key)
    return log if log and (log.fork is None or handover.seq < log.fork) else None
