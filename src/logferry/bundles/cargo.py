"""What readers find in a file, and the conveyor on which it goes into a home."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from logferry.bundles.tally import Tally
from logferry.formats.foreign import ForeignName, name_of
from logferry.formats.forks import ForkProof
from logferry.formats.interface import LogFormat
from logferry.formats.topics import LogName
from logferry.replica import Arrival, Piece
from logferry.replica.conveyor import ENTRY_COST, Conveyor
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
