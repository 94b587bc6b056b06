"""Explaining why a node cannot read what it follows, and what mends that."""

from logferry.bundles import inbox
from logferry.errors import LakeError
from logferry.formats.envelopes import Label, Opened
from logferry.node.home.folder import Home
from logferry.replica.readers import Keyring
from logferry.store import Store

_WORDS_LOOKED_AT = 64


def why_no_reader(ring: Keyring) -> str:
    if ring.founder is None and ring.joined:
        return (
            "this node has not heard who founded its network: upgrade the hub that it joined, and sync with it. "
            "If all the hubs have joined each other, run `logferry found` on one of them"
        )
    return (
        "this node is no reader: run `logferry invite --reader` on the hub, and `join` with that ticket here"
    )


def why_unread(home: Home, store: Store) -> str | None:
    """What this node follows and cannot read, if it knows of any."""
    ring, (count, _) = home.keyring(store), store.envelopes.totals()
    withheld = [] if ring.is_reader or not store.interests.follows(1) else store.readers.withheld()
    if withheld:
        return describe_withheld(ring, withheld)
    is_sealed = count and any(
        inbox.is_sealed_against(ring, Label.read(each)[0]) for each in store.envelopes.labels()
    )
    return f"what it carries is sealed; {why_no_reader(ring)}" if is_sealed else None


def describe_withheld(ring: Keyring, scopes: list[str]) -> str:
    more = f" and {len(scopes) - 1:,} more" if scopes[1:] else ""
    if ring.founder is None and ring.joined:
        return f"the peer holds back {scopes[0]}{more}, since {why_no_reader(ring)}"
    return (
        f"this node may not read others' logs of {scopes[0]}{more}: on the hub, run `logferry share TOPIC`, "
        "or run `logferry invite --reader` there and `join` with that ticket here"
    )


def check_feeds_lake(home: Home) -> None:
    """A lake that is fed by a carrier would stay the same, and nobody would know why."""
    with home.reading() as store:
        ring = home.keyring(store)
        if ring.joined and not ring.is_reader and (reason := why_unread(home, store)):
            raise LakeError(
                f"all that this node can read is exported, but that is not all that it follows: {reason}"
            )


def has_carried(home: Home, store: Store) -> bool:
    signers = (Opened.decode(word).signer for word in store.envelopes.words_after(0, _WORDS_LOOKED_AT))
    return bool(store.envelopes.totals()[0]) or any(signer != home.key.public for signer in signers)
