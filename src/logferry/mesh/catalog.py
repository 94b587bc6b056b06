"""Our logs as sets that can be reconciled. Large sets are kept between links, and only brought up to date."""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from struct import Struct
from typing import NamedTuple

from logferry.formats.scopes import Scope, in_order, overlap
from logferry.mesh.companions import shared_scopes
from logferry.mesh.messages import Interests
from logferry.mesh.p2panda.schemas import SchemaIndexes
from logferry.protocols.p2panda import Index, View, union
from logferry.protocols.p2panda.index import Row
from logferry.replica.readers import ALL
from logferry.store import Store

_SMALLEST_KEPT = 256  # fewer logs are read again as quickly
_STATE = Struct(">32sQQQ")


class Shared(NamedTuple):
    """Our side of what two nodes have to compare."""

    logs: View
    scopes: list[Scope]  # those in which we hold a log
    as_of: int  # an arrival number


class Catalog:
    """One for each node. Any thread may use it: indexes never change, and are swapped whole."""

    def __init__(self, owner: bytes) -> None:
        self.owner = owner
        self.schemas = SchemaIndexes()
        self._kept: dict[Scope, tuple[int, Index]] = {}

    def shared(
        self,
        ours: Interests,
        theirs: Interests,
        store: Store,
        ends: tuple[bytes, ...] = (),
        sight: frozenset[Scope] = ALL,
    ) -> Shared:
        as_of = store.last_arrival()
        scopes = in_order(overlap((shared_scopes(ours, theirs, ends), sight)))
        wide = {scope: self._index(scope, store, as_of) for scope in scopes if None in scope}
        topics = union(index for scope, index in wide.items() if scope.topic)
        views = [
            _without(index, topics.by_author(scope.author)) if scope.author else index
            for scope, index in wide.items()
        ]
        narrow = _held([scope for scope in scopes if None not in scope], store)
        views.append(Index(sorted(row for scope in narrow for row in self._rows(scope, store))))
        return Shared(union(views), [scope for scope, index in wide.items() if index] + narrow, as_of)

    def _index(self, scope: Scope, store: Store, as_of: int) -> Index:
        kept_as_of, index = self._kept.get(scope, (0, None))
        if index is None:
            index = Index(self._rows(scope, store))
        else:
            index = index.updated(self._rows(scope, store, changed_after=kept_as_of))
        if len(index) >= _SMALLEST_KEPT:
            self._kept[scope] = (as_of, index)
        return index

    def _rows(self, scope: Scope, store: Store, changed_after: int = 0) -> Iterator[Row]:
        for author, log_id, height, fork, head, is_whole, said in store.logs.summaries(scope, changed_after):
            # Two nodes that each lack something may lack different things, so such a log always differs.
            salt = b"" if is_whole else self.owner
            state = _STATE.pack(author, log_id, height, fork) + head + salt + said.encode()
            lift = blake2b(state, digest_size=16).digest()
            yield author, log_id, int.from_bytes(lift[:8]) | 1, lift


def _without(index: Index, others: View) -> Index:
    return index.updated((author, log_id, 0, b"") for author, log_id, *_ in others)


def _held(scopes: list[Scope], store: Store) -> list[Scope]:
    """Each scope names a topic and an author. There can be 65,536 of them, so ask once for each author."""
    topics: dict[bytes, list[str]] = defaultdict(list)
    for topic, author in scopes:
        assert topic and author
        topics[author].append(topic)
    return [
        Scope(t, author) for author, some in topics.items() for t in store.logs.topics_among(author, some)
    ]
