"""Each device's state, from what a home holds and has heard."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from logferry.formats import ranges, statements
from logferry.formats.native import NATIVE
from logferry.formats.registry import format_named
from logferry.formats.scopes import Follow, Scope, scopes_of
from logferry.formats.statements import Head
from logferry.formats.topics import LogName
from logferry.mesh.context import STOPPED
from logferry.node.home.folder import Home
from logferry.node.net.access_rules import read_rules
from logferry.node.net.traffic import Traffic
from logferry.node.web.books import Books
from logferry.records.roster import Device as RosterRow
from logferry.records.roster import Roster
from logferry.replica import accounts
from logferry.replica.accounts import FOREVER, Objection, Periods, Silence
from logferry.store import Store
from logferry.store.overview import LogGlance, log_states

QUIET_SECONDS = 24 * 3600
DUE_SECONDS = QUIET_SECONDS + 6 * 3600  # a daily sync may bring a checkpoint that is one interval old
_CLOCK_STEP_SECONDS = 60
_ALWAYS = [(-FOREVER, FOREVER)]


class State(Enum):
    """Worst first."""

    FORKED = "forked"
    REFUSED = "refused"
    STALLED = "stalled"
    BEHIND = "behind"
    UNHEARD = "never heard"
    QUIET = "quiet"
    UNACCOUNTED = "unaccounted"
    OK = "up to date"
    BLOCKED = "blocked"
    RETIRED = "not in service"


RANK = {state: rank for rank, state in enumerate(State)}
TROUBLED = [state for state in State if RANK[state] < RANK[State.OK]]


class DeviceLog(NamedTuple):
    topic: str
    format: str
    generation: int
    missing: int  # known to exist, and not here with their payloads
    follow: Follow | None
    entries: int = 0
    records: int = 0  # a statement is none
    rejects: int = 0
    fork: int | None = None
    received: float | None = None  # when its newest entry came

    @property
    def is_statements(self) -> bool:
        return (self.format, self.topic) == (NATIVE.name, statements.TOPIC)


@dataclass(slots=True)
class Device:
    key: bytes
    name: str | None = None
    state: State = State.OK
    logs: list[DeviceLog] = field(default_factory=list)
    records: int = 0  # that are held
    is_pruned: bool = False  # so more have come
    rejects: int = 0
    missing: int = 0
    awaits: int = 0  # entries that we hold, and that it has yet to take
    link_bytes: int = 0  # this month, both ways
    contact: float | None = None  # directly, by gossip, or by the arrival of an entry
    checkpoint: float | None = None  # by its own clock
    periods: Periods = ()  # for which it must answer
    through_us: int = FOREVER  # the latest time for which an audit would find it accounted for
    objection: Objection | None = None
    stalls: int = 0
    problem: str | None = None  # the latest, however old
    is_troubled: bool = False  # and nothing has come of a link since
    address: str | None = None
    is_linked: bool = False
    is_peer: bool = False  # it has been met, not only heard of through others
    is_up: bool = False  # by gossip
    is_serving: bool = False  # so its silence matters
    is_allowed: bool = True
    is_blocked: bool = False

    @property
    def id(self) -> str:
        spellings = {format_named(log.format).show_author(self.key) for log in self.logs}
        return spellings.pop() if len(spellings) == 1 else self.key.hex()

    @property
    def label(self) -> str:
        return self.name or self.id[:12]

    @property
    def through(self) -> float | None:
        return self.through_us / 1e6 if abs(self.through_us) < FOREVER else None

    def heard_at(self, time: float | None, now: float) -> None:
        """A time in the future is from a clock that has since been put right, and would hide all later ones."""
        if time and time <= now + _CLOCK_STEP_SECONDS:
            self.contact = max(self.contact or 0, time)


class Fleet:
    """Remembers each author's books until one of its logs changes."""

    def __init__(self, home: Home) -> None:
        self._home, self._owner = home, home.key.public
        self._books: dict[bytes, Books] = {}

    def read(
        self,
        store: Store,
        peers: Iterable[dict[str, Any]],
        roster: Roster | None,
        traffic: Traffic,
        now: float,
    ) -> list[Device]:
        """Worst first, with this node among them. `peers` are those of `status`."""
        devices, now_us = _Devices(), round(now * 1e6)
        self._update_books(store)
        for key, books in self._books.items():
            for log in books.logs:
                devices[key].heard_at(log.received_us and log.received_us / 1e6, now)
            if key != self._owner and any(log.format == NATIVE.name for log in books.logs):
                devices[key].periods = _ALWAYS
        devices[self._owner].heard_at(now, now)
        if roster := roster or _copied_roster(store):
            _add_roster(devices, roster)
        _add_peers(store, devices, peers, traffic, now)
        rules, wants, blank = read_rules(self._home, store), _Wants(store), Books(store, [])
        for key, device in devices.items():
            device.is_blocked = key in rules.blocked
            device.is_allowed = key == self._owner or not rules.refusal(key, now_us)
            if device.is_blocked and (not device.name or accounts.is_retired(device.periods, now_us)):
                device.periods = ()  # it is written off
            device.is_serving = any(start <= now_us < end for start, end in device.periods)
            _add_books(store, wants, device, self._books.get(key, blank), now_us)
            if rules.blocked.get(key, self._owner) != self._owner:
                # The hub that blocked it may have pinned less than is here.
                device.through_us = accounts.reach(device.periods, -FOREVER)
            device.state = _state(device, now)
        return sorted(devices.values(), key=lambda d: (RANK[d.state], -d.missing, d.contact or 0, d.label))

    def _update_books(self, store: Store) -> None:
        by_author: defaultdict[bytes, list[LogGlance]] = defaultdict(list)
        for log in log_states(store):
            by_author[log.author].append(log)
        earlier, self._books = self._books, {}
        for author, logs in by_author.items():
            before = earlier.get(author)
            self._books[author] = before if before and before.logs == logs else Books(store, logs, before)


