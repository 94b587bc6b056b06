"""`follow` and `unfollow`, for native logs, p2panda schemas and SSB feeds."""

from logferry.errors import UsageError
from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.formats.scopes import Follow, Scope
from logferry.node.home.arguments import as_optional_int, check_names
from logferry.node.home.folder import Home
from logferry.node.ops import documents
from logferry.node.ops.selection import scope_of
from logferry.node.ssb import feeds
from logferry.store.logs import MAX_SEQ


def follow(
    home: Home,
    topic: str | None,
    author: str | None,
    everything: bool,
    tail: int | None,
    max_payload: int | None,
    hops: int | None,
) -> None:
    check_names(topic, author)
    tail, max_payload = as_optional_int(tail, "tail"), as_optional_int(max_payload, "max_payload")
    hops = as_optional_int(hops, "hops")
    if feeds.is_feed_follow(author, hops, topic, everything or None, tail, max_payload):
        return feeds.follow(home, author, hops or 0)
    if topic and looks_like_schema_id(topic):
        with home.writing() as store:
            return store.p2panda.interests.follow(
                Follow(_whole(topic, author, everything or None, tail, max_payload))
            )
    if not (tail is None or 1 <= tail <= MAX_SEQ) or not (max_payload is None or 0 <= max_payload <= MAX_SEQ):
        raise UsageError(
            "a tail is at least 1 entry, and a payload limit at least 0 bytes; both are below 2**63"
        )
    with home.writing() as store:
        return store.interests.follow(Follow(_chosen_scope(topic, author, everything), tail, max_payload))


def unfollow(home: Home, topic: str | None, author: str | None, everything: bool) -> bool:
    check_names(topic, author)
    if author and feeds.is_feed_follow(author, None, topic, everything or None):
        return feeds.unfollow(home, author)
    if topic and looks_like_schema_id(topic):
        with home.writing() as store:
            return store.p2panda.interests.unfollow(_whole(topic, author, everything or None))
    with home.writing() as store:
        return store.interests.unfollow(_chosen_scope(topic, author, everything))


def _chosen_scope(topic: str | None, author: str | None, everything: bool) -> Scope:
    if everything == (topic is not None or author is not None):
        raise UsageError("name a topic, an author or both, or else ask for everything")
    return scope_of(topic, author)


def _whole(schema_id: str, *narrowings: object) -> Scope:
    if any(narrowing is not None for narrowing in narrowings):
        raise UsageError("a schema is followed whole: with no author, tail or payload limit, and by itself")
    return Scope(documents.check_schema_id(schema_id))
