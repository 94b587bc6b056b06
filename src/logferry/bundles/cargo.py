"""What readers find in a file, and the conveyor on which it goes into a home."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from logferry.bundles.tally import Tally
from logferry.formats.foreign import AnyName, ForeignName, name_of
from logferry.formats.forks import ForkProof
from logferry.formats.interface import LogFormat
from logferry.formats.p2panda import operations
from logferry.formats.p2panda.records import SignedOperation
from logferry.formats.topics import LogName
from logferry.replica import Arrival, Arrivals, Checked, Piece, chains, check, p2panda
from logferry.replica.conveyor import ENTRY_COST, Conveyor
from logferry.replica.ingest import CheckedForeign
from logferry.store import Store

TRANSACTION_BYTES = 1 << 20
_MAX_CHECKERS = 8

T = TypeVar("T")


class Target(NamedTuple):
    folder: Path
    writing: Callable[[], AbstractContextManager[Store]]
    owner: bytes
    tally: Tally


class Cargo(NamedTuple):
    name: LogName
    content: Arrival | ForkProof
    is_spare: bool = False  # stored, but not counted
    is_stranded: bool = False

    @property
    def cost(self) -> int:
        payload = self.content.payload if isinstance(self.content, Arrival) else None
        return ENTRY_COST + len(payload.data if isinstance(payload, Piece) else payload or b"")


class ForeignCargo(NamedTuple):
    name: ForeignName
    entry: Any
    payload: bytes
    where: str = ""  # in a file of lines

    @staticmethod
    def decode(format: LogFormat[Any], encoded: bytes, payload: bytes, where: str = "") -> "ForeignCargo":
        """Raises `Malformed`."""
        entry = format.decode(encoded)
        return ForeignCargo(name_of(format, entry, payload), entry, payload, where)

    @property
    def cost(self) -> int:
        return ENTRY_COST + len(self.entry.encoded) + len(self.payload)

    @property
    def operation(self) -> SignedOperation:
        return SignedOperation(self.entry, self.payload, operations.decode(self.payload))


def in_batches(cargo: Iterable[Cargo | ForeignCargo]) -> Iterator[list[Any]]:
    """Runs that `checked` can take as one."""
    return (list(run) for _, run in groupby(cargo, _kind_of))


def _kind_of(item: Cargo | ForeignCargo) -> tuple[AnyName, ForkProof | None, bool]:
    if isinstance(item, ForeignCargo):
        return item.name, None, False
    return item.name, item.content if isinstance(item.content, ForkProof) else None, item.is_stranded


def checked(items: list[Any], source: bytes = b"") -> Checked | CheckedForeign:
    """By the rules of their format. `source` is the peer that they come from; without one, the user asks for them."""
    first, format = items[0], items[0].name.format
    if format.is_sparse:
        _, proof, is_stranded = _kind_of(first)
        arrivals = [item.content for item in items if isinstance(item.content, Arrival)]
        asked_for = not (source or (proof and first.is_spare))
        return check(Arrivals(first.name, arrivals, proof, source, asked_for, is_stranded))
    if format.is_chain:
        _, entries, payloads, _ = zip(*items, strict=True)
        return chains.check(chains.Arrivals(format, entries, payloads))
    return p2panda.check(p2panda.Arrivals([item.operation for item in items], not source))


@contextmanager
def conveyor(target: Target) -> Iterator[Conveyor[Any]]:
    """It takes no more chunks ahead than it has threads, and commits on the caller's. At the end all is on disk."""
    count = min(os.cpu_count() or 1, _MAX_CHECKERS)
    with ThreadPoolExecutor(count, "logferry-check") as pool:
        threads = _Threads(pool, count, target)
        yield (running := Conveyor[Any](threads, TRANSACTION_BYTES))
        running.flush()
        threads.wait(0)


class _Threads:
    def __init__(self, pool: ThreadPoolExecutor, count: int, target: Target) -> None:
        self._pool, self._count, self._target = pool, count, target
        self._running: deque[tuple[Future[Any], Callable[[Any], None]]] = deque()

    def compute(self, work: Callable[[], T], then: Callable[[T], None], is_brief: bool) -> None:
        self._running.append((self._pool.submit(work), then))
        self.wait(self._count)

    def commit(self, work: Callable[[Store, float], T], then: Callable[[T], None]) -> None:
        with self._target.writing() as store:
            result = work(store, time.time())
        then(result)

    def wait(self, at_most: int) -> None:
        while len(self._running) > at_most:
            future, then = self._running.popleft()
            then(future.result())
