"""The tree itself: for each feed, the one peer that sends it to us."""

import heapq
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import Generic, NamedTuple, TypeVar

P = TypeVar("P", bound=Hashable)
F = TypeVar("F", bound=Hashable)

TIMEOUT_SECONDS = 3.0
_MOST_DOUBLINGS = 4


class Switch(NamedTuple, Generic[P, F]):
    peer: P
    feed: F
    is_on: bool  # off means that it stalled


@dataclass(slots=True)
class _Branch(Generic[P]):
    supplier: P
    rivals: dict[P, None] = field(default_factory=dict)  # other peers that are ahead, next in turn first
    deadline: float = inf
    timer: float = inf  # when its earliest timer fires
    stalls: int = 0  # since the last delivery
    proven: P | None = None  # who made that delivery
    is_proven_level: bool = False  # it has sent all that it had


class Suppliers(Generic[P, F]):
    """A peer is chosen only while it is ahead of us, so the choices of a network never form a cycle.

    It stays until it leaves, or delivers nothing for `timeout` seconds while another peer is ahead.
    """

    def __init__(self, timeout: float = TIMEOUT_SECONDS) -> None:
        self.timeout = timeout
        self._branches: dict[F, _Branch[P]] = {}
        self._timers: list[tuple[float, int, F, _Branch[P]]] = []  # a heap; a timer may be early, never late
        self._order = count()
        self._switches: list[Switch[P, F]] = []

    @property
    def deadline(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def supplies(self, peer: P, feed: F) -> bool:
        return (branch := self._branches.get(feed)) is not None and branch.supplier == peer

    def ahead(self, peer: P, feed: F, now: float) -> bool:
        """The peer has something that we lack. True if it is the supplier; otherwise a `Switch` may follow."""
        branch = self._branches.setdefault(feed, _Branch(peer))
        is_back = branch.is_proven_level and branch.proven == peer
        branch.is_proven_level &= not is_back
        if branch.supplier != peer:
            branch.rivals[peer] = None
            if branch.deadline == inf:
                self._restart_timer(feed, branch, now)
            if is_back:  # or it would wait its turn behind every peer that claims much and sends nothing
                branch.rivals = {peer: None} | branch.rivals
                branch.deadline = min(branch.deadline, now + self.timeout)
                self._set_timer(feed, branch)
        return branch.supplier == peer

    def level(self, peer: P, feed: F) -> None:
        """We now hold all that the peer has. A supplier stays one."""
        if branch := self._branches.get(feed):
            branch.rivals.pop(peer, None)
            branch.is_proven_level |= branch.proven == peer
            if not branch.rivals:
                branch.deadline = inf

    def delivered(self, peer: P, feed: F, now: float) -> None:
        if (branch := self._branches.get(feed)) and branch.supplier == peer:
            branch.stalls, branch.proven, branch.is_proven_level = 0, peer, False
            self._restart_timer(feed, branch, now)

    def leave(self, peer: P, feed: F, now: float) -> None:
        """The peer has gone, or is no longer asked for this feed. A rival takes its place at once."""
        self.level(peer, feed)
        if (branch := self._branches.get(feed)) and branch.proven == peer:
            branch.proven, branch.is_proven_level = None, False
        if branch and branch.supplier == peer:
            if branch.rivals:
                self._promote(feed, branch, now)
            else:
                del self._branches[feed]

    def tick(self, now: float) -> None:
        while self.deadline <= now:
            due, _, feed, branch = heapq.heappop(self._timers)
            if due != branch.timer:
                continue
            branch.timer = inf
            if branch.deadline > now:
                self._set_timer(feed, branch)
                continue
            # It may be our own link or disk that is slow, so each stall in a row gets longer.
            branch.stalls += 1
            self._switches.append(Switch(branch.supplier, feed, False))
            self._promote(feed, branch, now)

    def take_switches(self) -> list[Switch[P, F]]:
        switches, self._switches = self._switches, []
        return switches

    def _promote(self, feed: F, branch: _Branch[P], now: float) -> None:
        branch.supplier = next(iter(branch.rivals))
        del branch.rivals[branch.supplier]
        self._switches.append(Switch(branch.supplier, feed, True))
        self._restart_timer(feed, branch, now)

    def _restart_timer(self, feed: F, branch: _Branch[P], now: float) -> None:
        patience = self.timeout * 2 ** min(max(0, branch.stalls - 1), _MOST_DOUBLINGS)
        branch.deadline = now + patience if branch.rivals else inf
        self._set_timer(feed, branch)

    def _set_timer(self, feed: F, branch: _Branch[P]) -> None:
        if branch.deadline < branch.timer:
            branch.timer = branch.deadline
            heapq.heappush(self._timers, (branch.deadline, next(self._order), feed, branch))
