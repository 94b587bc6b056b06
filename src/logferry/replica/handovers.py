"""Who counts on whom to keep other authors' payloads, so that no circle of nodes drops them all.

A node drops another author's payload on a hub's word only once that hub has acknowledged its handover, and a
node that holds a handover drops none of those on a hub's word any more. So if the hub has dropped the payload
too, it did so earlier. Steps that each go back in time cannot form a circle, and end at a node that kept it.
"""

from typing import NamedTuple

import orjson

from logferry.formats.statements import TOPIC, Handover
from logferry.formats.topics import LogName
from logferry.replica.recovery import Side, unrecovered
from logferry.store import Store

_GIVEN, _TAKEN = "handover/to/", "handover/from/"


class Standing(NamedTuple):
    """The last handover from one node to another, with its place among its author's statements."""

    generation: int
    seq: int
    topics: list[str]


def note(store: Store, owner: bytes, name: LogName, seq: int, handover: Handover) -> None:
    """In the transaction that stores the statement, so that it binds before it is acknowledged."""
    if (name.author == owner) == (handover.key == owner):
        return
    bookmark = _GIVEN + handover.key.hex() if name.author == owner else _TAKEN + name.author.hex()
    standing, last = Standing(name.generation, seq, list(handover.topics)), store.bookmark(bookmark)
    if last is None or Standing(*orjson.loads(last)) < standing:
        store.set_bookmark(bookmark, orjson.dumps(tuple(standing)))


def given(store: Store) -> dict[bytes, Standing]:
    """This node's own, by hub."""
    return _standing(store, _GIVEN)


def owed(store: Store) -> dict[str, bytes]:
    """The topics that this node must keep, each with a node that counts on that."""
    return {topic: key for key, standing in _standing(store, _TAKEN).items() for topic in standing.topics}


def acknowledged(store: Store, owner: bytes, hub: bytes) -> set[str]:
    """The topics that `hub` is known to keep for this node."""
    if Side.NATIVE in unrecovered(store):  # since the backup, it may have taken them back
        return set()
    standing = given(store).get(hub)
    if standing is None or (log := store.logs.get(LogName(owner, TOPIC, standing.generation).key)) is None:
        return set()
    holding = (store.peers.holdings(hub, owner) or {}).get(log.id)
    return set(standing.topics) if holding and holding.delivered >= standing.seq else set()


def is_withheld(store: Store, owner: bytes, standing: Standing) -> bool:
    """By a fork of this node's statements, so that it can never be acknowledged."""
    log = store.logs.get(LogName(owner, TOPIC, standing.generation).key)
    return log is not None and log.served(standing.seq) < standing.seq


def _standing(store: Store, prefix: str) -> dict[bytes, Standing]:
    return {
        bytes.fromhex(key): Standing(*orjson.loads(value))
        for key, value in sorted(store.bookmarks(prefix).items())
    }
