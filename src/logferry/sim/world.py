"""One run: a fleet writes under faults, the faults stop, and it must then converge."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from logferry.formats.statements import Checkpoint
from logferry.replica.quotas import Quotas
from logferry.replica.statements import sign
from logferry.sim import chores
from logferry.sim.agreement import disagreement
from logferry.sim.faults import ACTIONS
from logferry.sim.fleet import Fleet
from logferry.sim.machine import Machine
from logferry.sim.scenario import Fault, Scenario

SETTLE_SECONDS = 1500  # a leaf takes 600 to notice that its hub has lost power

_FAULT_EVERY_SECONDS = 2.5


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
        self._fleet = Fleet(scenario)

    def run(self, on_progress: Callable[[float], None] = lambda _: None) -> Result:
        fleet, scenario = self._fleet, self._fleet.scenario
        for _ in range(scenario.nodes):
            fleet.add_host(*fleet.hosts[:1])
        for host in fleet.hosts if Fault.RETAIN in scenario.faults else ():
            fleet.clock.at(
                fleet.random.uniform(0, 2 * scenario.seconds / 3), partial(self._begin_retaining, host)
            )
        for _ in range(scenario.appends):
            fleet.clock.at(fleet.random.uniform(0, scenario.seconds), self._write)
        for _ in range(round(scenario.seconds / _FAULT_EVERY_SECONDS) if scenario.faults else 0):
            fleet.clock.at(fleet.random.uniform(0, scenario.seconds), self._break_something)
        try:
            for step in range(1, 101):
                fleet.clock.run(scenario.seconds * step / 100 - fleet.clock.now)
                on_progress(fleet.clock.now)
            fleet.calm_at = fleet.clock.now
            unsettled = self._settle(on_progress)
            fleet.watch.check_ledgers(fleet.hosts)
            for host in fleet.hosts:
                fleet.watch.custody.recount(host)
                fleet.watch.check_secrecy(host)
        except Exception as error:
            unsettled = "the run ended early"
            fleet.watch.violate(f"logferry raised {error!r}")
        if unsettled:
            fleet.watch.violate(f"it has not converged: {unsettled}")
        for host in fleet.hosts:
            host.store.close()
        return Result(
            not unsettled,
            fleet.watch.violations,
            fleet.network.trace.hexdigest(),
            max(0.0, fleet.clock.now - fleet.calm_at),
            sorted(fleet.watch.delivery_seconds),
            fleet.network.stream_bytes,
            fleet.network.datagram_bytes,
            fleet.watch.repeated / max(1, fleet.watch.stored),
        )

    def _write(self) -> None:
        fleet = self._fleet
        staying = fleet.staying()
        is_anyone = fleet.has_carriers or not fleet.scenario.faults
        host = fleet.random.choice(staying if is_anyone else staying[: max(2, len(staying) // 2)])
        fleet.append(host, fleet.payloads(fleet.random.choice([1, 1, 3]) if fleet.scenario.faults else 1))
        if Fault.RETAIN in fleet.scenario.faults and fleet.random.random() < 0.2:
            self._sign_checkpoint(host)

    def _sign_checkpoint(self, host: Machine) -> None:
        host.act(lambda store, now: sign(store, host.key, Checkpoint(round(now * 1e6), ()), now))

    def _begin_retaining(self, host: Machine) -> None:
        if self._fleet.random.random() < 0.5:
            chores.retain(self._fleet, host)

    def _break_something(self) -> None:
        fleet = self._fleet
        ACTIONS[fleet.random.choice(fleet.scenario.faults)](fleet, fleet.random.choice(fleet.staying()))

    def _invite_the_lost(self) -> None:
        """A node that knows only addresses which are no more needs a new ticket, in life too."""
        fleet = self._fleet
        members = fleet.members()
        groups = {host.address: [host] for host in members}
        for host in members:
            for address in (*fleet.running[host].seeds, *host.known_addresses):
                if (other := groups.get(address)) and other is not (group := groups[host.address]):
                    small, large = sorted((group, other), key=len)
                    large += small
                    groups |= {each.address: large for each in small}
        for host in members:
            if groups[host.address][0] is host and members[0] not in groups[host.address]:
                host.hubs.append(members[0])
                fleet.crash(host)
                fleet.start(host)

    def _write_behind_relays(self) -> None:
        """Only a receipt tells such a device what its hub has lost, and only an envelope brings one."""
        fleet = self._fleet
        for host in fleet.staying():
            if host.hubs and not any(hub.is_reader for hub in host.hubs):
                fleet.append(host, fleet.payloads(1))

    def _settle(self, on_progress: Callable[[float], None]) -> str | None:
        fleet = self._fleet
        fleet.network.cuts.clear()
        for host in fleet.hosts:
            if not host.is_honest:
                host.has_left = True
                fleet.crash(host)
            chores.set_quotas(fleet, host, Quotas())
            host.clock_error = 0.0
            chores.give_up(host)
            fleet.start(host)
        self._invite_the_lost()
        hub = fleet.hosts[0] if fleet.has_hub else None
        rounds, step, limit = 0, 1.0, fleet.calm_at + SETTLE_SECONDS
        while (
            unsettled := disagreement(fleet.staying(), hub, fleet.watch.custody)
        ) and fleet.clock.now < limit:
            for host in fleet.staying():
                chores.unblock(host)  # again, since a restored one may get its block back from a peer
            if step > 5 and (rounds := rounds + 1) % 4 == 1:
                self._write_behind_relays()
            fleet.clock.run(step)
            on_progress(fleet.clock.now)
            step = min(1.2 * step, 20)
        return unsettled
