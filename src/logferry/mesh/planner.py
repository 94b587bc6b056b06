"""Given the peer's head of a log and what we hold of it: what to propose next."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from logferry.errors import HomeError
from logferry.formats import bamboo, statements, varu64
from logferry.formats.bamboo import Entry
from logferry.formats.lipmaa import lower_pool
from logferry.formats.scopes import Follow, covers
from logferry.formats.topics import LogName
from logferry.mesh.context import LinkOptions
from logferry.mesh.messages import Head
from logferry.protocols.bamboo import NOTIFY, Interest, Range
from logferry.replica.acknowledgements import hash_at
from logferry.store import Store
from logferry.store.failures import RUN_CHECK
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.presence import Presence

_MAX_HOLES_SPAN = 1000  # entries in one request for payloads only
_MAX_REPEATED_BYTES = 16 << 10  # of held payloads that may come again, to save a round trip


class Round(NamedTuple):
    """How far one pass over a log has come. Each step moves it on, so a pass always ends."""

    after: int = 0  # entries up to here have been asked for
    asked_for_proof: bool = False
    agreed: int | None = None  # while looking for a fork: entries up to here are the same on both sides


class Purpose(Enum):
    TRANSFER = auto()
    ASK_FOR_PROOF = auto()
    COMPARE = auto()


class Step(NamedTuple):
    purpose: Purpose
    span: Range
    interest: Interest
    held: dict[int, Entry]  # all that the answer can link to
    last: int = 0  # the highest entry that it covers, as far as the head tells
    is_promised: bool = False  # the head says that the peer holds all of it
    extends_whole: bool = False  # we lack nothing below it


class Plan(NamedTuple):
    step: Step | None
    round: Round
    ours: int = 0  # our top
    to_receive: int = 0
    lacking: int = 0  # wanted payloads that are absent; counted only where there is no step
    is_pinned: bool = False  # we block its author


class Goal(NamedTuple):
    first: int
    last: int
    max_size: int = MAX_SEQ


def contradicts(store: Store, log: StoredLog, head: Head) -> bool:
    ours = hash_at(store, log, head.height) if any(head.hash) else None
    return bool(ours and not ours.startswith(head.hash))


def plan(
    store: Store, owner: bytes, options: LinkOptions, head: Head, so_far: Round, is_welcome: bool = False
) -> Plan:
    log = store.logs.get(head.name.key) or StoredLog(0, head.name)
    goal = goal_of(store, owner, options, head.name, log.served(head.top), log.served(log.top), is_welcome)
    if goal is None and not log.id:
        return Plan(None, so_far)
    if store.access.is_blocked(owner, head.name.author):
        return _plan_pinned(store, log, head, goal, options, so_far)
    if so_far.agreed is None and contradicts(store, log, head):
        so_far = so_far._replace(agreed=0)
    step = _fork_step(store, log, head, so_far)
    if goal is None:
        return Plan(step, so_far, log.top)
    step = step or _transfer_step(
        store, log, head, goal._replace(first=max(goal.first, so_far.after + 1)), options
    )
    if step is None:
        offered = goal._replace(first=max(goal.first, head.dropped + 1, head.pruned + 1, log.pruned + 1))
        lacking = store.entries.count_absent(log.id, *offered) if log.complete < log.top else 0
        return Plan(
            None, so_far, log.top, lacking=lacking and max(0, lacking - store.damage.count_given_up(log.id))
        )
    return Plan(step, so_far, log.top, max(0, goal.last - max(goal.first - 1, log.height)))


def _plan_pinned(
    store: Store, log: StoredLog, head: Head, goal: Goal | None, options: LinkOptions, so_far: Round
) -> Plan:
    """Only what is missing below our top, and no forks."""
    step = None
    if goal and log.id and not contradicts(store, log, head):
        goal = goal._replace(first=max(goal.first, so_far.after + 1), last=min(goal.last, log.top))
        step = _transfer_step(store, log, head, goal, options._replace(is_live=False))
    return Plan(step, so_far, log.top, is_pinned=True)


def goal_of(
    store: Store,
    owner: bytes,
    options: LinkOptions,
    name: LogName,
    last: int,
    ours: int,
    is_welcome: bool = False,
) -> Goal | None:
    """What we want of a log that the peer holds up to `last`, and we up to `ours`."""
    if fetch := options.fetch:
        return Goal(fetch.first, min(fetch.last, last)) if covers(frozenset([fetch.scope]), name) else None
    # A node takes its own entries back, since appending without them would fork its log.
    follow: Follow | None = None if name.author == owner else store.interests.follow_of(name)
    if name.topic == statements.TOPIC and (follow or is_welcome or store.logs.knows(name.author)):
        return Goal(1, last, statements.MAX_STATEMENT_BYTES)
    if follow is None:
        return Goal(1, last) if name.author == owner else None
    first = 1 if follow.tail is None else max(1, max(last, ours) - follow.tail + 1)
    return Goal(first, last, MAX_SEQ if follow.max_payload is None else follow.max_payload)


def _fork_step(store: Store, log: StoredLog, head: Head, so_far: Round) -> Step | None:
    """Fetch a proof that is lower than ours; then halve the way down to where the histories part."""
    if head.fork is not None and log.served(head.fork) == head.fork and not so_far.asked_for_proof:
        return Step(Purpose.ASK_FOR_PROOF, Range(head.fork, head.fork), Interest(NOTIFY), {})
    if so_far.agreed is None:
        return None
    in_doubt = log.served(min(log.height, head.height))
    agreed = max(so_far.agreed, log.pruned - 1, head.pruned - 1)  # below, there is nothing to compare
    seq = (agreed + in_doubt + 1) // 2
    if in_doubt <= agreed:
        seq = log.served(head.height)  # we may hold their head beyond a gap, where there is nothing to halve
        if seq <= so_far.agreed or seq != head.height or not contradicts(store, log, head):
            return None
    entry = _entry(store, log, seq)
    if log.checked(seq) == seq and not entry.is_signed():
        raise HomeError(f"entry {seq} of {log.name} is damaged in this home; {RUN_CHECK}")
    span = Range(seq, seq, offset=entry.size, payloads_only=True)
    return Step(Purpose.COMPARE, span, Interest(NOTIFY), {seq: entry}, seq)


def _zones(head: Head, options: LinkOptions) -> Iterator[tuple[int, int, bool]]:
    """Where the peer is worth asking, and whether it has said that it holds all of that."""
    yield max(1, head.pruned), head.height, True
    if options.fetch:
        yield head.height + 1, head.tail_start - 1, False
    yield max(head.tail_start, head.height + 1), head.top, True


def _transfer_step(store: Store, log: StoredLog, head: Head, goal: Goal, options: LinkOptions) -> Step | None:
    for zone_first, zone_last, is_promised in _zones(head, options):
        first, last = max(goal.first, zone_first), min(goal.last, zone_last)
        restores = options.fetch is not None and not options.recovers
        if first > last or (last <= log.complete and not restores):
            continue
        wanted = (Presence.ABSENT, Presence.DROPPED) if restores else (Presence.ABSENT,)
        kept = max(first, head.dropped + 1, head.pruned + 1)
        if restores:
            hole = store.retention.first(log.id, kept, last, *wanted)
        else:
            hole = store.entries.first_absent(log.id, max(kept, log.pruned + 1), last, goal.max_size)
        missing = _first_missing(store, log, first)
        if restores and first < log.pruned:
            missing = store.entries.run_end(log.id, first) + 1 if store.entries.get(log.id, first) else first
        if hole is not None and hole < min(missing, log.top):
            span, held = _holes(store, log, hole, min(last, missing - 1), goal.max_size, wanted)
        elif hole is not None or missing <= last:
            start = missing if hole is None else min(hole, missing)
            follows_on = start == hole or (is_promised and start > zone_first)
            span, held = _entries(store, log, start, last, follows_on)
        else:
            continue
        interest = Interest(max_size=varu64.MAX if goal.max_size == MAX_SEQ else goal.max_size)
        extends_whole = span.start <= log.complete + 1
        step = Step(Purpose.TRANSFER, span, interest, held, span.end or last, is_promised, extends_whole)
        stays_open = span.end == head.top >= log.top and not span.payloads_only and options.is_live
        return (
            step._replace(span=span._replace(end=None))
            if stays_open and not (head.fork or log.fork)
            else step
        )
    return None


def _first_missing(store: Store, log: StoredLog, first: int) -> int:
    if first <= log.height + 1:
        return log.height + 1
    if log.tail_start <= first <= log.top:
        return log.top + 1
    return store.entries.run_end(log.id, first) + 1 if store.entries.get(log.id, first) else first


def _entries(
    store: Store, log: StoredLog, start: int, last: int, follows_on: bool
) -> tuple[Range, dict[int, Entry]]:
    """Up to the next entry that we hold. Where it can it starts at a held one, to compare hashes."""
    end = min(last, (store.entries.first_held(log.id, start + 1) or last + 1) - 1)
    if has_pool(store, log, start):
        span = Range(start, end, offset=_bytes_held(store, log, start))
    elif follows_on and has_pool(store, log, start - 1):
        span = Range(start - 1, end, offset=_entry(store, log, start - 1).size)
    else:
        span = Range(start, end, next(seq for seq in lower_pool(start) if not store.entries.get(log.id, seq)))
    return span, {seq: _entry(store, log, seq) for seq in (lower_pool(span.anchor) if span.anchor else ())}


def has_pool(store: Store, log: StoredLog, seq: int) -> bool:
    """A held entry has, unless damage or pruning has left a hole below it."""
    if store.entries.encoded(log.id, seq) is None:
        return False
    is_sound = seq >= log.pruned and not store.damage.any_in(log.id)
    return is_sound or all(store.entries.get(log.id, n) for n in lower_pool(seq))


def _holes(
    store: Store, log: StoredLog, hole: int, last: int, max_size: int, wanted: tuple[Presence, ...]
) -> tuple[Range, dict[int, Entry]]:
    """Payloads only, from `hole` to the last absent one that is near enough."""
    rows = store.entries.page(log.id, hole, min(last, hole + _MAX_HOLES_SPAN - 1))
    end, repeated = hole, 0
    for row in rows[1:]:
        if row.size > max_size:
            continue
        if row.presence not in wanted:
            repeated += row.size
        elif repeated > _MAX_REPEATED_BYTES or store.files.parts(log.id, row.seq):
            break  # a payload held in part gets a request of its own, which resumes it
        else:
            end = row.seq
    held = {row.seq: bamboo.decode(row.encoded) for row in rows if row.seq <= end}
    return Range(hole, end, offset=_bytes_held(store, log, hole), payloads_only=True), held


def _bytes_held(store: Store, log: StoredLog, seq: int) -> int:
    return max((part.length for part in store.files.parts(log.id, seq)), default=0)


def _entry(store: Store, log: StoredLog, seq: int) -> Entry:
    entry = store.entries.get(log.id, seq)
    assert entry is not None
    return entry
