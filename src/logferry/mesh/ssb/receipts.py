"""Finding out what a peer has stored. SSB has no acknowledgement, so a link that wants to end has to ask."""

from collections.abc import Callable
from math import inf

from logferry.formats.ssb import canonical, messages
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.swarm import Swarm
from logferry.protocols.ssb import calls

_FIRST_PAUSE, _LONGEST_PAUSE = 0.15, 2.0
_PROBES_AT_ONCE = 64


class Receipts:
    """Asks for `ebt.clock`; where the peer lacks that, for the last message of each feed in doubt."""

    def __init__(self, link: Context, swarm: Swarm, on_receipt: Callable[[bytes, int], None]) -> None:
        self.held: dict[bytes, int] = {}
        self.gains = 0
        self.deadline = inf
        self.has_clock = True
        self.calls: dict[int, bytes | None] = {}  # each with the feed that it probes
        self._link = link
        self._swarm = swarm
        self._on_receipt = on_receipt
        self._unprobed: list[bytes] = []
        self._pause = _FIRST_PAUSE

    def postpone(self) -> None:
        """Messages are still moving."""
        self.deadline, self._pause = inf, _FIRST_PAUSE

    def inquire(self, in_doubt: Callable[[], list[bytes]]) -> None:
        link = self._link
        if link.now >= self.deadline:
            self.deadline, self._pause = inf, min(1.5 * self._pause, _LONGEST_PAUSE)
            if self.has_clock:
                self.calls[link.rpc.call(calls.CLOCK, "async")] = None
            else:
                self._unprobed = [feed for feed in in_doubt() if self._swarm.height(feed)]
        while self._unprobed and len(self.calls) < _PROBES_AT_ONCE:
            feed = self._unprobed.pop()
            options = calls.history_options(feed, self._swarm.height(feed), only_one=True)
            self.calls[link.rpc.call(calls.HISTORY, "source", options)] = feed
        if not self.calls and self.deadline == inf:
            self.deadline = link.now + self._pause

    def receive(self, call: int, body: bytes) -> None:
        value = canonical.parse(body)
        if self.calls[call] is None:
            del self.calls[call]
            for feed, seq in calls.decode_clock(value).items():
                self._note(feed, seq)
        elif (position := messages.claimed_position(value)) and position[0] == self.calls[call]:
            self._note(*position)

    def end(self, call: int) -> None:
        if self.calls.pop(call) is None:
            self.has_clock = False

    def _note(self, feed: bytes, seq: int) -> None:
        height = self._swarm.height(feed)
        if height or feed in self._swarm.graph.wanted:
            self.gains += min(seq, height) > self.held.get(feed, 0)
            self.held[feed] = max(seq, self.held.get(feed, 0))
            self._on_receipt(feed, seq)
