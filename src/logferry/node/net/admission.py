"""Which connections of one port stay: bounds on their number, their rate, and the memory that they hold."""

import logging
from collections import OrderedDict
from typing import Any, NamedTuple

from logferry.mesh.context import SHUTTING_DOWN
from logferry.node.net.connection import Driver

HANDSHAKE_BURST, HANDSHAKES_A_SECOND = 2000, 200  # of one address, behind which a whole fleet may be
WARNING_BURST, WARNINGS_A_MINUTE = 20, 6  # about connections that never proved a key
FREE_BUFFER_BYTES = 1 << 20  # of each link
MAX_BUFFERED_BYTES = 128 << 20  # of all, beyond that
_MAX_HOSTS = 4096

logger = logging.getLogger("logferry")

_Connection = Driver[Any]


class Bounds(NamedTuple):
    connections: int
    handshakes: int
    links: int
    links_of_a_key: int


class _Bucket:
    def __init__(self, burst: int, per_second: float, now: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._at = float(burst), now

    def take(self, now: float) -> bool:
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._per_second), now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class Admission:
    """Those who have not shown that they know the secret make room first, so they cannot lock devices out."""

    def __init__(self, bounds: Bounds, now: float) -> None:
        self._bounds = bounds
        self._silent: OrderedDict[_Connection, None] = OrderedDict()  # each of these has the oldest first
        self._greeted: OrderedDict[_Connection, None] = OrderedDict()
        self._links: dict[_Connection, None] = {}
        self._hosts: OrderedDict[str, _Bucket] = OrderedDict()
        self._excess: dict[_Connection, int] = {}
        self._warnings = _Bucket(WARNING_BURST, WARNINGS_A_MINUTE / 60, now)
        self._unsaid = 0

    def accept(self, connection: _Connection) -> None:
        bounds, handshakes = self._bounds, len(self._silent) + len(self._greeted)
        victim = None
        if handshakes >= min(bounds.handshakes, bounds.connections - len(self._links)):
            victim = next(iter(self._silent or self._greeted), connection)
        self._silent[connection] = None
        if victim:
            self._close(victim, "there are too many connections")

    def review(self, connection: _Connection, now: float) -> None:
        """After each of its steps, also if we dialled it."""
        link = connection.link
        if link.is_closed:
            self._forget(connection)
        elif connection in self._silent and link.knows_secret:
            self._greet(connection, now)
        if connection in self._greeted and link.peer:
            self._link(connection)
        if not link.is_closed:
            self._weigh(connection)

    def warn(self, connection: _Connection, now: float) -> None:
        """Of its failure. Noise must not fill the log."""
        if connection.link.failure == SHUTTING_DOWN:
            logger.info("%s: closed, since this node is stopping", connection)
        elif connection.link.peer:
            logger.warning("%s: %s", connection, connection.link.failure)
        elif self._warnings.take(now):
            unsaid = f" ({self._unsaid:,} more failed handshakes were not logged)" if self._unsaid else ""
            logger.warning("%s: %s%s", connection, connection.link.failure, unsaid)
            self._unsaid = 0
        else:
            self._unsaid += 1

    def _greet(self, connection: _Connection, now: float) -> None:
        host = connection.address.rpartition(":")[0]
        bucket = self._hosts.pop(host, None) or _Bucket(HANDSHAKE_BURST, HANDSHAKES_A_SECOND, now)
        self._hosts[host] = bucket
        if len(self._hosts) > _MAX_HOSTS:
            self._hosts.popitem(last=False)
        if bucket.take(now):
            self._greeted[connection] = self._silent.pop(connection)
        else:
            self._close(connection, f"its address makes over {HANDSHAKES_A_SECOND} handshakes a second")

    def _link(self, connection: _Connection) -> None:
        bounds = self._bounds
        self._links[connection] = self._greeted.pop(connection)
        same = [other for other in self._links if other.link.peer == connection.link.peer]
        if len(same) > bounds.links_of_a_key:
            self._close(
                same[0], f"the same key has opened {bounds.links_of_a_key} newer links", may_pass=False
            )
        elif len(self._links) > bounds.links:
            self._close(connection, f"the node has {bounds.links} links already, which is its limit")

    def _weigh(self, connection: _Connection) -> None:
        excess = connection.buffered - FREE_BUFFER_BYTES
        if excess <= 0:
            self._excess.pop(connection, None)
            return
        self._excess[connection] = excess
        while sum(self._excess.values()) > MAX_BUFFERED_BYTES:
            largest = max(self._excess, key=self._excess.__getitem__)
            held = f"unfinished and unread messages take over {MAX_BUFFERED_BYTES:,} bytes"
            self._close(largest, f"{held}, and this link had the most")
            largest.drop_unsent()

    def _close(self, connection: _Connection, reason: str, may_pass: bool = True) -> None:
        self._forget(connection)
        connection.close(reason, may_pass)

    def _forget(self, connection: _Connection) -> None:
        for each in (self._silent, self._greeted, self._links, self._excess):
            each.pop(connection, None)
