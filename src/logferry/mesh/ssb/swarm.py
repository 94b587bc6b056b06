"""What all of a node's SSB links share: one broadcast tree, and one picture of the home's feeds."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count, islice
from math import inf
from typing import NamedTuple, Protocol

from logferry.formats.ssb.graph import Stance, reach
from logferry.mesh.access import Rules
from logferry.mesh.budget import Budget
from logferry.protocols.ebt import Tree
from logferry.store import Store
from logferry.store.foreign import ForeignLog

MAX_FEEDS = 100_000
MAX_LINKS_OF_A_PEER = 4


class Graph(NamedTuple):
    revision: int
    wanted: dict[bytes, None]  # nearest first
    blocks: set[tuple[bytes, bytes]]
    left_out: int
    roots: dict[bytes, int]
    consulted: set[bytes]  # the authors whose contacts decided `wanted`


class View(NamedTuple):
    """What has changed in the home. Views may be applied in any order."""

    arrival: int
    feeds: list[ForeignLog]
    graph: Graph | None


class Member(Protocol):
    peer: bytes

    def wake(self) -> None: ...

    def dismiss(self, reason: str) -> None: ...

    def feeds_grew(self, feeds: list[bytes]) -> None: ...

    def graph_changed(self, newly_wanted: list[bytes]) -> None: ...


def _revision(store: Store) -> int:
    return store.ssb.graph_revision() + store.access.revision()


def _blocks(store: Store, own: bytes, joined: frozenset[bytes]) -> set[tuple[bytes, bytes]]:
    """SSB's own, and those that `block` makes."""
    adopted = Rules.read(store, own, b"", joined).blocked
    return {*store.ssb.blocks(), *store.access.blocks(), *((own, key) for key in adopted)}


def read_graph(store: Store, own: bytes, joined: frozenset[bytes] = frozenset()) -> Graph:
    feeds, consulted = store.ssb, set[bytes]()

    def edges(author: bytes) -> list[tuple[bytes, Stance]]:
        consulted.add(author)
        return feeds.edges(author)

    shunned = {target for target, stance in edges(own) if stance == Stance.BLOCK and target != own}
    distances, roots = {own: -1}, feeds.roots()
    for root, hops in roots.items():
        for feed, distance in reach(root, hops, edges, shunned).items():
            distances[feed] = min(distance, distances.get(feed, distance))
    wanted = dict.fromkeys(islice(sorted(distances, key=distances.__getitem__), MAX_FEEDS))
    left_out = len(distances) - len(wanted)
    return Graph(_revision(store), wanted, _blocks(store, own, joined), left_out, roots, consulted)


def _read_view(own: bytes, joined: frozenset[bytes], arrival: int, known: Graph, store: Store) -> View:
    changed, revision = list(store.ssb.changed_after("", arrival)), _revision(store)
    if revision <= known.revision:
        graph = None
    elif (
        known.wanted
        and known.consulted.isdisjoint(log.name.author for log in changed)
        and known.roots == store.ssb.roots()
    ):
        # Most feeds lie on the graph's rim, where only their blocks matter.
        graph = known._replace(revision=revision, blocks=_blocks(store, own, joined))
    else:
        graph = read_graph(store, own, joined)
    return View(store.last_arrival(), changed, graph)


