"""What a user does with SSB feeds that needs no network."""

import time
from collections.abc import Iterable
from typing import Any

from logferry.errors import UsageError
from logferry.formats.ssb import ids
from logferry.formats.ssb.graph import MAX_HOPS, Stance
from logferry.formats.ssb.messages import Message
from logferry.node.home.folder import Home
from logferry.replica import ssb_author
from logferry.store.own import Side


def publish(home: Home, contents: Iterable[Any]) -> list[Message]:
    with home.writing() as store:
        return ssb_author.publish(store, home.key, contents, time.time())


def is_feed_follow(author: str | None, hops: int | None, *others: object) -> bool:
    """Whether a follow is of an SSB feed. `others` are its other arguments, which must then be absent."""
    if not (ids.looks_like_feed_id(author) or hops is not None):
        return False
    if any(other is not None for other in others):
        raise UsageError("an SSB feed is followed whole: with no topic, tail or payload limit, and by itself")
    return True


def follow(home: Home, author: str | None, hops: int) -> None:
    if not 0 <= hops <= MAX_HOPS:
        raise UsageError(f"hops go from 0 to {MAX_HOPS}")
    feed = home.key.public if author is None else ids.parse_feed_id(author)
    with home.writing() as store:
        store.ssb.follow(feed, hops)


def unfollow(home: Home, author: str) -> bool:
    with home.writing() as store:
        return store.ssb.unfollow(ids.parse_feed_id(author))


def befriend(home: Home, pub: bytes) -> None:
    """Follow a pub in public, as SSB programs do once it has taken their invite."""
    with home.writing() as store:
        store.ssb.follow(pub, store.ssb.roots().get(pub, 0))
        is_said = (pub, Stance.FOLLOW) in store.ssb.edges(home.key.public)
        may_publish = (
            Side.SSB not in store.own.unrecovered()
        )  # the invite is spent, and the pub may hold our feed
    if may_publish and not is_said:
        publish(
            home, [{"type": "contact", "contact": ids.feed_id(pub), "following": True, "autofollow": True}]
        )
