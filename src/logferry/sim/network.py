"""The virtual network: datagrams that can be lost and reordered, and streams that can only be late."""

from collections import deque
from collections.abc import Callable
from hashlib import blake2b
from random import Random
from typing import NamedTuple

from logferry.sim.clock import Clock

_SEGMENT_BYTES = 1400
_RESEND_SECONDS = 0.2
_LARGEST_READ = 64 << 10
_LONGEST_READ_SECONDS = 2


class Conditions(NamedTuple):
    delay: float  # one way, in seconds; each pair of hosts gets between half and one and a half times this
    bytes_per_second: float  # of each direction of each stream
    loss: float


class Network:
    def __init__(self, clock: Clock, random: Random, conditions: Conditions) -> None:
        self.clock, self.random, self.conditions = clock, random, conditions
        self.cuts: list[
            tuple[frozenset[int], frozenset[int]]
        ] = []  # nothing passes from the first to the second
        self.trace = blake2b(digest_size=16)
        self.stream_bytes = self.datagram_bytes = 0

    def passes(self, source: int, destination: int) -> bool:
        return not any(source in senders and destination in receivers for senders, receivers in self.cuts)

    def delay(self, one: int, other: int) -> float:
        return self.conditions.delay * (0.5 + (one + 1) * (other + 1) * 0.618 % 1)

    def record(self, source: int, destination: int, data: bytes) -> None:
        self.trace.update(b"%r %d %d " % (self.clock.now, source, destination) + data)

    def send_datagram(self, source: int, destination: int, data: bytes, deliver: Callable[[], None]) -> None:
        self.datagram_bytes += len(data)
        self.record(source, destination, data)
        if self.passes(source, destination) and self.random.random() >= self.conditions.loss:
            self.clock.after(self.delay(source, destination) * self.random.uniform(1, 3), deliver)


class Pipe:
    """One direction of a TCP connection. `deliver` gets empty bytes at its end."""

    def __init__(
        self, network: Network, source: int, destination: int, deliver: Callable[[bytes], None]
    ) -> None:
        self.queued = 0
        self.is_dead = False  # one of its machines has lost power, so nothing arrives, not even its end
        self._network, self._ends, self._deliver = network, (source, destination), deliver
        self._chunks: deque[tuple[float, bytes]] = deque()
        self._free_at = 0.0

    def write(self, data: bytes) -> None:
        network = self._network
        network.stream_bytes += len(data)
        network.record(*self._ends, data)
        # On a slow link bytes trickle in. One late lump would look like silence.
        start, most = (
            0,
            min(_LARGEST_READ, round(_LONGEST_READ_SECONDS * network.conditions.bytes_per_second)),
        )
        while True:
            size = min(most, network.random.choice([most, most, network.random.randrange(1, 3000)]))
            self._queue(data[start : start + size])
            if (start := start + size) >= len(data):
                return

    def _queue(self, data: bytes) -> None:
        network, conditions = self._network, self._network.conditions
        delay = network.delay(*self._ends)
        self._free_at = max(self._free_at, network.clock.now) + len(data) / conditions.bytes_per_second
        if network.random.random() >= (1 - conditions.loss) ** (1 + len(data) // _SEGMENT_BYTES):
            self._free_at += _RESEND_SECONDS + 2 * delay
        self.queued += len(data)
        self._chunks.append((self._free_at + delay, data))
        if len(self._chunks) == 1:
            network.clock.at(self._chunks[0][0], self._arrive)

    def _arrive(self) -> None:
        network, (source, destination) = self._network, self._ends
        if self.is_dead:
            return
        if not (network.passes(source, destination) and network.passes(destination, source)):
            network.clock.after(1, self._arrive)
            return
        _, data = self._chunks.popleft()
        self.queued -= len(data)
        if self._chunks:
            network.clock.at(self._chunks[0][0], self._arrive)
        self._deliver(data)
