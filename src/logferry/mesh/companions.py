"""An author's statements go wherever any of its logs goes, and both ends of a link get each other's."""

from functools import lru_cache

from logferry.formats.scopes import EVERYTHING, Scope, covers, overlap
from logferry.formats.statements import TOPIC
from logferry.formats.topics import LogName
from logferry.mesh.messages import Interests


@lru_cache(maxsize=16)
def shared_scopes(ours: Interests, theirs: Interests, ends: tuple[bytes, ...]) -> frozenset[Scope]:
    """The same on both sides. Statements that only accompany a log of a shared topic lie outside them."""
    scopes = overlap((ours.offers, theirs.wants), (theirs.offers, ours.wants))
    authors = {*ends, *(scope.author for scope in scopes if scope.author)}
    scopes |= {Scope(TOPIC, author) for author in authors}
    if are_replicas(ours, theirs):
        scopes.add(Scope(TOPIC))
    return frozenset(overlap((frozenset(scopes), frozenset([EVERYTHING]))))


def are_replicas(ours: Interests, theirs: Interests) -> bool:
    """Nodes that collect the same topics also share the statements of authors who have not yet written in them."""
    collected = [{scope for scope in side.wants if scope.author is None} for side in (ours, theirs)]
    return bool(collected[0]) and collected[0] == collected[1]


def is_offered(interests: Interests, name: LogName) -> bool:
    """Whether a node answers a request for this log. One that only fetches offers nothing."""
    return bool(interests.offers) if name.topic == TOPIC else covers(interests.offers, name)
