"""Signing new messages onto the node's own SSB feed."""

from collections.abc import Iterable
from typing import Any

from logferry.errors import InputError
from logferry.formats.keys import KeyPair
from logferry.formats.ssb import messages
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.ssb.format import SSB
from logferry.replica import chains
from logferry.replica.ingest import ingest
from logferry.replica.recovery import check_recovered, damaged_own
from logferry.store import Store
from logferry.store.own import Side


def publish(store: Store, key: KeyPair, contents: Iterable[Any], now: float) -> list[messages.Message]:
    """Inside the caller's transaction, whose lock keeps every other writer away."""
    check_recovered(store, Side.SSB)
    log = store.ssb.feed(key.public)
    if log and log.fork is not None:
        raise InputError(
            f"this node's SSB feed has forked at message {log.fork}, and cannot go on: "
            "its key was used in two places. Publish from a new home"
        )
    if log and (hole := store.damage.last_hole(log.id)):
        raise damaged_own(log.name, hole.last)
    if log and ((last := store.ssb.entry(log, log.height)) is None or last.hash != log.head):
        raise damaged_own(log.name, log.height)
    seq, head = (log.height, log.head) if log else (0, b"")
    signed: list[messages.Message] = []
    for number, content in enumerate(contents, 1):
        try:
            signed.append(messages.sign(key, seq + number, head, int(now * 1000), content))
        except Invalid as error:
            raise InputError(f"nothing was published: message {number} was refused, as {error}") from error
        head = signed[-1].hash
    ingest(store, key.public, chains.Checked(chains.Arrivals(SSB, signed)), now)
    return signed
