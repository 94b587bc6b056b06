"""Which changes in the home can matter to one link. A station's link need not hear of the other stations."""

from typing import NamedTuple, Self

from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.mesh.changes import ENVELOPES, Changes
from logferry.mesh.context import Context
from logferry.mesh.messages import Interests


class Concern(NamedTuple):
    theirs: Interests  # from which, with `sight`, the rest was worked out
    sight: frozenset[Scope]
    is_everything: bool
    authors: frozenset[bytes]
    topics: frozenset[str]  # of any author

    @classmethod
    def of(cls, link: Context) -> Self:
        """What the peer may get, what it offers, and what it wants, since it may carry that sealed."""
        scopes = link.sight | link.theirs.offers | link.theirs.wants
        authors = frozenset([link.owner, ENVELOPES.author, *(each.author for each in scopes if each.author)])
        topics = frozenset(each.topic for each in scopes if each.topic and not each.author)
        topics |= {STATEMENTS} if topics else set()  # which travel with their authors' other logs
        return cls(link.theirs, link.sight, EVERYTHING in scopes, authors, topics)

    def meets(self, changes: Changes) -> bool:
        return self.is_everything or not (
            self.authors.isdisjoint(changes.authors) and self.topics.isdisjoint(changes.topics)
        )