class _Devices(dict[bytes, Device]):
    def __missing__(self, key: bytes) -> Device:
        self[key] = Device(key)
        return self[key]


class _Wants:
    def __init__(self, store: Store) -> None:
        interests = {NATIVE.name: store.interests, store.p2panda.format.name: store.p2panda.interests}
        self._follows: Mapping[str, Mapping[Scope, Follow]] = {
            format: {follow.scope: follow for follow in each.follows()} for format, each in interests.items()
        }

    def of(self, log: LogGlance | Head, author: bytes) -> Follow | None:
        """The most specific follow that covers a log."""
        follows = self._follows.get(log.format, {})
        scopes = scopes_of(LogName(author, log.topic))
        return next((follows[scope] for scope in scopes if scope in follows), None)


def _add_books(store: Store, wants: _Wants, device: Device, books: Books, now_us: int) -> None:
    """A device must answer for all but the last hours, and for whatever its own checkpoints have claimed.

    Only a roster can ask that of one that has never signed a checkpoint.
    """
    asked_us = min(now_us, max(now_us - DUE_SECONDS * 10**6, books.claimed_us))
    due_us = accounts.deadline(device.periods, asked_us)
    if due_us is not None and (device.name or books.checkpoint):
        device.objection = books.objection(due_us)
    device.through_us = accounts.reach(device.periods, books.vouched_us)
    device.checkpoint = books.checkpoint.time_us / 1e6 if books.checkpoint else None

    heads = {
        (head.format, head.log_id): head for head in (books.checkpoint or statements.Checkpoint(0, ())).heads
    }
    for branches in books.branches():
        log = branches[0]
        head, follow = heads.pop((log.format, log.log_id), None), wants.of(log, device.key)
        missing = _missing(store, books, log, head.seq if head else 0, follow, device.is_serving)
        device.logs.append(_device_log(store, branches, missing, follow))
    for head in heads.values():
        log, follow = (
            LogGlance(head.format, device.key, head.log_id, head.topic, 0, 0),
            wants.of(head, device.key),
        )
        missing = _missing(store, books, log, head.seq, follow, device.is_serving)
        device.logs.append(DeviceLog(head.topic, head.format, 0, missing, follow))
    device.logs.sort(
        key=lambda log: (-log.missing, log.fork is None, log.is_statements, log.topic, log.generation)
    )
    device.records = sum(log.records for log in device.logs)
    device.is_pruned = any(log.pruned and log.topic != statements.TOPIC for log in books.logs)
    device.rejects = sum(log.rejects for log in device.logs)
    device.missing = sum(log.missing for log in device.logs)


