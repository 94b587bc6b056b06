"""Work that the mesh asks its driver to do. The mesh itself never touches a store."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from logferry.store import Store

T = TypeVar("T")


class Read(NamedTuple):
    """Run `work` on one snapshot of the store."""

    work: Callable[[Store], Any]
    then: Callable[[Any], None]
    is_brief: bool = False  # less work than handing it to a thread, and no wait for a disk


class Compute(NamedTuple):
    """Run `work` on any thread. Several may run at once, and finish in any order."""

    work: Callable[[], Any]
    then: Callable[[Any], None]
    is_brief: bool = False


class Commit(NamedTuple):
    """Run `work` in a transaction, with the wall-clock time. It is finished only when that is on disk.

    Commits run in the order asked. Many may share one transaction.
    """

    work: Callable[[Store, float], Any]
    then: Callable[[Any], None]


Job = Read | Compute | Commit


class Jobs:
    def __init__(self) -> None:
        self.outstanding = self.reading = 0
        self._new: list[Job] = []

    def read(self, work: Callable[[Store], T], then: Callable[[T], None], is_brief: bool = False) -> None:
        self._add(Read(work, then, is_brief))

    def compute(self, work: Callable[[], T], then: Callable[[T], None], is_brief: bool = False) -> None:
        self._add(Compute(work, then, is_brief))

    def commit(self, work: Callable[[Store, float], T], then: Callable[[T], None] = lambda _: None) -> None:
        self._add(Commit(work, then))

    def take(self) -> list[Job]:
        jobs, self._new = self._new, []
        return jobs

    def finish(self, job: Job) -> None:
        self.outstanding -= 1
        self.reading -= isinstance(job, Read)

    def _add(self, job: Job) -> None:
        self.outstanding += 1
        self.reading += isinstance(job, Read)
        self._new.append(job)
