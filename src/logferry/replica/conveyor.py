"""Check in parallel, commit in order. All that comes from a peer or a file reaches `ingest` this way."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from logferry.store import Store

ENTRY_COST = 1024  # what a decoded entry takes in memory beside its payload, roughly
CHUNK_BYTES = 256 << 10

_BRIEF_BYTES = 4 * ENTRY_COST  # less work than handing it to a thread

T = TypeVar("T")


class Runner(Protocol):
    """Does the work, and later calls `then` on the conveyor's own thread. Commits run in the order asked."""

    def compute(self, work: Callable[[], T], then: Callable[[T], None], is_brief: bool) -> None: ...

    def commit(self, work: Callable[[Store, float], T], then: Callable[[T], None]) -> None: ...


class Chunk(ABC):
    """Entries that are checked together, and committed together."""

    cost = 0

    @abstractmethod
    def check(self) -> Any:
        """On any thread."""

    @abstractmethod
    def commit(self, checked: Any, store: Store, now: float) -> Any:
        """In a transaction, which may yet be rolled back and tried again."""

    @abstractmethod
    def committed(self, result: Any) -> None:
        """It is on disk. Only now may anything of it be acknowledged or counted."""


C = TypeVar("C", bound=Chunk)


class Conveyor(Generic[C]):
    """It takes whatever it is given. Its feeder watches `uncommitted`, and pauses."""

    def __init__(self, runner: Runner, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.uncommitted = 0  # the cost of all chunks that are not yet on disk
        self._runner, self._chunk_bytes = runner, chunk_bytes
        self._filling: C | None = None
        self._lane: object = None
        self._checking: deque[C] = deque()
        self._checked: dict[C, Any] = {}

    @property
    def is_idle(self) -> bool:
        return not self.uncommitted

    def chunk(self, lane: T, begin: Callable[[T], C]) -> C:
        """The chunk to add to, before `charge`. Each holds the entries of one lane, such as one request."""
        if self._filling is None or self._lane != lane:
            self.flush()
            self._filling, self._lane = begin(lane), lane
        return self._filling

    def charge(self, cost: int) -> None:
        assert self._filling
        self._filling.cost += cost
        self.uncommitted += cost
        if self._filling.cost >= self._chunk_bytes:
            self.flush()

    def flush(self) -> None:
        chunk, self._filling, self._lane = self._filling, None, None
        if chunk:
            self._checking.append(chunk)
            is_brief = self.uncommitted <= _BRIEF_BYTES
            self._runner.compute(chunk.check, partial(self._commit_in_order, chunk), is_brief)

    def _commit_in_order(self, chunk: C, checked: Any) -> None:
        self._checked[chunk] = checked
        while self._checking and self._checking[0] in self._checked:
            ready = self._checking.popleft()
            self._runner.commit(partial(ready.commit, self._checked.pop(ready)), partial(self._done, ready))

    def _done(self, chunk: C, result: Any) -> None:
        self.uncommitted -= chunk.cost
        chunk.committed(result)
