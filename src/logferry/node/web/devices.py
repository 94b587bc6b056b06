"""Is everything in, and who is behind? Each device's state, from what a home holds and has heard."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from logferry.formats import statements
from logferry.formats.native import NATIVE
from logferry.formats.registry import format_named
from logferry.formats.scopes import Follow, Scope, scopes_of
from logferry.formats.statements import Checkpoint
from logferry.formats.topics import LogName
from logferry.node.home.folder import Home
from logferry.node.net.access_rules import read_rules
from logferry.node.net.traffic import Traffic
from logferry.records.roster import Device as RosterRow
from logferry.records.roster import Roster
from logferry.store import Store
from logferry.store.overview import LogGlance, log_states

QUIET_SECONDS = 24 * 3600
_CLOCK_STEP_SECONDS = 60
MAX_HEADS = 1000  # of one checkpoint, that are compared with what is held
_STATEMENTS_SEARCHED = 16  # from a log's end, for a checkpoint; the others are blocks


class State(Enum):
    """Worst first."""

    FORKED = "forked"
    STALLED = "stalled"
    BEHIND = "behind"
    UNHEARD = "never heard"
    QUIET = "quiet"
    OK = "up to date"
    BLOCKED = "blocked"
    RETIRED = "not in service"


RANK = {state: rank for rank, state in enumerate(State)}
TROUBLED = [state for state in State if RANK[state] < RANK[State.OK]]


class DeviceLog(NamedTuple):
    topic: str
    format: str
    generation: int
    entries: int
    missing: int  # known to exist and wanted, but not here with their payloads
    fork: int | None
    received: float | None  # when its newest entry came
    is_passed_over: bool = False  # a checkpoint names it, and this node does not follow it


@dataclass(slots=True)
class Device:
    key: bytes
    name: str | None = None
    state: State = State.OK
    logs: list[DeviceLog] = field(default_factory=list)
    entries: int = 0
    missing: int = 0
    awaits: int = 0  # entries that we hold, and that it has yet to take
    contact: float | None = None  # directly, by gossip, or by the arrival of an entry
    checkpoint: float | None = None  # by its own clock
    stalls: int = 0
    problem: str | None = None  # the latest, however old
    is_stalled: bool = False  # and nothing has come of a link since
    address: str | None = None
    is_linked: bool = False
    is_peer: bool = False  # it has been met, not only heard of through others
    is_up: bool = False  # by gossip
    is_expected: bool = False  # so its silence matters

    @property
    def id(self) -> str:
        spellings = {format_named(log.format).show_author(self.key) for log in self.logs}
        return spellings.pop() if len(spellings) == 1 else self.key.hex()

    @property
    def label(self) -> str:
        return self.name or self.id[:12]

    def heard_at(self, time: float | None, now: float) -> None:
        """A time in the future is from a clock that has since been put right, and would hide all later ones."""
        if time and time <= now + _CLOCK_STEP_SECONDS:
            self.contact = max(self.contact or 0, time)


class Fleet:
    """Remembers the checkpoints that it has decoded."""

    def __init__(self, home: Home) -> None:
        self._home, self._owner = home, home.key.public
        self._checkpoints: dict[LogGlance, Checkpoint | None] = {}

    def read(
        self,
        store: Store,
        peers: Iterable[dict[str, Any]],
        roster: Roster | None,
        traffic: Traffic,
        now: float,
    ) -> list[Device]:
        """Worst first, with this node among them. `peers` are those of `status`."""
        devices = _Devices()
        self._add_logs(store, devices, now)
        _add_peers(store, devices, peers, traffic, now)
        in_service = _add_roster(devices, roster or _copied_roster(store), now)
        blocked = read_rules(self._home, store).blocked
        devices[self._owner].heard_at(now, now)
        for key, device in devices.items():
            if in_service is None:
                device.is_expected = any(log.format == NATIVE.name for log in device.logs)
            else:
                device.is_expected = key in in_service
            device.is_expected &= key != self._owner and key not in blocked
            if key in blocked:
                device.state = State.BLOCKED
            elif in_service is not None and device.name and key not in in_service:
                device.state = State.RETIRED
            else:
                device.state = _state(device, now)
        return sorted(devices.values(), key=lambda d: (RANK[d.state], -d.missing, d.contact or 0, d.label))

    def _add_logs(self, store: Store, devices: "_Devices", now: float) -> None:
        by_author: defaultdict[bytes, list[LogGlance]] = defaultdict(list)
        for log in log_states(store):
            by_author[log.author].append(log)
        wants, earlier, self._checkpoints = _Wants(store), self._checkpoints, {}
        for author, logs in by_author.items():
            said = [log for log in logs if log.topic == statements.TOPIC and log.format == NATIVE.name]
            for log in said:
                self._checkpoints[log] = earlier[log] if log in earlier else _last_checkpoint(store, log)
            newest_first = sorted(said, key=lambda log: -log.generation)
            checkpoint = next(filter(None, map(self._checkpoints.get, newest_first)), None)
            device = devices[author]
            device.checkpoint = checkpoint.time_us / 1e6 if checkpoint else None
            device.logs = _judge_logs(store, wants, author, logs, checkpoint)
            device.entries = sum(log.entries for log in device.logs)
            device.missing = sum(log.missing for log in device.logs)
            for each in device.logs:
                device.heard_at(each.received, now)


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

    def of(self, format: str, topic: str, author: bytes) -> Follow | None:
        """The most specific follow that covers a log."""
        follows = self._follows.get(format, {})
        scopes = scopes_of(LogName(author, topic))
        return next((follows[scope] for scope in scopes if scope in follows), None)


def _judge_logs(
    store: Store, wants: _Wants, author: bytes, held: list[LogGlance], checkpoint: Checkpoint | None
) -> list[DeviceLog]:
    heads = {(head.format, head.log_id): head for head in checkpoint.heads} if checkpoint else {}
    logs = []
    for log in held:
        head = heads.pop((log.format, log.log_id), None)
        known = max(log.top, log.claimed, head.seq if head else 0)
        missing = _missing(store, log, known, wants.of(log.format, log.topic, author))
        entries = (
            log.held
            if log.fork is None or format_named(log.format).is_sparse
            else store.entries.count(log.id, 1, log.fork - 1)
        )
        received = log.received_us and log.received_us / 1e6
        logs.append(DeviceLog(log.topic, log.format, log.generation, entries, missing, log.fork, received))
    for head in heads.values():
        follow = wants.of(head.format, head.topic, author)
        missing = min(head.seq, follow.tail or head.seq) if follow else 0
        logs.append(DeviceLog(head.topic, head.format, 0, 0, missing, None, None, is_passed_over=not follow))
    return sorted(logs, key=lambda log: (log.fork is None, -log.missing, log.topic, log.generation))


def _missing(store: Store, log: LogGlance, known: int, follow: Follow | None) -> int:
    if follow is None or log.fork is not None or log.complete >= known:
        return 0
    first = max(1, log.pruned, known + 1 - (follow.tail or known))
    held = log.held if first == 1 else store.entries.count(log.id, first, known)
    sizes = {} if follow.max_payload is None else {"max_size": follow.max_payload}
    return known + 1 - first - held + store.entries.count_absent(log.id, first, **sizes)


def _last_checkpoint(store: Store, log: LogGlance) -> Checkpoint | None:
    last = log.top if log.fork is None else min(log.top, log.fork - 1)
    for seq in range(last, max(0, last - _STATEMENTS_SEARCHED), -1):
        for stored in store.entries.page(log.id, seq, seq):
            if stored.payload is not None and stored.size <= statements.MAX_STATEMENT_BYTES:
                payload = stored.payload if isinstance(stored.payload, bytes) else stored.payload.read_bytes()
                if isinstance(statement := statements.decode(payload), Checkpoint):
                    return statement._replace(heads=statement.heads[:MAX_HEADS])
    return None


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
        devices[key].is_stalled = key in traffic.refused
        devices[key].heard_at(now, now)
    for key, (count, problem) in store.problems.by_peer().items():
        device = devices[key]
        device.stalls, device.problem = count, problem.cause
        device.is_stalled |= not device.is_linked and problem.time_us >= store.peers.contact(key).seen_us


def _copied_roster(store: Store) -> Roster | None:
    rows = tuple(RosterRow(row.key, row.name, *row[2:]) for row in store.access.allowed() or () if row.name)
    return Roster(rows) if rows else None


def _add_roster(devices: _Devices, roster: Roster | None, now: float) -> set[bytes] | None:
    """Returns the keys that are in service now."""
    if roster is None:
        return None
    for key, name in roster.names().items():
        devices[key].name = name
    return {row.key for row in roster.devices if row.period[0] <= now * 1e6 < row.period[1]}


def _state(device: Device, now: float) -> State:
    if any(log.fork is not None for log in device.logs):
        return State.FORKED
    if device.is_stalled:
        return State.STALLED
    if device.missing:
        return State.BEHIND
    if device.is_expected and device.contact is None:
        return State.UNHEARD
    if device.is_expected and now - (device.contact or 0) > QUIET_SECONDS:
        return State.QUIET
    return State.OK
