"""Comparing the end of our own feed with a peer's copy.

Notes carry no hashes, so equal numbers can hide a fork; and they say nothing of a feed that the peer has unfollowed.
"""

from logferry.errors import Violation
from logferry.formats.ssb import canonical, messages
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.intake import Intake
from logferry.mesh.ssb.swarm import Swarm
from logferry.protocols.ssb import calls


class OwnFeedCheck:
    """Asks for our last message and all after it. The intake then stores what is new, or finds the fork."""

    def __init__(self, link: Context, swarm: Swarm, intake: Intake) -> None:
        self.stream: int | None = None
        self.is_done = False
        self._link = link
        self._swarm = swarm
        self._intake = intake
        self._next = 1

    def ask(self) -> None:
        if self.stream is None:
            self._next = max(1, self._swarm.height(self._swarm.own))
            options = calls.history_options(self._swarm.own, self._next)
            self.stream = self._link.rpc.call(calls.HISTORY, "source", options)

    def receive(self, body: bytes) -> None:
        value, position = canonical.parse(body), (self._swarm.own, self._next)
        if messages.claimed_position(value) != position:
            raise Violation(
                "history-wrong-feed", "the peer's history of this node's feed holds something else"
            )
        self._next += 1
        self._intake.take(*position, value, len(body))
