"""Who counts on whom to keep other authors' payloads, so that no circle of nodes drops them all.

A node drops another author's payload on a hub's word only once that hub has acknowledged its handover, and a
node that holds a handover drops none of those on a hub's word any more. So if the hub has dropped the payload
too, it did so earlier. Steps that each go back in time cannot form a circle, and end at a node that kept it.
"""

from logferry.formats.statements import TOPIC, Handover
from logferry.formats.topics import LogName
from logferry.store import Store
from logferry.store.handovers import Standing
from logferry.store.own import Side


def note(store: Store, owner: bytes, name: LogName, seq: int, handover: Handover) -> None:
    """In the transaction that stores the statement, so that it binds before it is acknowledged."""
    if (name.author == owner) == (handover.key == owner):
        return
    is_given, standing = name.author == owner, Standing(name.generation, seq, frozenset(handover.topics))
    store.handovers.note(handover.key if is_given else name.author, is_given, standing)


def acknowledged(store: Store, owner: bytes, hub: bytes) -> set[str]:
    """The topics that `hub` is known to keep for this node."""
    if Side.NATIVE in store.own.unrecovered():  # since the backup, it may have taken them back
        return set()
    standing = store.handovers.given().get(hub)
    if standing is None or (log := store.logs.get(LogName(owner, TOPIC, standing.generation).key)) is None:
        return set()
    holding = (store.peers.holdings(hub, owner) or {}).get(log.id)
    return set(standing.topics) if holding and holding.delivered >= standing.seq else set()


def is_withheld(store: Store, owner: bytes, standing: Standing) -> bool:
    """By a fork of this node's statements, so that it can never be acknowledged."""
    log = store.logs.get(LogName(owner, TOPIC, standing.generation).key)
    return log is not None and log.served(standing.seq) < standing.seq
