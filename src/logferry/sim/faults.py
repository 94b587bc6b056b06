"""What can go wrong. Each function does one thing to the world, now, and schedules its own end if it has one."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from logferry.formats import bamboo
from logferry.formats.scopes import EVERYTHING
from logferry.replica import Arrival, Batch, check, ingest
from logferry.sim.scenario import Fault

if TYPE_CHECKING:
    from logferry.sim.host import Host
    from logferry.sim.world import World


def _lasts(world: "World") -> float:
    return world.random.choice([0.1, 2, 10, 100]) * world.random.random()


def partition(world: "World", _: "Host") -> None:
    numbers = [host.number for host in world.hosts]
    side = frozenset(world.random.sample(numbers, world.random.randrange(1, len(numbers))))
    cuts = [(side, frozenset(numbers) - side), (frozenset(numbers) - side, side)][
        : world.random.choice([1, 2])
    ]
    world.network.cuts += cuts

    def heal() -> None:
        for cut in cuts:
            with suppress(ValueError):
                world.network.cuts.remove(cut)

    world.clock.after(_lasts(world), heal)


def crash(world: "World", host: "Host") -> None:
    host.crash(is_silent=world.random.random() < 0.3)
    if host.number and world.random.random() < 0.3:
        host.port += 1
    world.clock.after(_lasts(world), host.start)


def restore(world: "World", host: "Host") -> None:
    host.backup = host.store.image()

    def go_back() -> None:
        if world.has_faults:
            host.restore()
            host.start()

    world.clock.after(world.random.uniform(0, 10), go_back)


def jump_clock(world: "World", host: "Host") -> None:
    host.clock_error = world.random.uniform(-1e7, 1e7)


def churn(world: "World", host: "Host") -> None:
    """One leaves for good, if others do not depend on it and it is not the last way in, and another joins."""
    inviters = [other for other in world.members() if other is not host]
    if inviters and not any(host in other.hubs and not other.known_addresses for other in world.hosts):
        host.has_left = True
        host.crash(is_silent=True)
    if inviters:
        world.add_host(world.random.choice(inviters))


def stall(world: "World", host: "Host") -> None:
    if host.process and world.random.random() < 0.5:
        host.process.paused_until = min(world.clock.now + _lasts(world), world.calm_at)
    else:
        host.disk_stalled_until = min(world.clock.now + _lasts(world), world.calm_at)


def lie(world: "World", _: "Host") -> None:
    """A new member takes everything, damages half, and invites a newcomer. It leaves when the faults stop."""
    if not world.members():
        return
    liar = world.add_host(world.random.choice(world.members()), is_honest=False)
    seen = 0

    def tamper() -> None:
        nonlocal seen
        rows, seen = liar.store.entries.page_after(seen, 1 << 40), liar.store.last_arrival()
        for row in rows:
            if isinstance(row.payload, bytes) and (chance := world.random.random()) < 0.5:
                entry = row.encoded[:-64] + world.random.randbytes(64) if chance < 0.25 else row.encoded
                _overwrite(liar, row.arrival, entry, row.payload if chance < 0.25 else row.payload[::-1])

    def lure() -> None:
        if world.has_faults and world.members():
            world.add_host(liar, world.random.choice(world.members()))

    liar.on_change = tamper
    world.clock.after(3, lure)


def _overwrite(host: "Host", arrival: int, entry: bytes, payload: bytes) -> None:
    database = host.store._db  # a store has no way to do this, and must not have
    database.execute("UPDATE entries SET entry = ? WHERE arrival = ?", (entry, arrival))
    database.execute("UPDATE payloads SET data = ? WHERE arrival = ?", (payload, arrival))


def fork(world: "World", host: "Host") -> None:
    """An author tells one history, goes back, and tells another, which is also carried by hand to someone."""
    topic = world.topic_of(host)
    host.backup = host.store.image()
    host.append(topic, world.payloads(world.random.randrange(1, 4)))

    def tell_another() -> None:
        if world.has_faults:
            host.restore()
            host.append(topic, world.payloads(world.random.randrange(1, 6)))
            _carry(world, host, world.random.choice(world.hosts))
            host.start()

    world.clock.after(world.random.uniform(0, 3), tell_another)


def _carry(world: "World", source: "Host", destination: "Host") -> None:
    for log in source.store.logs.within(EVERYTHING._replace(author=source.key.public)):
        rows = source.store.entries.page(
            log.id, max(1, log.top - world.random.randrange(3)), log.top, 1 << 40
        )
        arrivals = [
            Arrival(bamboo.decode(r.encoded), r.payload) for r in rows if isinstance(r.payload, bytes)
        ]
        with destination.store.transaction():
            ingest(
                destination.store,
                destination.key.public,
                check(Batch(log.name, arrivals)),
                destination.wall_time,
            )
    destination.changed()


ACTIONS: dict[Fault, Callable[["World", "Host"], None]] = {
    Fault.PARTITION: partition,
    Fault.CRASH: crash,
    Fault.RESTORE: restore,
    Fault.CLOCK: jump_clock,
    Fault.CHURN: churn,
    Fault.LIE: lie,
    Fault.STALL: stall,
    Fault.FORK: fork,
}
