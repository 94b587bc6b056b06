"""Allowing, blocking and rotating, as changes to a home. A node that serves it hears of each at once."""

import logging
import os
import time
from collections.abc import Iterable
from typing import Any

from logferry.errors import UsageError
from logferry.formats.keys import parse_public_key
from logferry.formats.ssb.ids import looks_like_feed_id, parse_feed_id
from logferry.mesh import secrets
from logferry.mesh.messages import MAX_BARRED, MAX_GRACE_SECONDS
from logferry.node.home.arguments import as_float, as_text
from logferry.node.home.folder import Home
from logferry.node.home.ticket import Ticket
from logferry.node.net.access_rules import read_rules
from logferry.node.ops import readers
from logferry.records import moments
from logferry.records.roster import read_roster
from logferry.replica import statements
from logferry.store.access import Permit

_DAY_SECONDS = 86400

logger = logging.getLogger("logferry")


def allow(home: Home, texts: Iterable[str], roster: str | os.PathLike[str] | None, everyone: bool) -> None:
    keys = dict.fromkeys(map(_key, texts))
    if everyone == bool(keys or roster is not None):
        raise UsageError("allow either everyone, or some keys or a roster")
    rows = [] if roster is None else [Permit(*device) for device in read_roster(roster).devices]
    with home.writing() as store:
        kept = [each for each in store.access.allowed() or () if roster is None or each.name is None]
        store.access.set_allowed(None if everyone else dict.fromkeys([*kept, *map(Permit, keys), *rows]))
        store.interests.count_change()  # so that what was refused is asked for again
        blocked = read_rules(home, store).blocked
    for key in keys:
        if key in blocked:
            logger.warning("%s is blocked, and stays out until it is unblocked", key.hex())


def disallow(home: Home, text: str) -> bool:
    key = _key(text)
    with home.writing() as store:
        if (allowed := store.access.allowed()) is None:
            raise UsageError(
                "this node is open to all, so it has no list to take a key off; `block` shuts one out"
            )
        kept = [each for each in allowed if each.key != key]
        store.access.set_allowed(kept)
    return len(kept) < len(allowed)


def block(home: Home, text: str) -> bool:
    key, owner, now = _key(text), home.key.public, time.time()
    if key == owner:
        raise UsageError("that is this node's own key; block it on the hubs instead")
    with home.writing() as store:
        statement = statements.block(store, home.key, key, now)
        # A reader's thief could otherwise show the secret under a fresh key.
        if statement and key in store.readers.proven():
            readers.replace_reading_key(home, store)
    if statement and not statement.heads:
        logger.warning("this node holds nothing by that key, so none of what it has signed will stand")
    return statement is not None


def unblock(home: Home, text: str) -> bool:
    key = _key(text)
    with home.writing() as store:
        was_blocked = statements.unblock(store, home.key, key, time.time())
        was_barred = store.access.unbar(key)
        hub = read_rules(home, store).blocked.get(key)
    if hub:
        logger.warning(
            "the joined hub %s blocks that key, so it gets no link until it is unblocked there", hub.hex()
        )
    return was_blocked or was_barred


def rotate(home: Home, grace_days: float) -> None:
    grace_days = as_float(grace_days, "grace_days")
    if not 0 <= grace_days * _DAY_SECONDS <= MAX_GRACE_SECONDS:
        raise UsageError(f"a grace period is 0 to {MAX_GRACE_SECONDS // _DAY_SECONDS:,} days")
    with home.writing() as store:
        now_us = time.time_ns() // 1000
        if len(read_rules(home, store).barred) > MAX_BARRED:
            raise UsageError(f"a new secret cannot be passed on while over {MAX_BARRED:,} keys are blocked")
        old, serial = store.access.newest(home.config.network)
        grace_us = round(grace_days * _DAY_SECONDS * 1e6)
        secrets.retire(store, old, os.urandom(32), max(serial + 1, now_us), now_us, grace_us)
        has_replaced = readers.replace_reading_key(home, store)
    if not has_replaced:
        logger.warning("the reading key stays as it is: only `rotate` on the network's founder replaces it")
    if home.config.peers:
        logger.warning(
            "the hubs that this node joined keep their secret, unless they have joined this node too"
        )


def join_hub(home: Home, ticket: Ticket, replaces: bool = False, corrects: bool = False) -> None:
    _take_secret(home, ticket, corrects)
    readers.note_joining(home, ticket, replaces)
    home.remember(ticket, replaces)
    if ticket.grant and ticket.grant.secret:
        readers.open_carried(home)


def _take_secret(home: Home, ticket: Ticket, corrects: bool) -> None:
    """A joined hub's new ticket brings its new secret to a node that has missed the grace.

    Tickets have no dates, so the last one given may have been stale. One that `corrects` it can bring back a
    retired secret, unless the present one came from a hub.
    """
    earlier = next((known for known in home.config.peers if known.key == ticket.key), ticket)
    with home.writing() as store:
        (old, serial), (new, _) = map(store.access.newest, (earlier.network, ticket.network))
        is_unconfirmed = old == earlier.network and old not in store.access.hub_secrets().values()
        if corrects and is_unconfirmed and old == new != ticket.network:
            new = ticket.network
            store.access.set_retired([each for each in store.access.retired() if each.secret != new])
        if old != new:
            secrets.retire(store, old, new, serial, time.time_ns() // 1000, 0)


def end_grace(home: Home) -> None:
    with home.writing() as store:
        secrets.shorten_grace(store, store.access.newest(home.config.network)[0], time.time_ns() // 1000, 0)


def redate_rotations(home: Home) -> None:
    with home.reading() as store:
        if not any(secrets.is_misdated(each, time.time_ns() // 1000) for each in store.access.retired()):
            return
    with home.writing() as store:
        secrets.redate(store, time.time_ns() // 1000)


def describe(home: Home) -> dict[str, Any]:
    with home.reading() as store:
        rules, allowed, reading = (
            read_rules(home, store),
            store.access.allowed(),
            readers.describe(home, store),
        )
    now_us, older = time.time_ns() // 1000, rules.older(rules.network)
    last = older[0] if older else None
    known = {*rules.joined, *rules.first_links, *(rules.allowed or ())}
    return {
        **reading,
        "allowed": allowed
        and [
            {"key": key.hex(), "name": name, "from": _time(from_us), "until": _time(until_us)}
            for key, name, from_us, until_us in allowed
        ],
        "blocked": [{"key": key.hex(), "by": signer.hex()} for key, signer in sorted(rules.blocked.items())],
        "rotated": _time(last.since_us) if last else None,
        "grace_until": _time(last.until_us) if last and last.until_us > now_us else None,
        "in_grace": sorted(key.hex() for key in known if last and rules.is_in_grace(key, last, now_us)),
    }


def _key(text: str) -> bytes:
    text = as_text(text, "a key")
    return parse_feed_id(text) if looks_like_feed_id(text) else parse_public_key(text)


def _time(microseconds: int | None) -> str | None:
    return None if microseconds is None else moments.as_text(microseconds)
