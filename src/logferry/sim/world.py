"""One run: a fleet writes under faults, the faults stop, and it must then converge."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.sim.clock import Clock
from logferry.sim.faults import ACTIONS
from logferry.sim.host import Host
from logferry.sim.network import Network
from logferry.sim.process import Process
from logferry.sim.scenario import Kind, Scenario
from logferry.sim.watch import Watch, disagreement

SETTLE_SECONDS = 1500  # a leaf takes 600 to notice that its hub has lost power

_TOPICS = ("readings", "alarms")
_FAULT_EVERY_SECONDS = 3


@dataclass(frozen=True)
class Result:
    converged: bool
    violations: list[str]
    trace: str
    settle_seconds: float
    delivery_seconds: list[float]  # of each payload at each node, in order
    link_bytes: int
    gossip_bytes: int
    redundancy: float  # entries that a link brought again, for each that was new


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.clock, self.random = Clock(), Random(scenario.seed)
        self.network = Network(self.clock, self.random, scenario.conditions)
        self.watch = Watch(self.clock)
        self.hosts: list[Host] = []
        self.addresses: dict[str, Host] = {}
        self.calm_at = scenario.seconds
        # Devices that do not gossip need a hub. Without one, members must find their topic's followers.
        self._has_hub = not scenario.faults or self.random.random() < 0.5

    @property
    def has_faults(self) -> bool:
        return self.clock.now < self.calm_at

    def run(self, on_progress: Callable[[float], None] = lambda _: None) -> Result:
        scenario = self.scenario
        for _ in range(scenario.nodes):
            self.add_host(*self.hosts[:1])
        for _ in range(scenario.appends):
            self.clock.at(self.random.uniform(0, scenario.seconds), self._write)
        for _ in range(round(scenario.seconds / _FAULT_EVERY_SECONDS) if scenario.faults else 0):
            self.clock.at(self.random.uniform(0, scenario.seconds), self._break_something)
        try:
            for step in range(1, 101):
                self.clock.run(scenario.seconds * step / 100 - self.clock.now)
                on_progress(self.clock.now)
            self.calm_at = self.clock.now
            unsettled = self._settle()
            self.watch.check_ledgers(self.hosts)
        except Exception as error:
            unsettled = "the run ended early"
            self.watch.violate(f"logferry raised {error!r}")
        if unsettled:
            self.watch.violate(f"it has not converged: {unsettled}")
        for host in self.hosts:
            host.store.close()
        return Result(
            not unsettled,
            self.watch.violations,
            self.network.trace.hexdigest(),
            self.clock.now - self.calm_at,
            sorted(self.watch.delivery_seconds),
            self.network.stream_bytes,
            self.network.datagram_bytes,
            self.watch.repeated / max(1, self.watch.stored),
        )

    def add_host(self, *inviters: Host, is_honest: bool = True) -> Host:
        may_be_device = self.scenario.faults and self._has_hub and self.hosts and is_honest
        kind = self.random.choice([Kind.MEMBER] * 3 + list(Kind)) if may_be_device else Kind.MEMBER
        takes_all = not is_honest or (self._has_hub and not self.hosts) or not self.scenario.faults
        hubs = list(inviters) if kind is Kind.MEMBER else self.hosts[:1]
        host = Host(self, len(self.hosts), kind, [Follow(EVERYTHING)] if takes_all else self._follows(), hubs)
        host.is_honest = is_honest
        self.hosts.append(host)
        host.start()
        return host

    def members(self) -> list[Host]:
        return [host for host in self._staying() if host.kind is Kind.MEMBER]

    def listener_at(self, address: str) -> Process | None:
        host = self.addresses.get(address)
        return host.process if host and host.address == address and host.kind is Kind.MEMBER else None

    def topic_of(self, host: Host) -> str:
        return _TOPICS[host.number % len(_TOPICS)]

    def payloads(self, count: int) -> list[bytes]:
        size = self.scenario.entry_bytes
        sizes = [0, 20, 200, 200, 200, 5000, 70_000] if size is None else [size]
        return [self.random.randbytes(self.random.choice(sizes)) for _ in range(count)]

    def _staying(self) -> list[Host]:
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

    def _write(self) -> None:
        staying = self._staying()
        host = self.random.choice(staying[: max(2, len(staying) // 2)] if self.scenario.faults else staying)
        host.append(
            self.topic_of(host), self.payloads(self.random.choice([1, 1, 3]) if self.scenario.faults else 1)
        )

    def _break_something(self) -> None:
        ACTIONS[self.random.choice(self.scenario.faults)](self, self.random.choice(self._staying()))

    def _invite_the_lost(self) -> None:
        """A node that knows only addresses which are no more needs a new ticket, in life too."""
        members = self.members()
        groups = {host.address: [host] for host in members}
        for host in members:
            for address in (*(host.process.seeds if host.process else ()), *host.known_addresses):
                if (other := groups.get(address)) and other is not (group := groups[host.address]):
                    small, large = sorted((group, other), key=len)
                    large += small
                    groups |= {each.address: large for each in small}
        for host in members:
            if groups[host.address][0] is host and members[0] not in groups[host.address]:
                host.hubs.append(members[0])
                host.crash(is_silent=False)
                host.start()

    def _settle(self) -> str | None:
        self.network.cuts.clear()
        for host in self.hosts:
            if not host.is_honest:
                host.has_left = True
                host.crash(is_silent=False)
            host.start()
        self._invite_the_lost()
        step = 1.0
        while (unsettled := disagreement(self._staying())) and self.clock.now < self.calm_at + SETTLE_SECONDS:
            self.clock.run(step)
            step = min(1.2 * step, 20)
        return unsettled
