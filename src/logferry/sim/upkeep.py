"""Keeping to a retention rule, as `node.ops.retain` does, and the lake that a rule may name."""

from logferry.replica import handovers
from logferry.replica.retention import drop_oldest
from logferry.sim.custody import Custody
from logferry.sim.machine import Machine

LAKE = "simulated"

_SPARED = 1  # so that logs of a few dozen entries are pruned


def make_room(host: Machine, custody: Custody) -> None:
    store = host.store
    if (rule := store.retention.rule()) is None:
        return
    has_dropped = False
    with store.transaction():
        while any(drop_oldest(store, host.key.public, host.joined, rule, _exported(host), _SPARED)):
            has_dropped = True
    if has_dropped:
        custody.recount(host, rule)
        host.on_act(store.last_arrival())
    if store.retention.size() > rule.max_size and handovers.due(store, host.key.public)[0]:
        host.act(lambda store, now: handovers.hand_over(store, host.key, now))


def export(host: Machine, custody: Custody) -> None:
    """The lake is a set of payloads. How far it has come is noted in the home, and so goes back with it."""
    rows = host.store.entries.page_after(_exported(host), 1 << 62)
    custody.lake.update(row.encoded for row in rows if row.payload is not None)
    host.store.exports.add(LAKE, LAKE, LAKE, host.store.last_arrival(), 0)


def _exported(host: Machine) -> int:
    return last.through if (last := host.store.exports.get(LAKE)) else 0
