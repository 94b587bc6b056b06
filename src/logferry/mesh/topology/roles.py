"""What a node follows and where it is a source, in a form small enough to gossip."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import product
from typing import NamedTuple

from logferry.formats.scopes import Scope, in_order
from logferry.store import Store

TOKEN_BYTES = 6
MAX_CIRCLES = 252
BY_TOPIC, BY_AUTHOR, PARTIAL = 1, 2, 4  # the bits of a token's first byte


class Circle(NamedTuple):
    """The nodes that follow one scope. Those that take only tails or small payloads have a circle of their own."""

    scope: Scope
    is_partial: bool

    @property
    def token(self) -> bytes:
        topic, author = self.scope
        kind = BY_TOPIC * bool(topic) | BY_AUTHOR * bool(author) | PARTIAL * self.is_partial
        text = (topic or "").encode() + b"\0" + (author or b"")
        return bytes([kind]) + blake2b(text, digest_size=TOKEN_BYTES - 1).digest()

    def wider(self) -> Iterator["Circle"]:
        """Every other circle that stores all that this one does."""
        choices = ((self.scope.topic, None), (self.scope.author, None), (self.is_partial, False))
        circles = (Circle(Scope(topic, author), partial) for topic, author, partial in product(*choices))
        return (circle for circle in dict.fromkeys(circles) if circle != self)


class Role(NamedTuple):
    circles: tuple[Circle, ...] = ()  # one lies within another only if it is a partial exception to it
    sources: tuple[Scope, ...] = ()  # held here without being followed: its own logs, and imported ones


def read_role(owner: bytes, store: Store, is_reader: bool = True) -> Role:
    """A carrier counts as following in part, so that no reader's copy depends on it."""
    follows = [*store.interests.follows(MAX_CIRCLES), *store.p2panda.interests.follows(MAX_CIRCLES)]
    followed = {
        Circle(scope, (tail, size) != (None, None) or not is_reader): None for scope, tail, size in follows
    }
    circles = [
        circle
        for circle in followed
        if not any(other in followed and other.is_partial == circle.is_partial for other in circle.wider())
    ]
    topics = store.logs.topics_of(owner, MAX_CIRCLES + 1)
    own = [Scope(topic, owner) for topic in topics] if len(topics) <= MAX_CIRCLES else [Scope(None, owner)]
    offered = set(store.interests.offers(MAX_CIRCLES)) - {circle.scope for circle in followed}
    return Role(tuple(circles[:MAX_CIRCLES]), (*own, *in_order(offered)))
