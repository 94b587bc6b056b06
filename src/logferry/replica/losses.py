"""Giving up what damage has destroyed. The author says so in a statement, which lets an audit name it."""

from collections import defaultdict
from collections.abc import Iterator

from logferry.formats import ranges
from logferry.formats.keys import KeyPair
from logferry.formats.statements import Loss
from logferry.formats.topics import LogName
from logferry.replica.statements import sign
from logferry.store import Store
from logferry.store.damage import Mark
from logferry.store.own import Side
from logferry.store.presence import WHOLE, Presence
from logferry.store.repairs import Mending
from logferry.store.sources import Sources


def accept_losses(store: Store, key: KeyPair, now: float) -> None:
    """Inside the caller's transaction: give up all that is marked and has not come back."""
    store.damage.remove_closed()
    store.damage.give_up()
    state_losses(store, key, now)


def state_losses(store: Store, key: KeyPair, now: float) -> None:
    """Those of its own logs that are given up, and not yet stated. A home that may not sign does so later."""
    if Side.NATIVE in store.own.unrecovered():
        return
    by_log: dict[LogName, list[Mark]] = defaultdict(list)
    for mark in store.damage.take_unstated():
        if isinstance(name := store.logs.name_of(mark.log), LogName) and name.author == key.public:
            by_log[name].append(mark)
    for name, marks in by_log.items():
        for mark in marks:
            Sources(store.connection, name.topic).note_lost(*mark[:3])
        payloads = ranges.of(seq for mark in marks for seq in _lost_payloads(store, mark))
        entries = ranges.union(gap for mark in marks for gap in Mending(store).gaps(*mark[:3]))
        if payloads or entries:
            sign(store, key, Loss(round(now * 1e6), *name[1:], tuple(payloads), tuple(entries)), now)


def _lost_payloads(store: Store, mark: Mark) -> Iterator[int]:
    seq = mark.first - 1
    while mark.presence in WHOLE and (
        seq := store.retention.first(mark.log, seq + 1, mark.last, Presence.ABSENT) or 0
    ):
        yield seq