def _missing(
    store: Store, books: Books, log: LogGlance, named: int, follow: Follow | None, is_serving: bool
) -> int:
    """Of a device in service, all that its checkpoint has `named` is owed. Of the rest, what is followed."""
    known = max(log.top, log.claimed, named)
    if not (lacking := books.holding(log).lacks(known) if known else []):
        return 0
    owed = named if is_serving else 0
    count = ranges.size(ranges.common(lacking, [(1, owed)])) if owed else 0
    first = max(owed + 1, log.pruned, known + 1 - ((follow and follow.tail) or known))
    if follow is None or log.fork is not None or first > known:
        return count
    count += ranges.size(ranges.common(lacking, [(first, known)]))
    if follow.max_payload is not None:
        count -= store.entries.count_absent(log.id, first)
        count += store.entries.count_absent(log.id, first, max_size=follow.max_payload)
    return max(0, count)


def _device_log(store: Store, branches: list[LogGlance], missing: int, follow: Follow | None) -> DeviceLog:
    log = branches[0]
    entries = (
        sum(each.held for each in branches)
        if log.fork is None or format_named(log.format).is_sparse
        else store.entries.count(log.id, 1, log.fork - 1)
    )
    records, rejects = entries + sum(each.extra for each in branches), sum(each.rejects for each in branches)
    received = log.received_us and log.received_us / 1e6
    row = DeviceLog(
        log.topic, log.format, log.generation, missing, follow, entries, records, rejects, log.fork, received
    )
    return row._replace(records=0) if row.is_statements else row


def _add_peers(
    store: Store, devices: _Devices, peers: Iterable[dict[str, Any]], traffic: Traffic, now: float
) -> None:
    for peer in peers:
        device = devices[bytes.fromhex(peer["id"])]
        device.is_peer, device.awaits = True, peer["behind"]
        device.heard_at(datetime.fromisoformat(peer["last_contact"]).timestamp(), now)
    for member in store.own.members():
        device = devices[bytes.fromhex(member.id)]
        device.is_peer, device.is_up, device.address = True, member.is_up, member.address
        device.heard_at(member.last_contact, now)
    for key in traffic.linked:
        devices[key].is_peer = devices[key].is_linked = True
        devices[key].is_troubled = key in traffic.refused
        devices[key].heard_at(now, now)
    for key, (count, problem) in store.problems.by_peer().items():
        device = devices[key]
        device.stalls, device.problem = count, problem.cause
        device.is_troubled |= not device.is_linked and problem.time_us >= store.peers.contact(key).seen_us
    for problem in store.problems.newest():  # only this list has the keys that never got as far as a sync
        if (known := devices.get(problem.peer)) and not known.problem:
            known.problem = problem.cause
            known.is_troubled |= problem.time_us / 1e6 >= (known.contact or 0)


def _copied_roster(store: Store) -> Roster | None:
    rows = tuple(RosterRow(row.key, row.name, *row[2:]) for row in store.access.allowed() or () if row.name)
    return Roster(rows) if rows else None


def _add_roster(devices: _Devices, roster: Roster) -> None:
    """Only its keys must answer."""
    for device in devices.values():
        device.periods = ()
    names = roster.names()
    for key, periods in roster.periods().items():
        devices[key].name, devices[key].periods = names[key], periods


def _state(device: Device, now: float) -> State:
    if device.is_blocked:
        return State.UNACCOUNTED if device.periods else State.BLOCKED
    if device.name and not device.is_serving:
        return State.UNACCOUNTED if device.objection else State.RETIRED
    if device.is_troubled and not device.is_allowed:
        return State.REFUSED
    if device.is_troubled and device.problem != STOPPED:
        return State.STALLED
    if device.missing:
        return State.BEHIND
    if device.is_serving and device.contact is None:
        return State.UNHEARD
    if device.is_serving and now - (device.contact or 0) > QUIET_SECONDS:
        return State.QUIET
    # A fork never goes away, so it must not hide what can be mended. It does explain a dispute.
    is_overdue = device.checkpoint is not None and isinstance(device.objection, Silence)
    if any(log.fork is not None for log in device.logs) and not is_overdue:
        return State.FORKED
    return State.UNACCOUNTED if device.objection else State.OK
