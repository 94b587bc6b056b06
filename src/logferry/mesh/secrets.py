"""Changing a network's secret in a home: by the user's own act, or on a joined hub's word."""

from logferry.mesh.messages import Secret
from logferry.store import Store
from logferry.store.access import Retired

MAX_RETIRED = 16  # of each network, beside the one that a ticket or the settings began with


def retire(store: Store, old: bytes, new: bytes, serial: int, since_us: int, until_us: int) -> None:
    """`old` was its network's newest secret. No earlier one's grace outlasts its own."""
    rows = store.access.retired()
    earlier = [
        each._replace(successor=new, serial=serial, until_us=min(each.until_us, until_us))
        for each in rows
        if each.successor == old
    ]
    del earlier[MAX_RETIRED - 1 : -1]
    others = [each for each in rows if each.successor != old]
    store.access.set_retired([Retired(old, new, serial, since_us, until_us), *earlier, *others])


def shorten_grace(store: Store, newest: bytes, until_us: int) -> None:
    rows = store.access.retired()
    if any(each.successor == newest and each.until_us > until_us for each in rows):
        store.access.set_retired(
            each._replace(until_us=min(each.until_us, until_us)) if each.successor == newest else each
            for each in rows
        )


def take(hub: bytes, linked_by: bytes, told: Secret, store: Store, now: float) -> None:
    """It changes only the network whose secret the link began with, and never back to an earlier secret."""
    access, now_us = store.access, round(now * 1e6)
    present, serial = access.newest(linked_by)
    until_us = now_us + told.grace * 1_000_000
    if access.hub_secrets().get(hub) != told.secret:
        access.set_hub_secret(hub, told.secret)
    if {key for source, key in access.barred() if source == hub} != set(told.barred):
        access.set_barred(hub, told.barred)
    if told.secret == present:
        shorten_grace(store, present, until_us)
    elif (told.serial, told.secret) > (serial, present) and access.newest(told.secret)[0] == told.secret:
        retire(store, present, told.secret, told.serial, max(0, now_us - told.age_us), until_us)