class Swarm:
    """In the tree a link goes by a seat, and not by its peer's key, so that a peer may have several links."""

    def __init__(self, own: bytes, joined: frozenset[bytes] = frozenset()) -> None:
        self.own = own
        self.budget = Budget()
        self._joined = joined  # the native hubs whose blocks are adopted
        self.tree: Tree[bytes] = Tree(own)
        self.graph = Graph(-1, {}, set(), 0, {}, set())
        self.deadline = inf
        self._arrival = 0
        self._logs: dict[bytes, ForeignLog] = {}
        self._members: dict[Member, None] = {}
        self._seats: dict[bytes, bytes] = {}  # with their peers
        self._numbers = count()

    def height(self, feed: bytes) -> int:
        """How much of it is on disk, and not withheld."""
        return self.tree.clock.get(feed, 0)

    def log(self, feed: bytes) -> ForeignLog:
        return self._logs[feed]

    def hides(self, feed: bytes, peer: bytes) -> bool:
        return feed != peer and (feed, peer) in self.graph.blocks

    def refuses(self, peer: bytes) -> bool:
        return self.hides(self.own, peer)

    def shares(self, feed: bytes, peer: bytes) -> bool:
        return feed in self.graph.wanted and not self.hides(feed, peer)

    def reader(self) -> Callable[[Store], View]:
        """Any thread may call this. The arrival is read first, so it is never newer than the graph."""
        return partial(_read_view, self.own, self._joined, self._arrival, self.graph)

    def apply(self, view: View, now: float) -> None:
        grown = []
        for log in view.feeds:
            known = self._logs.get(feed := log.name.author)
            if known is None or log.changed > known.changed:  # `check` can make a feed shorter
                self._logs[feed] = log
                self.tree.appended(feed, log.served_height, now)
                grown.append(feed)
        is_new_graph = view.graph is not None and view.graph.revision > self.graph.revision
        if view.graph and is_new_graph:
            self._adopt(view.graph, now)
        self._arrival = max(self._arrival, view.arrival)
        for member in self._members:
            member.feeds_grew(grown)
        if grown or is_new_graph:
            self.stir()

    def join(self, member: Member) -> None:
        self._members[member] = None
        self.budget.links = len(self._members)
        same = [other for other in self._members if other.peer == member.peer]
        if len(same) > MAX_LINKS_OF_A_PEER:
            same[0].dismiss(f"the peer has opened {MAX_LINKS_OF_A_PEER} newer links")

    def leave(self, member: Member) -> None:
        self._members.pop(member, None)
        self.budget.links = len(self._members)

    def sit(self, peer: bytes, is_requestor: bool, saved_clock: Mapping[bytes, int], now: float) -> bytes:
        seat = b"%d" % next(self._numbers)
        self._seats[seat] = peer
        self._block(seat, self.graph.blocks, True, now)
        self.tree.connect(seat, now, is_client=is_requestor, saved_clock=saved_clock)
        return seat

    def rise(self, seat: bytes, now: float) -> dict[bytes, int]:
        """Returns the clock to save."""
        clock = self.tree.disconnect(seat, now)
        self._block(seat, self.graph.blocks, False, now)
        del self._seats[seat]
        self.stir()
        return clock

    def tick(self, now: float) -> None:
        if now >= self.deadline:
            self.tree.tick(now)
            self.stir()

    def stir(self) -> None:
        """The tree has changed, so any link may have something to send."""
        self.deadline = self.tree.deadline
        for member in self._members:
            member.wake()

    def _adopt(self, graph: Graph, now: float) -> None:
        old, self.graph = self.graph, graph
        made, lifted = graph.blocks - old.blocks, old.blocks - graph.blocks
        for seat in self._seats:
            self._block(seat, made, True, now)
            self._block(seat, lifted, False, now)
        before, after = ({}, {}) if graph.wanted is old.wanted else (old.wanted, graph.wanted)
        newly_wanted = [feed for feed in after if feed not in before]
        for feed in before:
            if feed not in after:
                self.tree.request(feed, False, now)
        for feed in newly_wanted:
            self.tree.request(feed, True, now)
        for member in list(self._members):
            if self.refuses(member.peer):
                member.dismiss("this node blocks that peer")
            else:
                member.graph_changed(newly_wanted + [feed for feed, peer in lifted if peer == member.peer])

    def _block(self, seat: bytes, blocks: Iterable[tuple[bytes, bytes]], is_on: bool, now: float) -> None:
        peer = self._seats[seat]
        for feed, target in blocks:
            if target == peer != feed:
                self.tree.block(feed, seat, is_on, now)
