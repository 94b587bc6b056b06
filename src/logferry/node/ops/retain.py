"""A home's rule for dropping payloads, and keeping to it."""

import logging
import os
import time
from typing import Any
from weakref import WeakKeyDictionary

from logferry.errors import LogferryError, UsageError
from logferry.formats.keys import parse_public_key
from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.replica import handovers
from logferry.replica.retention import drop_oldest, is_hub_blocked
from logferry.store import Store
from logferry.store.retention import Rule

logger = logging.getLogger("logferry")
_last_warning: WeakKeyDictionary[Home, str] = WeakKeyDictionary()


def retain(home: Home, hub: str | None, lake: str | os.PathLike[str] | None, max_size: int | None) -> int:
    if hub is None and lake is None:
        if max_size is not None:
            raise UsageError("name the hub or the lake that must have a payload before it is dropped")
        with home.writing() as store:
            store.retention.set_rule(None)
        _take_back(home)
        return 0
    if not (max_size is None or (type(max_size) is int and 0 <= max_size < 2**63)):
        raise UsageError("a size is a whole number of bytes, from 0 to below 2**63")
    if (
        hub is not None
        and (hub := parse_public_key(as_text(hub, "a hub's key")).hex()) == home.key.public.hex()
    ):
        raise UsageError("that is this node's own key; name the hub that it delivers to")
    if lake is not None:
        from logferry.lake import marker  # noqa: F401 (it says which extra is missing)
        from logferry.lake.folder import Folder

        lake = Folder(lake).url
    rule = Rule(bytes.fromhex(hub) if hub else None, lake, max_size or 0)
    with home.writing() as store:
        if rule.hub and is_carrier(home, store, rule.hub):
            raise UsageError(
                f"{rule.hub.hex()[:12]} is no reader, so it holds this node's records only sealed, and its word "
                "frees none of them; name the hub, whose receipts come back through carriers"
            )
        store.retention.set_rule(rule)
    _take_back(home)
    _warn_of_slips(home, rule)
    return _apply(home, rule)


def is_carrier(home: Home, store: Store, key: bytes) -> bool:
    """A ticket or a link shows that. A stick does not, but a carrier's receipt has no record in it anyway."""
    ring, contact = home.keyring(store), store.peers.contact(key)
    is_known = ring.joined.get(key) or (ring.founder and contact.seen_us and not contact.receipt_serial)
    return bool(is_known) and not ring.counts_as_reader(key)


def _warn_of_slips(home: Home, rule: Rule) -> None:
    """A mistyped key or path would never release anything."""
    with home.reading() as store:
        hub = rule.hub
        known = {home.keyring(store).founder, *(peer.key for peer in home.config.peers)}
        if hub and not (hub in known or store.peers.contact(hub).seen_us):
            logger.warning("this node has neither joined nor heard from %s, so check that key", hub.hex())
        if rule.lake and not _exported(store, rule.lake):
            logger.warning("nothing is dropped until this node has exported to %s", rule.lake)


def make_room(home: Home) -> None:
    """After work that has succeeded, and so must not fail here."""
    try:
        with home.reading() as store:
            rule = store.retention.rule()
        if rule:
            _apply(home, rule)
    except LogferryError as error:
        if not home.is_closed:  # whoever next writes to the home makes the room
            _warn_once(home, f"no payloads could be dropped: {error}")


def describe(store: Store) -> dict[str, Any] | None:
    rule = store.retention.rule()
    return (
        rule._asdict() | {"hub": rule.hub and rule.hub.hex(), "size": store.retention.size()}
        if rule
        else None
    )


def _apply(home: Home, rule: Rule) -> int:
    owner, joined, total = home.key.public, frozenset(ticket.key for ticket in home.config.peers), 0
    with home.borrow() as store:  # no bell rings: nothing changes that a link or a reader waits for
        with store.snapshot():
            size = store.retention.size()
            exported = _exported(store, rule.lake) if rule.lake and size > rule.max_size else 0
            if rule.hub and is_hub_blocked(store, owner, joined, rule):
                _warn_once(home, f"no payloads are dropped while the hub {rule.hub.hex()[:12]} is blocked")
                return 0
        has_freed = False
        while size > rule.max_size:
            with store.transaction():
                dropped = drop_oldest(store, owner, joined, rule, exported)
                size, total = store.retention.size(), total + dropped.payloads
            has_freed |= any(dropped)
            if not any(dropped):
                break
        if has_freed:
            store.free_pages()
    if size > rule.max_size and (hindrance := _hand_over(home)):
        _warn_once(home, hindrance)
    elif size > rule.max_size > 0:
        awaited = [f"acknowledged by {rule.hub.hex()[:12]}"] if rule.hub else []
        awaited += ["in the lake"] if rule.lake else []
        _warn_once(
            home,
            f"this home is over its limit of {rule.max_size:,} bytes, and goes on growing: "
            f"each payload stays until it is {' and '.join(awaited)}",
        )
    else:
        _last_warning.pop(home, None)
    return total


def _hand_over(home: Home) -> str | None:
    """Ask the hub to keep what this node carries for others. Returns why some of that must stay here."""
    with home.reading() as store:
        topics, hindrance = handovers.due(store, home.key.public)
    try:
        if topics:
            with home.writing() as store:
                handovers.hand_over(store, home.key, time.time())
    except LogferryError as error:
        home.check_open()
        return f"other authors' payloads stay, since no handover to the hub could be signed: {error}"
    return hindrance


def _take_back(home: Home) -> None:
    try:
        with home.writing() as store:
            handovers.take_back(store, home.key, time.time())
    except LogferryError as error:
        logger.warning("the hub of an earlier rule still keeps payloads for this node: %s", error)


def _exported(store: Store, lake: str) -> int:
    from logferry.lake import marker, published  # noqa: F401 (marker says which extra is missing)
    from logferry.lake.folder import Folder

    return published.last_exported(store, Folder(lake)) or 0


def _warn_once(home: Home, text: str) -> None:
    if _last_warning.get(home) != text:
        _last_warning[home] = text
        logger.warning("%s", text)
