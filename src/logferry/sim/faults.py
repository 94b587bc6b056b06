"""What can go wrong. Each function does one thing to a fleet, now, and schedules its own end if it has one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from logferry.sim import chores
from logferry.sim.fleet import Fleet
from logferry.sim.machine import Machine
from logferry.sim.scenario import Fault
from logferry.store import Store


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

    fleet.clock.after(fleet.lasts(), heal)


def crash(fleet: Fleet, host: Machine) -> None:
    fleet.crash(host, is_silent=fleet.random.random() < 0.3)
    if host.number and not fleet.is_relied_on(host) and fleet.random.random() < 0.3:
        host.port += 1
    fleet.clock.after(fleet.lasts(), partial(fleet.start, host))


def restore(fleet: Fleet, host: Machine) -> None:
    image = host.store.image()

    def go_back() -> None:
        fleet.restore(host, image)
        fleet.start(host)

    fleet.soon(10, go_back)


def roll_back(fleet: Fleet, host: Machine) -> None:
    """Its disk loses the last commits, which peers may have, and it writes on before it has heard from them."""
    image = host.store.image()
    fleet.append(host, fleet.payloads(fleet.random.randrange(1, 6)))

    def lose_them() -> None:
        fleet.crash(host, is_silent=True)
        fleet.restore(host, image)
        fleet.append(host, fleet.payloads(fleet.random.randrange(1, 4)))
        fleet.start(host)

    fleet.soon(1, lose_them)


def clone(fleet: Fleet, host: Machine) -> None:
    """Its image is put on a second machine, and both write on."""
    if host.hubs and fleet.has_room:
        host.restores += 1
        store = Store(host.store.home, host.store.image())
        twin = replace(host, number=len(fleet.hosts), store=store, hubs=[*host.hubs], known_addresses={})
        fleet.watch.copied(twin)
        for each in (host, fleet.plug_in(twin)) * 2:
            fleet.soon(10, partial(fleet.append, each, fleet.payloads(2)))


def jump_clock(fleet: Fleet, host: Machine) -> None:
    host.clock_error = fleet.random.uniform(-1e7, 1e7)


def churn(fleet: Fleet, host: Machine) -> None:
    """One leaves for good, if others do not depend on it and it is not the last way in, and another joins."""
    inviters = [other for other in fleet.members() if other is not host]
    if (
        inviters
        and not (fleet.is_relied_on(host) or host.has_blocked)
        and not any(host in other.hubs and not other.known_addresses for other in fleet.hosts)
    ):
        host.has_left = True
        fleet.crash(host, is_silent=True)
    if inviters and fleet.has_room:
        fleet.add_host(fleet.random.choice(inviters))


def stall(fleet: Fleet, host: Machine) -> None:
    if host in fleet.running and fleet.random.random() < 0.5:
        fleet.running[host].paused_until = min(fleet.clock.now + fleet.lasts(), fleet.calm_at)
    else:
        host.disk_stalled_until = min(fleet.clock.now + fleet.lasts(), fleet.calm_at)


def lie(fleet: Fleet, _: Machine) -> None:
    """A new member takes everything, damages half, and invites a newcomer. It leaves when the faults stop."""
    if not (fleet.members() and fleet.has_room):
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
    database = host.store.connection  # a store has no way to do this, and must not have
    database.execute("UPDATE entries SET entry = ? WHERE arrival = ?", (entry, arrival))
    database.execute("UPDATE payloads SET data = ? WHERE arrival = ?", (payload, arrival))


def fork(fleet: Fleet, host: Machine) -> None:
    """An author tells one history, goes back, and tells another, which is also carried by hand to someone."""
    image = host.store.image()
    fleet.append(host, fleet.payloads(fleet.random.randrange(1, 4)))

    def tell_another() -> None:
        fleet.restore(host, image)
        fleet.append(host, fleet.payloads(fleet.random.randrange(1, 6)))
        other = fleet.random.choice(fleet.hosts)
        for log in host.store.logs.by_author(host.key.public):
            fleet.carry(host, other, log, max(1, log.top - fleet.random.randrange(3)))
        fleet.start(host)

    fleet.soon(3, tell_another)


ACTIONS: dict[Fault, Callable[[Fleet, Machine], None]] = {
    Fault.PARTITION: partition,
    Fault.CRASH: crash,
    Fault.RESTORE: restore,
    Fault.ROLLBACK: roll_back,
    Fault.CLONE: clone,
    Fault.CLOCK: jump_clock,
    Fault.CHURN: churn,
    Fault.LIE: lie,
    Fault.STALL: stall,
    Fault.FORK: fork,
    Fault.RETAIN: chores.retain,
    Fault.FETCH: chores.fetch,
    Fault.FORGET: chores.forget,
    Fault.BLOCK: chores.block,
    Fault.QUOTA: chores.quota,
    Fault.STICK: chores.stick,
    Fault.DAMAGE: chores.damage,
    Fault.CARRY: chores.carry,
}
