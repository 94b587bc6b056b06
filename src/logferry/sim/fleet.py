"""The machines of a run, and all that can be done to them."""

from random import Random

from logferry.formats.keys import KeyPair
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.replica.author import Author
from logferry.sim.clock import Clock
from logferry.sim.machine import Machine
from logferry.sim.network import Network
from logferry.sim.process import Process
from logferry.sim.scenario import Kind, Scenario
from logferry.sim.watch import Watch
from logferry.store import Store

_TOPICS = ("readings", "alarms")


class Fleet:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.clock, self.random = Clock(), Random(scenario.seed)
        self.network = Network(self.clock, self.random, scenario.conditions)
        self.watch = Watch(self.clock)
        self.hosts: list[Machine] = []
        self.running: dict[Machine, Process] = {}
        self.calm_at = scenario.seconds
        self._listeners: dict[str, Process] = {}
        # Devices that do not gossip need a hub. Without one, members must find their topic's followers.
        self.has_hub = not scenario.faults or self.random.random() < 0.5

    @property
    def has_faults(self) -> bool:
        return self.clock.now < self.calm_at

    def add_host(self, *inviters: Machine, is_honest: bool = True) -> Machine:
        is_varied = bool(self.scenario.faults)
        may_be_device = is_varied and self.has_hub and self.hosts and is_honest
        kind = self.random.choice([Kind.MEMBER] * 3 + list(Kind)) if may_be_device else Kind.MEMBER
        takes_all = not is_honest or (self.has_hub and not self.hosts) or not is_varied
        follows = [Follow(EVERYTHING)] if takes_all else self._follows()
        hubs = list(inviters) if kind is Kind.MEMBER else self.hosts[:1]
        key = KeyPair(self.random.randbytes(32))
        commit_seconds = self.random.choice([0.002, 0.02, 0.2]) if is_varied else 0.005
        host = Machine(len(self.hosts), kind, hubs, key, commit_seconds, is_honest)
        for follow in follows:
            host.store.interests.follow(follow)
        self.hosts.append(host)
        self.start(host)
        return host

    def start(self, host: Machine) -> None:
        if host not in self.running and not host.has_left:
            self.running[host] = Process(
                host, self.network, self.watch, self._listeners, self.scenario.gossip_seconds
            )
            if host.kind is Kind.MEMBER:
                self._listeners[host.address] = self.running[host]

    def crash(self, host: Machine, is_silent: bool = False) -> None:
        if process := self.running.pop(host, None):
            self._listeners.pop(host.address, None)
            process.is_alive = False
            for socket in process.sockets:
                socket.sever(is_silent)

    def restore(self, host: Machine) -> None:
        self.crash(host)
        host.store.close()
        host.store = Store(host.store.home, host.backup or b"")
        host.restores += 1
        self.watch.restored(host)

    def append(self, host: Machine, payloads: list[bytes]) -> None:
        topic = _TOPICS[host.number % len(_TOPICS)]
        with host.store.transaction():
            author = Author(host.store, host.key, topic, host.wall_time(self.clock.now))
            self.watch.signed(host, author.name, author.extend(payloads))
        self.changed(host)

    def changed(self, host: Machine) -> None:
        if process := self.running.get(host):
            process.changed()
        else:
            self.watch.inspect(host)

    def members(self) -> list[Machine]:
        return [host for host in self.staying() if host.kind is Kind.MEMBER]

    def payloads(self, count: int) -> list[bytes]:
        size = self.scenario.entry_bytes
        sizes = [0, 20, 200, 200, 200, 5000, 70_000] if size is None else [size]
        return [self.random.randbytes(self.random.choice(sizes)) for _ in range(count)]

    def staying(self) -> list[Machine]:
        return [host for host in self.hosts if host.is_honest and not host.has_left]

    def _follows(self) -> list[Follow]:
        topic, author = (
            self.random.choice(_TOPICS),
            self.random.choice(self.hosts).key.public if self.hosts else None,
        )
        whole = [[], [Follow(EVERYTHING)], [Follow(Scope(None, author))], *[[Follow(Scope(topic))]] * 4]
        return self.random.choice(
            [*whole, [Follow(Scope(topic), tail=2)], [Follow(EVERYTHING, max_payload=100)]]
        )
