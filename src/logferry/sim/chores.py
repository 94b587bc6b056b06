"""What operators do to a running fleet: rules that destroy data or keep it out, and the repairs that follow."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.mesh.context import Fetch
from logferry.replica import erasure, handovers, receipts, statements
from logferry.replica.log_check import check_log
from logferry.replica.losses import accept_losses
from logferry.replica.quotas import Quotas
from logferry.sim.custody import Cause, rows_of
from logferry.sim.fleet import Fleet
from logferry.sim.machine import Machine
from logferry.sim.scenario import Fault
from logferry.sim.upkeep import LAKE, make_room
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.presence import Presence
from logferry.store.repairs import Mending
from logferry.store.retention import Rule

AMPLE_BYTES = 1 << 30


def retain(fleet: Fleet, host: Machine) -> None:
    """One node changes its rule, or some name each other in a ring, one after another."""
    random, members = fleet.random, fleet.members()
    if len(members) > 1 and random.random() < 0.4:
        ring = random.sample(members, min(len(members), random.choice([2, 2, 3])))
        for one in ring:
            one.act(lambda store, _: store.interests.follow(Follow(EVERYTHING)))
        for one, following in zip(ring, ring[1:] + ring[:1], strict=True):
            goes_back = Fault.RESTORE in fleet.scenario.faults and random.random() < 0.5
            fleet.soon(
                8, partial(_join_ring, fleet, one, following, one.store.image() if goes_back else None)
            )
        return
    hub = random.choice([*fleet.peers_of(host), None])
    rules = (
        [Rule(None, LAKE), None]
        if hub is None
        else [Rule(hub.key.public, lake) for lake in (None, None, LAKE)]
    )
    if (rule := random.choice(rules)) and random.random() < 0.4:  # it needs no room until much has been said
        fleet.soon(15, partial(set_rule, fleet, host, rule))
        rule = rule._replace(max_size=AMPLE_BYTES)
    set_rule(fleet, host, rule)


def _join_ring(fleet: Fleet, host: Machine, hub: Machine, image: bytes | None) -> None:
    if host.key.public == hub.key.public:
        return
    if image:
        fleet.restore(host, image)
    set_rule(fleet, host, Rule(hub.key.public, None))
    if fleet.random.random() < 0.7:
        deliver_by_hand(fleet, host, hub)
    fleet.start(host)


def set_rule(fleet: Fleet, host: Machine, rule: Rule | None) -> None:
    if rule and any(each.key.public == rule.hub and not each.is_reader for each in fleet.hosts):
        return  # as `retain` refuses a carrier
    host.act(lambda store, _: store.retention.set_rule(rule))
    host.act(lambda store, now: handovers.take_back(store, host.key, now))
    make_room(host, fleet.watch.custody)


def fetch(fleet: Fleet, host: Machine) -> None:
    """A node names a new hub, and then asks its peers for what it has dropped."""
    for log in _logs(host := _change_hub(fleet, host)):
        if log.dropped:
            part = Fetch(Scope(log.name.topic, log.name.author), 1, MAX_SEQ)
            fleet.soon(6, partial(_ask_around, fleet, host, part))


def _change_hub(fleet: Fleet, host: Machine) -> Machine:
    """Returns a member that has dropped something, if there is one. Its new hub will never have had all that."""
    hosts = [each for each in fleet.members() if any(log.dropped for log in _logs(each))]
    if not (hosts and fleet.has_room):
        return host
    hub = fleet.add_host(host := fleet.random.choice(hosts), follows=[Follow(EVERYTHING, max_payload=100)])
    set_rule(fleet, host, Rule(hub.key.public, None))
    return host


def _ask_around(fleet: Fleet, host: Machine, part: Fetch) -> None:
    for peer in fleet.peers_of(host):
        if process := fleet.running.get(host):
            process.fetch(peer, part)


def forget(fleet: Fleet, host: Machine) -> None:
    if logs := _logs(host):
        log = fleet.random.choice(logs)
        first = fleet.random.randint(1, log.top)
        scope, last = Scope(log.name.topic, log.name.author), first + fleet.random.randrange(3)
        with fleet.watch.destroying(host, Cause.FORGET):
            host.act(lambda store, _: erasure.forget(store, scope, first, last))
        rows = (row for each in host.store.logs.within(scope) for row in rows_of(host, each))
        fleet.watch.custody.kept_out.update(row.encoded for row in rows if row.presence == Presence.UNSEEN)


def block(fleet: Fleet, host: Machine) -> None:
    """Most often of the hub that it counts on, and then it needs room."""
    rule, others = host.store.retention.rule(), [other.key.public for other in fleet.peers_of(host)]
    if key := (rule and rule.hub) or (others and fleet.random.choice(others)):
        host.has_blocked = True
        host.act(lambda store, now: statements.block(store, host.key, key, now))
        set_rule(fleet, host, rule and rule._replace(max_size=0))
        fleet.clock.after(fleet.lasts(), partial(unblock, host))


def unblock(host: Machine) -> None:
    for signer, key in host.store.access.blocks():
        if signer == host.key.public:
            host.act(partial(_unblock, host, key))


def _unblock(host: Machine, key: bytes, store: Store, now: float) -> None:
    statements.unblock(store, host.key, key, now)


def quota(fleet: Fleet, host: Machine) -> None:
    size = fleet.random.choice([500, 10_000, 200_000])
    of_home = Quotas(home=host.store.retention.size() + size)
    set_quotas(fleet, host, fleet.random.choice([Quotas(author=size), of_home]))
    fleet.clock.after(fleet.lasts(), partial(set_quotas, fleet, host, Quotas()))


def set_quotas(fleet: Fleet, host: Machine, quotas: Quotas) -> None:
    host.quotas = quotas
    if process := fleet.running.get(host):
        process.run(process.quotas_changed)


def carry(fleet: Fleet, _: Machine) -> None:
    """A node that cannot read starts to carry everything, so that envelopes take several routes."""
    if hosts := [host for host in fleet.staying() if not host.is_reader]:
        fleet.random.choice(hosts).act(lambda store, _: store.interests.follow(Follow(EVERYTHING)))


def stick(fleet: Fleet, host: Machine) -> None:
    """Its logs are carried to a peer by hand, or its receipt is carried to all, and may come late."""
    if (peers := fleet.peers_of(host)) and fleet.random.random() < 0.5:
        deliver_by_hand(fleet, host, fleet.random.choice(peers))
    else:
        receipt = _receipt_of(host)
        for reader in fleet.staying():
            fleet.soon(10, partial(_take_receipt, fleet, reader, receipt))


def deliver_by_hand(fleet: Fleet, host: Machine, hub: Machine) -> None:
    for log in host.store.logs.within(EVERYTHING):
        fleet.carry(host, hub, log, 1)
    _take_receipt(fleet, host, _receipt_of(hub))


def _receipt_of(host: Machine) -> receipts.Receipt:
    store, time_us = host.store, round(host.wall_time * 1e6)
    lines = [receipts.line_of(store, host.key.public, log) for log in store.logs.within(EVERYTHING)]
    serial = receipts.next_serial(store, time_us)
    return receipts.Receipt(host.key.public, serial, time_us, True, False, handovers.passed_on(store), lines)


def _take_receipt(fleet: Fleet, host: Machine, receipt: receipts.Receipt) -> None:
    if receipt.writer != host.key.public:
        host.act(lambda store, now: receipts.record(store, host.key.public, receipt, round(now * 1e6)))
        make_room(host, fleet.watch.custody)


def damage(fleet: Fleet, host: Machine) -> None:
    if fleet.random.random() < 0.5:
        host = _change_hub(fleet, host)
    fleet.soon(6, partial(_destroy_one, fleet, host))


def _destroy_one(fleet: Fleet, host: Machine) -> None:
    """A payload or a whole entry. `check` finds it, asks the peers, and gives up the rest."""
    rows = [row for log in _logs(host) for row in host.store.entries.page(log.id, 1, log.top, 1 << 62)]
    if not rows:
        return
    dropped = [row for row in rows if row.presence == Presence.DROPPED]
    row, database = fleet.random.choice(fleet.random.choice([rows, dropped or rows])), host.store.connection
    fleet.crash(host)
    with fleet.watch.destroying(host, Cause.FAULT):
        database.execute("UPDATE payloads SET data = x'00' WHERE arrival = ?", (row.arrival,))
        if row.payload is None or fleet.random.random() < 0.5:
            database.execute("DELETE FROM entries WHERE arrival = ?", (row.arrival,))
        found = Mending(host.store).log_after(row.log - 1)
        assert found
        opening = partial(_opened, host.store)
        check_log(opening, opening, host.key, found, lambda *_: None, lambda _: None)
    fleet.start(host)
    name = host.store.logs.name_of(row.log)
    for mark in host.store.damage.page(None, 16):
        if mark.log == row.log:
            _ask_around(fleet, host, Fetch(Scope(name.topic, name.author), mark.first, mark.last))
    fleet.clock.after(3, partial(give_up, host))


def give_up(host: Machine) -> None:
    host.act(lambda store, now: accept_losses(store, host.key, now))


@contextmanager
def _opened(store: Store) -> Iterator[Store]:
    with store.transaction():
        yield store


def _logs(host: Machine) -> list[StoredLog]:
    return [log for log in host.store.logs.within(EVERYTHING) if log.top and log.name.topic != STATEMENTS]
