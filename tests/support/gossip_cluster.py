"""Gossip alone, among many nodes, with delay, loss and splits."""

from collections.abc import Callable
from functools import partial
from random import Random

from logferry.formats.keys import KeyPair
from logferry.protocols.gossip import Gossiper, Settings, Status, events, next_generation
from logferry.sim.clock import Clock


class Cluster:
    def __init__(self, seed: int, settings: Settings = Settings(secret=bytes(32)), loss: float = 0) -> None:  # noqa: B008
        self.clock = Clock()
        self.loss = loss
        self.can_reach: Callable[[str, str], bool] = lambda source, destination: True
        self.nodes: dict[str, Gossiper] = {}  # the living
        self.largest_datagram = self.bytes_sent = 0
        self.false_downs = 0
        self._settings = settings
        self._random = Random(seed)
        self._started = 0

    def start(self, *seeds: str, key: KeyPair | None = None, generation: int = 0) -> str:
        self._started += 1
        address = f"10.0.{self._started // 250}.{self._started % 250}:7654"
        self.nodes[address] = node = Gossiper(
            address,
            generation or next_generation(0, 1.8e9 + self.clock.now),
            Random(self._random.random()),
            self.clock.now,
            seeds=seeds,
            key=key or KeyPair(self._random.randbytes(32)),
            dial_address=address,
            settings=self._settings,
        )
        self.clock.at(node.deadline, partial(self._tick, address))
        return address

    def run(self, rounds: float) -> None:
        self.clock.run(rounds * self._settings.interval)

    def rounds_until(self, condition: Callable[[], bool], limit: int = 1000) -> int | None:
        for rounds in range(1, limit + 1):
            self.run(1)
            if condition():
                return rounds
        return None

    def sees_up(self, observer: str) -> set[str]:
        return {m.address for m in self.nodes[observer].members.values() if m.status is Status.UP}

    def all_hold(self, owner: str, key: bytes, value: bytes) -> bool:
        known = (node.members.get(owner) for address, node in self.nodes.items() if address != owner)
        return all(member and member.get(key) == value for member in known)

    def _tick(self, address: str) -> None:
        if node := self.nodes.get(address):
            node.tick(self.clock.now)
            self._flush(address, node)
            self.clock.at(node.deadline, partial(self._tick, address))

    def _deliver(self, source: str, destination: str, data: bytes) -> None:
        if node := self.nodes.get(destination):
            node.receive(data, source, self.clock.now)
            self._flush(destination, node)

    def _flush(self, address: str, node: Gossiper) -> None:
        self.false_downs += sum(
            isinstance(e, events.Left) and e.address in self.nodes for e in node.take_events()
        )
        for destination, data in node.take_datagrams():
            self.largest_datagram = max(self.largest_datagram, len(data))
            self.bytes_sent += len(data)
            if self._random.random() >= self.loss and self.can_reach(address, destination):
                self.clock.after(
                    self._random.uniform(0.001, 0.01), partial(self._deliver, address, destination, data)
                )
