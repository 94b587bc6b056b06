"""From a file to the store, whatever its format: check in parallel, then commit in order."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import groupby
from typing import NamedTuple, TypeVar

from logferry.bundles.tally import Tally
from logferry.formats.forks import ForkProof
from logferry.formats.topics import LogName
from logferry.replica import Arrival, Batch, Checked, Piece, Verdict, check, ingest
from logferry.replica.pinned import BLOCKED, blocked_among
from logferry.store import Store

_GROUP_BYTES = 1 << 20  # in one transaction
_ENTRY_COST = 1024  # what a decoded entry takes in memory, roughly
_MAX_CHECKERS = 8

T = TypeVar("T")
R = TypeVar("R")
Writing = Callable[[], AbstractContextManager[Store]]


class Cargo(NamedTuple):
    name: LogName
    content: Arrival | ForkProof
    is_spare: bool = False  # stored, but not counted


_CheckedGroup = list[tuple[list[Cargo], Checked]]


def store_all(cargo: Iterable[Cargo], writing: Writing, owner: bytes, tally: Tally) -> None:
    for group in in_parallel(_check, _groups(cargo)):
        _commit(group, writing, owner, tally)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """The results in order. It takes no more items ahead than it has threads."""
    checkers = min(os.cpu_count() or 1, _MAX_CHECKERS)
    checking: deque[Future[R]] = deque()
    with ThreadPoolExecutor(checkers, "logferry-check") as pool:
        for item in items:
            checking.append(pool.submit(work, item))
            if len(checking) > checkers:
                yield checking.popleft().result()
        while checking:
            yield checking.popleft().result()


def _groups(cargo: Iterable[Cargo]) -> Iterator[list[Cargo]]:
    group, cost = [], 0
    for item in cargo:
        payload = item.content.payload if isinstance(item.content, Arrival) else None
        group.append(item)
        cost += _ENTRY_COST + len(payload.data if isinstance(payload, Piece) else payload or b"")
        if cost >= _GROUP_BYTES:
            yield group
            group, cost = [], 0
    if group:
        yield group


def _check(group: list[Cargo]) -> _CheckedGroup:
    checked = []
    for (name, proof), run in groupby(group, _batch_of):
        items = list(run)
        arrivals = [item.content for item in items if isinstance(item.content, Arrival)]
        checked.append((items, check(Batch(name, arrivals, proof, asked_for=True))))
    return checked


def _batch_of(item: Cargo) -> tuple[LogName, ForkProof | None]:
    return item.name, item.content if isinstance(item.content, ForkProof) else None


def _commit(group: _CheckedGroup, writing: Writing, owner: bytes, tally: Tally) -> None:
    with writing() as store:
        results = [ingest(store, owner, checked, time.time()) for _, checked in group]
        blocked = blocked_among(store, owner, (batch.name.author for _, (batch, *_) in group if batch.proof))
    for (items, (batch, *_)), outcomes in zip(group, results, strict=True):
        tally.mention(batch.name)
        if not batch.arrivals and batch.proof is None:
            tally.flaw(f"a fork proof against {batch.name} is forged")
        elif batch.proof and batch.name.author in blocked:
            tally.flaw(f"a fork proof against {batch.name} was refused: {BLOCKED.reason}")
        for item, (entry, _), outcome in zip(items, batch.arrivals, outcomes, strict=False):
            if not item.is_spare:
                tally.count(batch.name, entry.seq, outcome)
            elif outcome.verdict is Verdict.INVALID:
                tally.flaw(f"the spare copy of entry {entry.seq} of {batch.name} is forged")
