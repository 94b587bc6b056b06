"""What can go wrong. Each function does one thing to a fleet, now, and schedules its own end if it has one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from logferry.formats import bamboo
from logferry.formats.scopes import Scope
from logferry.replica import Arrival, Batch, check, ingest
from logferry.sim.fleet import Fleet
from logferry.sim.machine import Machine
from logferry.sim.scenario import Fault


def _lasts(fleet: Fleet) -> float:
    return fleet.random.choice([0.1, 2, 10, 100]) * fleet.random.random()


def partition(fleet: Fleet, _: Machine) -> None:
    numbers = [host.number for host in fleet.hosts]
    side = frozenset(fleet.random.sample(numbers, fleet.random.randrange(1, len(numbers))))
    cuts = [(side, frozenset(numbers) - side), (frozenset(numbers) - side, side)][
        : fleet.random.choice([1, 2])
    ]
    fleet.network.cuts += cuts

    def heal() -> None:
        for cut in cuts:
            with suppress(ValueError):
                fleet.network.cuts.remove(cut)

    fleet.clock.after(_lasts(fleet), heal)


def crash(fleet: Fleet, host: Machine) -> None:
    fleet.crash(host, is_silent=fleet.random.random() < 0.3)
    if host.number and fleet.random.random() < 0.3:
        host.port += 1
    fleet.clock.after(_lasts(fleet), partial(fleet.start, host))


def restore(fleet: Fleet, host: Machine) -> None:
    host.backup = host.store.image()

    def go_back() -> None:
        if fleet.has_faults:
            fleet.restore(host)
            fleet.start(host)

    fleet.clock.after(fleet.random.uniform(0, 10), go_back)


def jump_clock(fleet: Fleet, host: Machine) -> None:
    host.clock_error = fleet.random.uniform(-1e7, 1e7)


def churn(fleet: Fleet, host: Machine) -> None:
    """One leaves for good, if others do not depend on it and it is not the last way in, and another joins."""
    inviters = [other for other in fleet.members() if other is not host]
    is_hub = fleet.has_hub and not host.number
    if (
        inviters
        and not is_hub
        and not any(host in other.hubs and not other.known_addresses for other in fleet.hosts)
    ):
        host.has_left = True
        fleet.crash(host, is_silent=True)
    if inviters:
        fleet.add_host(fleet.random.choice(inviters))


def stall(fleet: Fleet, host: Machine) -> None:
    if host in fleet.running and fleet.random.random() < 0.5:
        fleet.running[host].paused_until = min(fleet.clock.now + _lasts(fleet), fleet.calm_at)
    else:
        host.disk_stalled_until = min(fleet.clock.now + _lasts(fleet), fleet.calm_at)


def lie(fleet: Fleet, _: Machine) -> None:
    """A new member takes everything, damages half, and invites a newcomer. It leaves when the faults stop."""
    if not fleet.members():
        return
    liar = fleet.add_host(fleet.random.choice(fleet.members()), is_honest=False)
    seen = 0

    def tamper() -> None:
        nonlocal seen
        rows, seen = liar.store.entries.page_after(seen, 1 << 40), liar.store.last_arrival()
        for row in rows:
            if isinstance(row.payload, bytes) and (chance := fleet.random.random()) < 0.5:
                entry = row.encoded[:-64] + fleet.random.randbytes(64) if chance < 0.25 else row.encoded
                _overwrite(liar, row.arrival, entry, row.payload if chance < 0.25 else row.payload[::-1])

    def lure() -> None:
        if fleet.has_faults and fleet.members():
            fleet.add_host(liar, fleet.random.choice(fleet.members()))

    liar.on_change = tamper
    fleet.clock.after(3, lure)


def _overwrite(host: Machine, arrival: int, entry: bytes, payload: bytes) -> None:
    database = host.store._db  # a store has no way to do this, and must not have
    database.execute("UPDATE entries SET entry = ? WHERE arrival = ?", (entry, arrival))
    database.execute("UPDATE payloads SET data = ? WHERE arrival = ?", (payload, arrival))


def fork(fleet: Fleet, host: Machine) -> None:
    """An author tells one history, goes back, and tells another, which is also carried by hand to someone."""
    host.backup = host.store.image()
    fleet.append(host, fleet.payloads(fleet.random.randrange(1, 4)))

    def tell_another() -> None:
        if fleet.has_faults:
            fleet.restore(host)
            fleet.append(host, fleet.payloads(fleet.random.randrange(1, 6)))
            _carry(fleet, host, fleet.random.choice(fleet.hosts))
            fleet.start(host)

    fleet.clock.after(fleet.random.uniform(0, 3), tell_another)


def _carry(fleet: Fleet, source: Machine, destination: Machine) -> None:
    for log in source.store.logs.within(Scope(None, source.key.public)):
        rows = source.store.entries.page(
            log.id, max(1, log.top - fleet.random.randrange(3)), log.top, 1 << 40
        )
        arrivals = [
            Arrival(bamboo.decode(r.encoded), r.payload) for r in rows if isinstance(r.payload, bytes)
        ]
        with destination.store.transaction():
            ingest(
                destination.store,
                destination.key.public,
                check(Batch(log.name, arrivals)),
                destination.wall_time(fleet.clock.now),
            )
    fleet.changed(destination)


ACTIONS: dict[Fault, Callable[[Fleet, Machine], None]] = {
    Fault.PARTITION: partition,
    Fault.CRASH: crash,
    Fault.RESTORE: restore,
    Fault.CLOCK: jump_clock,
    Fault.CHURN: churn,
    Fault.LIE: lie,
    Fault.STALL: stall,
    Fault.FORK: fork,
}
