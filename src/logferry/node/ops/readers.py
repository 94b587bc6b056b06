"""Inviting, sharing and appointing: the changes to a home that say who reads."""

import time
from typing import Any

from logferry.bundles import inbox
from logferry.errors import UsageError
from logferry.formats import statements
from logferry.formats.keys import parse_public_key
from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.formats.reading_keys import Grant, ReadingKey
from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.node.home.ticket import Ticket
from logferry.node.net.full_disk import surviving_full_disk
from logferry.node.ops.documents import topic_or_schema
from logferry.node.ops.unread import why_no_reader
from logferry.replica.statements import sign
from logferry.store import Store
from logferry.store.readers import Share


def grant(home: Home, store: Store, for_reader: bool) -> Grant | None:
    """For a ticket to this node."""
    ring = home.keyring(store).or_own()
    if for_reader and not ring.is_reader:
        raise UsageError(f"only a reader can make one, and {why_no_reader(ring)}")
    return ring.grant(for_reader)


def open_carried(home: Home) -> None:
    with home.writing() as store:
        inbox.open_held(store, home.keyring(store), time.time())


def note_inviting(home: Home) -> None:
    """A home that has joined nobody becomes a founder with its first ticket."""
    with home.reading() as store:
        if home.config.peers or store.readers.founder()[0]:
            return
    with surviving_full_disk(), home.writing() as store:
        store.readers.pin_founder(home.key.public)


def note_joining(home: Home, ticket: Ticket, replaces: bool) -> None:
    """Before the ticket is remembered. Only `replaces` can change a founder that is known."""
    offered = ticket.grant and ticket.grant.key.founder
    with home.writing() as store:
        known = home.keyring(store).founder
        store.readers.pin_founder(offered if replaces else known or offered)
        earlier = (each.grant for each in home.config.peers if each.key == ticket.key and each.grant)
        for key, secret, _ in earlier:  # envelopes that are on their way may need it
            store.readers.add_key(key, secret)
        if ticket.grant:
            store.readers.add_key(ticket.grant.key)


def found(home: Home) -> None:
    with home.writing() as store:
        store.readers.pin_founder(home.key.public)


def replace_reading_key(home: Home, store: Store) -> bool:
    """Inside the caller's transaction. False on any node but the founder."""
    ring = home.keyring(store).or_own()
    if ring.is_founder and ring.newest:
        serial = max(
            ring.newest.serial + 1, time.time_ns() // 1000, *(since + 1 for since in ring.proven.values())
        )
        store.readers.add_key(ReadingKey.make(home.key, serial))
    return ring.is_founder


def appoint(home: Home, text: str) -> bool:
    key, now = parse_public_key(as_text(text, "a key")), time.time()
    note_inviting(home)
    with home.writing() as store:
        ring = home.keyring(store)
        if not ring.is_founder:
            where = f", which is {ring.founder.hex()[:12]}" if ring.founder else ""
            raise UsageError(f"hubs are appointed on the network's founder{where}")
        if store.access.is_blocked(home.key.public, key):
            raise UsageError("this node blocks that key; `logferry unblock` it first")
        if is_new := key not in ring.hubs:
            sign(store, home.key, statements.Hub(round(now * 1e6), key), now)
    return is_new


def share(home: Home, topic: str, peer: str | None, all_authors: bool) -> None:
    """A document is many authors' work, so a schema is shared whole."""
    topic, key = _shared(topic, peer)
    with home.writing() as store:
        store.readers.share(Share(topic, key, bool(all_authors) or looks_like_schema_id(topic)))


def unshare(home: Home, topic: str, peer: str | None) -> bool:
    with home.writing() as store:
        return store.readers.unshare(*_shared(topic, peer))


def describe(home: Home, store: Store) -> dict[str, Any]:
    ring = home.keyring(store).or_own()
    blocked = {key for signer, key in store.access.blocks() if signer in (home.key.public, *ring.hubs)}
    readers = {*ring.proven, *filter(None, [ring.founder]), *([home.key.public] if ring.is_reader else [])}
    count, size = store.envelopes.totals()
    return {
        "envelopes": {"count": count, "size": size},
        "withheld": [] if ring.is_reader else store.readers.withheld(),
        "founder": ring.founder and ring.founder.hex(),
        "is_reader": ring.is_reader,
        "readers": sorted(key.hex() for key in readers - blocked),
        "hubs": sorted(key.hex() for key in ring.hubs),
        "shares": [
            {"topic": topic, "with": peer.hex() or None, "all_authors": has_all}
            for topic, peer, has_all in ring.shares
        ],
    }


def _shared(topic: str, peer: str | None) -> tuple[str, bytes]:
    return topic_or_schema(topic), b"" if peer is None else parse_public_key(as_text(peer, "a peer's key"))
