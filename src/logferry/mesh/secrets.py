"""Changing a network's secret in a home: by the user's own act, or on a joined hub's word."""

from logferry.mesh.messages import Secret
from logferry.store import Store
from logferry.store.access import Retired

MAX_RETIRED = 16  # of each network, beside the one that a ticket or the settings began with
_EARLIEST_US = 1_735_689_600 * 10**6  # 2025, before any release: a clock that shows less has not been set
_DRIFT_US = 3600 * 10**6


def retire(
    store: Store, old: bytes, new: bytes, serial: int, now_us: int, grace_us: int, age_us: int = 0
) -> None:
    """`old` was its network's newest secret, until `age_us` ago. No earlier one's grace outlasts its own."""
    since_us, until_us = max(0, now_us - age_us), _end(now_us, grace_us)
    store.access.backdate_links(now_us, since_us - 1)  # they were noted by a clock that ran ahead
    rows = store.access.retired()
    earlier = [
        each._replace(successor=new, serial=serial, until_us=min(each.until_us, until_us))
        for each in rows
        if each.successor == old
    ]
    del earlier[MAX_RETIRED - 1 : -1]
    others = [each for each in rows if each.successor != old]
    store.access.set_retired([Retired(old, new, serial, since_us, until_us), *earlier, *others])


def shorten_grace(store: Store, newest: bytes, now_us: int, grace_us: int) -> None:
    rows, until_us = store.access.retired(), _end(now_us, grace_us)
    if any(each.successor == newest and each.until_us > until_us for each in rows):
        store.access.set_retired(
            each._replace(until_us=min(each.until_us, until_us)) if each.successor == newest else each
            for each in rows
        )


def take(hub: bytes, linked_by: bytes, told: Secret, store: Store, now: float) -> None:
    """It changes only the network whose secret the link began with, and never back to an earlier secret."""
    access, now_us = store.access, round(now * 1e6)
    present, serial = access.newest(linked_by)
    grace_us = told.grace * 1_000_000
    if access.hub_secrets().get(hub) != told.secret:
        access.set_hub_secret(hub, told.secret)
    if {key for source, key in access.barred() if source == hub} != set(told.barred):
        access.set_barred(hub, told.barred)
    if told.secret == present:
        shorten_grace(store, present, now_us, grace_us)
    elif (told.serial, told.secret) > (serial, present) and access.newest(told.secret)[0] == told.secret:
        retire(store, present, told.secret, told.serial, now_us, grace_us, told.age_us)


def is_misdated(retired: Retired, now_us: int) -> bool:
    """Whether the clock has been put right since this secret was retired."""
    return now_us >= _EARLIEST_US and not _EARLIEST_US <= retired.since_us <= now_us + _DRIFT_US


def redate(store: Store, now_us: int) -> None:
    """Nothing says how much of a misdated grace has passed, so it begins anew, unless it was ended."""
    rows = store.access.retired()
    for index, each in enumerate(rows):
        if is_misdated(each, now_us):
            rows[index] = each._replace(since_us=now_us, until_us=_end(now_us, each.until_us - each.since_us))
    store.access.set_retired(rows)
    store.access.backdate_links(now_us - 1, now_us - 1)


def _end(now_us: int, grace_us: int) -> int:
    """A grace that is over has no date, so that no change of the clock can open it again."""
    return now_us + grace_us if grace_us > 0 else 0
