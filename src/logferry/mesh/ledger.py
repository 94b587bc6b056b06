"""Keeping, on disk, what the peer is known to hold."""

from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.scopes import Scope, covers
from logferry.formats.topics import LogName
from logferry.mesh.catalog import Shared
from logferry.mesh.context import Context
from logferry.mesh.messages import Head
from logferry.replica import handovers
from logferry.replica.acknowledgements import holding_of, note_setback, witness
from logferry.store import Store

_DELAY_SECONDS = 1.0  # losing these writes costs nothing but a stale lag, so they wait for company
_MAX_UNWRITTEN = 1024
_MANY_ENTRIES = 1000  # beside which one more commit costs nothing


class _Ends(NamedTuple):
    owner: bytes
    peer: bytes
    passed_on: tuple[str, ...]  # by the peer


class Ledger:
    def __init__(self, link: Context) -> None:
        self.deadline = inf
        self._link = link
        self._unwritten: dict[LogName, Head] = {}
        self._is_first = True

    @property
    def _ends(self) -> _Ends:
        return _Ends(self._link.owner, self._link.peer, self._link.theirs.passed_on)

    def note(self, head: Head) -> None:
        if not covers(self._link.sight, head.name):
            return  # a carrier's word on what it may not hold is worth nothing
        self._unwritten[head.name] = head
        self.deadline = min(self.deadline, self._link.now + _DELAY_SECONDS)
        if len(self._unwritten) >= _MAX_UNWRITTEN:
            self.write()

    def note_coming(self, heads: list[Head], entries: int) -> None:
        """Before they come, so that the rest shows as missing meanwhile, and after a break."""
        for head in heads:
            self.note(head)
        if entries >= _MANY_ENTRIES and self._unwritten:
            self.write()

    def note_equal(self, shared: Shared, but_for: Callable[[], Iterable[LogKey]]) -> None:
        """Replaces all that was known of the peer, in one commit, so that no log is ever taken for delivered."""
        self._link.jobs.commit(partial(_record_equal, self._ends, shared.scopes, shared.as_of, but_for))
        self._unwritten, self._is_first = {}, False

    def introduce(self) -> None:
        """See that the home knows of the peer."""
        if self._is_first:
            self.write()

    def write(self) -> None:
        link = self._link
        # A peer that lists its logs lists all that it shares, so what it said on earlier links is void.
        starts_over = self._is_first and bool(link.theirs.offers) and not link.options.fetch
        heads, is_troubled = list(self._unwritten.values()), bool(link.report.problems)
        link.jobs.commit(partial(_record, self._ends, heads, starts_over, is_troubled), self._tell)
        self._unwritten, self.deadline, self._is_first = {}, inf, False

    def _tell(self, setbacks: list[str]) -> None:
        for text in setbacks:
            self._link.remark(text)


def _record(
    ends: _Ends, heads: list[Head], starts_over: bool, is_troubled: bool, store: Store, now: float
) -> list[str]:
    found = [(store.logs.get(head.name.key), head) for head in heads]
    said = [(log, head) for log, head in found if log]
    setbacks = [text for log, head in said if (text := note_setback(store, ends.peer, log, head.height))]
    holdings = [
        witness(store, ends.peer, log, holding_of(store, log, head.acknowledgement, ends.peer))
        for log, head in said
    ]
    if starts_over:
        store.peers.clear(ends.peer)
    store.peers.record(ends.peer, holdings, round(now * 1e6), ends.passed_on)
    awaited = (head for log, head in found if not log and store.interests.follow_of(head.name))
    store.peers.record_awaited(ends.peer, ((head.name, head.complete) for head in awaited))
    handovers.heard_from(store, ends.owner, ends.peer)
    if is_troubled:
        store.problems.renew(ends.peer, round(now * 1e6))
    return setbacks


def _record_equal(
    ends: _Ends,
    scopes: list[Scope],
    as_of: int,
    but_for: Callable[[], Iterable[LogKey]],
    store: Store,
    now: float,
) -> None:
    _record(ends, [], True, False, store, now)
    store.peers.record_equal(ends.peer, scopes, as_of, but_for())
    handovers.heard_from(store, ends.owner, ends.peer)
