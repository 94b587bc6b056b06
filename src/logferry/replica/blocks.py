"""Whose blocks count, and what a block leaves standing. Homes and lakes both ask here; nothing here reads either.

`heeded` answers for a node and `in_force` for a lake. Of a blocked key's logs, only what a `Lineage` admits stands.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from functools import partial
from typing import NamedTuple

from logferry.formats import statements
from logferry.formats.interface import SignedEntry
from logferry.formats.native import NATIVE
from logferry.formats.statements import Block, Head
from logferry.formats.topics import log_id

Pairs = list[tuple[bytes, bytes]]
"""Each signer with a key that it blocks."""


class Heeded(NamedTuple):
    hubs: frozenset[bytes]  # the joined ones whose word counts, since nobody we trust blocks them
    blocked: dict[bytes, bytes]  # the keys that get no link, each with who said so
    distrusted: Pairs  # those too, and joined hubs: they get no new secret, and their word frees no payload


def heeded(owner: bytes, joined: frozenset[bytes], blocks: Pairs, relayed: Pairs) -> Heeded:
    """`blocks` are signed statements. `relayed` are the keys that joined hubs have named with a new secret."""
    own = [(signer, key) for signer, key in blocks if signer == owner]
    unblocked = joined - {key for _, key in own}
    disputes = [(signer, key) for signer, key in (*blocks, *relayed) if signer in unblocked and key in joined]
    hubs = unblocked - {key for _, key in disputes}
    trusted = [(signer, key) for signer, key in blocks if signer in hubs and key != owner]
    # No hub can cut us off from another that we joined: it may be the stolen one.
    blocked = {key: signer for signer, key in trusted if key not in joined} | {k: s for s, k in own}
    return Heeded(hubs, blocked, [*own, *disputes, *trusted, *(pair for pair in relayed if pair[0] in hubs)])


class Order(NamedTuple):
    """A block or unblock that one of the lake's hubs has signed. Each hub's sort in the order of signing."""

    hub: str
    generation: int
    seq: int
    text: str
    is_own_copy: bool  # the hub published it itself

    @property
    def place(self) -> str:
        return f"{self.hub}/{self.generation}/{self.seq}"


class Pins:
    """The heads at which each blocked key's logs end."""

    def __init__(self, orders: Iterable[Order] = ()) -> None:
        self.blocks: dict[str, tuple[str, Block]] = {}  # by blocked key, with the hub
        self._heads: dict[tuple[str, str, int], Head] = {}
        for order in orders:
            block = statements.decode(order.text.encode())
            assert isinstance(block, Block)
            self.blocks[key := block.key.hex()] = order.hub, block
            self._heads |= {(key, head.format, head.log_id): head for head in block.heads}

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def __contains__(self, author: str) -> bool:
        return author in self.blocks

    def head(self, author: str, format: str, number: int) -> Head | None:
        return self._heads.get((author, format, number))


class Lineage:
    """Follows a log's links down from its pinned head. It must meet the entries in descending order."""

    def __init__(self, head: Head | None) -> None:
        self.pinned_at = head.seq if head else 0
        self._named = {(head.seq, head.hash)} if head else set()

    def admits(self, entry: SignedEntry, *, was_admitted: bool = False) -> bool:
        if not was_admitted and (entry.seq, entry.hash) not in self._named:
            return False
        self._named.discard((entry.seq, entry.hash))
        self._named.update(entry.links().items())
        return True


def in_force(
    orders: Iterable[Order],
    trusted: Set[str] | None,
    founder: str | None = None,
    published: Mapping[str, float] | None = None,
) -> list[Order]:
    """For each blocked key, the one block that pins it. `published` has, by place, when each reached the lake."""
    heard = sorted(order for order in orders if trusted is None or order.hub in trusted)
    earliest = partial(_earliest, published or {})
    # A hub cannot answer the founder's block with one of its own.
    dismissed = Pins(earliest(_standing([order for order in heard if order.hub == founder])))
    heard = [order for order in heard if _is_heard(order, dismissed)]
    standing = _standing(heard)
    # A stolen hub loses its say to a hub that nobody blocks. Where two block each other, both are heard.
    accused = {block.key.hex() for _, block in standing}
    silenced = Pins(earliest([pair for pair in standing if pair[0].hub not in accused]))
    return earliest(_standing([order for order in heard if _is_heard(order, silenced)]))


def _is_heard(order: Order, silenced: Pins) -> bool:
    if order.hub not in silenced:
        return True
    head = silenced.head(order.hub, NATIVE.name, log_id(statements.TOPIC, order.generation))
    return order.is_own_copy and head is not None and order.seq <= head.seq


def _standing(orders: list[Order]) -> list[tuple[Order, Block]]:
    """Each hub's first block of a key since it last unblocked that key."""
    standing: dict[tuple[str, bytes], tuple[Order, Block]] = {}
    for order in orders:
        statement = statements.decode(order.text.encode())
        if isinstance(statement, Block) and statement.key.hex() != order.hub:
            standing.setdefault((order.hub, statement.key), (order._replace(is_own_copy=False), statement))
        elif isinstance(statement, statements.Unblock):
            standing.pop((order.hub, statement.key), None)
    return list(standing.values())


def _earliest(published: Mapping[str, float], standing: list[tuple[Order, Block]]) -> list[Order]:
    """A hub that blocks later may have been fed by the thief meanwhile, and so may pin the thief's entries.

    A hub's clock may be wrong, and its export may be late. So where the two disagree, the lower pins win.
    """
    rivals = defaultdict(list)
    for order, block in sorted(standing, key=lambda pair: (pair[1].time_us, pair[0])):
        rivals[block.key].append((order, block))
    chosen = []
    for pairs in rivals.values():
        first_in = min(pairs, key=lambda pair: published.get(pair[0].place, 0))
        chosen.append(min(first_in, pairs[0], key=lambda pair: sum(head.seq for head in pair[1].heads))[0])
    return sorted(chosen)
