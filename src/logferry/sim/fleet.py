"""The machines of a run, and all that can be done to them."""

from collections.abc import Callable
from functools import partial
from random import Random

from logferry.formats import bamboo
from logferry.formats.keys import KeyPair
from logferry.formats.reading_keys import Grant, ReadingKey, founders_secret
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.replica import Arrival, Arrivals, check, ingest
from logferry.replica.author import Author
from logferry.sim.clock import Clock
from logferry.sim.custody import Cause
from logferry.sim.machine import Machine
from logferry.sim.network import Network
from logferry.sim.process import Process
from logferry.sim.scenario import Fault, Kind, Scenario
from logferry.sim.watch import Watch
from logferry.store import Store
from logferry.store.entries import MAX_INLINE_BYTES
from logferry.store.logs import StoredLog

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
        self.has_hub = not scenario.faults or self.random.random() < 0.6
        self.has_carriers = Fault.CARRY in scenario.faults and self.has_hub and self.random.random() < 0.7

    @property
    def has_faults(self) -> bool:
        return self.clock.now < self.calm_at

    @property
    def has_room(self) -> bool:
        """For a newcomer. A run's cost grows with the square of its nodes."""
        return sum(not host.has_left for host in self.hosts) < self.scenario.nodes * 5 // 4 + 1

    def is_relied_on(self, host: Machine) -> bool:
        """The hub and the relay stay, and at the addresses that their devices have."""
        return host.number < self.has_hub + self.has_carriers

    def add_host(
        self, *inviters: Machine, is_honest: bool = True, follows: list[Follow] | None = None
    ) -> Machine:
        is_varied = bool(self.scenario.faults)
        may_be_device = is_varied and self.has_hub and self.hosts and is_honest and not follows
        kind = self.random.choice([Kind.MEMBER] * 3 + list(Kind)) if may_be_device else Kind.MEMBER
        takes_all = not is_honest or (self.has_hub and not self.hosts) or not is_varied
        follows = follows or ([Follow(EVERYTHING)] if takes_all else self._follows())
        hubs = list(inviters) if kind is Kind.MEMBER else self.hosts[:1]
        key = KeyPair(self.random.randbytes(32))
        commit_seconds = self.random.choice([0.002, 0.02, 0.2]) if is_varied else 0.005
        topic = _TOPICS[len(self.hosts) % len(_TOPICS)]
        host = Machine(len(self.hosts), kind, hubs, key, topic, commit_seconds, self.clock, is_honest)
        if self.has_carriers:
            self._give_ticket(host, follows)
        for follow in follows:
            host.store.interests.follow(follow)
        return self.plug_in(host)

    def _give_ticket(self, host: Machine, follows: list[Follow]) -> None:
        """The first is the founder and the second a relay. Most devices can reach only a relay."""
        founder = (self.hosts or [host])[0].key
        is_reader = host.number == 0 or (host.number > 1 and self.random.random() < 0.3)
        host.reading_key = Grant(
            ReadingKey.make(founder, 0), founders_secret(founder, 0) if is_reader else None
        )
        host.store.readers.pin_founder(founder.public)
        if host.number == 1:
            host.kind, follows[:] = Kind.MEMBER, [Follow(EVERYTHING)]
        elif is_reader:
            host.hubs = self.hosts[:1]  # a carrier cannot invite it
        elif host.is_honest and self.random.random() < 0.7:
            host.kind = self.random.choice([Kind.DIAL_ONLY, Kind.LEAF, Kind.CRON])
            host.hubs = self.hosts[1:2]

    def plug_in(self, host: Machine) -> Machine:
        host.on_act = partial(self._acted, host)
        self.hosts.append(host)
        self.start(host)
        return host

    def start(self, host: Machine) -> None:
        if host not in self.running and not host.has_left:
            self.running[host] = Process(host, self.network, self.watch, self._listeners, self.scenario)
            if host.kind is Kind.MEMBER:
                self._listeners[host.address] = self.running[host]

    def crash(self, host: Machine, is_silent: bool = False) -> None:
        if process := self.running.pop(host, None):
            self._listeners.pop(host.address, None)
            process.is_alive = False
            for socket in process.sockets:
                socket.sever(is_silent)

    def restore(self, host: Machine, image: bytes) -> None:
        self.crash(host)
        with self.watch.destroying(host, Cause.FAULT):
            host.store.close()
            host.store = Store(host.store.home, image)
            host.restores += 1

    def append(self, host: Machine, payloads: list[bytes]) -> None:
        fits = (
            bool(self.scenario.faults) and sum(map(len, payloads)) < MAX_INLINE_BYTES // 2
        )  # it has no files
        batch = fits and self.random.random() < 0.3
        host.act(lambda store, now: Author(store, host.key, host.topic, now).extend(payloads, batch=batch))

    def carry(self, source: Machine, destination: Machine, log: StoredLog, first: int) -> None:
        """By hand, from entry `first` on. Only what the destination follows is taken."""
        if not destination.is_reader:
            return
        rows = source.store.entries.page(log.id, first, log.top, 1 << 62)
        arrivals = [
            Arrival(bamboo.decode(row.encoded), None if row.payload is None else row.inline) for row in rows
        ]
        with destination.store.transaction():
            ingest(
                destination.store,
                destination.key.public,
                check(Arrivals(log.name, arrivals)),
                destination.wall_time,
            )
        self.changed(destination)

    def soon(self, seconds: float, action: Callable[[], None]) -> None:
        """Within so many seconds, unless the faults have stopped by then."""
        self.clock.after(self.random.uniform(0, seconds), lambda: action() if self.has_faults else None)

    def lasts(self) -> float:
        return self.random.choice([0.1, 2, 10, 100]) * self.random.random()

    def peers_of(self, host: Machine) -> list[Machine]:
        """Those that it has joined or heard from."""
        known = host.joined | {lag.key for lag in host.store.peers.lags()}
        return [other for other in self.staying() if other.key.public in known - {host.key.public}]

    def _acted(self, host: Machine, before: int) -> None:
        self.watch.signed(host, before)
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
