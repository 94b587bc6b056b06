"""What the public calls return."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import orjson

from logferry.errors import InputError, PeerError

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Hears how much is done, and the total."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """One verified record: the whole payload of an entry, or one of those in a batch."""

    author: str
    topic: str
    generation: int
    seq: int
    hash: str
    size: int
    item: int = 0
    """Its place in its entry, whose `seq` and `hash` it shares with the rest of its batch."""
    disputed: bool = False
    """It lies at or beyond a fork of its log."""
    branch: int = 0
    """Of a disputed record. 0 is the branch that this node received first."""
    _content: bytes | Path = field(repr=False)

    def open(self) -> BinaryIO:
        """The payload as a file, for one that is too large to hold in memory."""
        if isinstance(self._content, bytes):
            return BytesIO(self._content)
        try:
            return self._content.open("rb")
        except FileNotFoundError:
            raise InputError(
                f"the payload of entry {self.seq} of {self.topic} is gone: it was forgotten or dropped just now, "
                "or else `logferry check` repairs it"
            ) from None

    @property
    def payload(self) -> bytes:
        """All its bytes. `open` suits one that is too large for memory."""
        if isinstance(self._content, bytes):
            return self._content
        with self.open() as file:
            return file.read()

    @property
    def data(self) -> Any:
        """The payload parsed as JSON. Raises `ValueError` if it is not JSON."""
        return orjson.loads(self.payload)


@dataclass(frozen=True, kw_only=True)
class Fork:
    """An author has signed two histories of one log. From `seq` on, its records are disputed."""

    author: str
    topic: str
    """Or for a p2panda log, its schema id."""
    generation: int
    seq: int


@dataclass(frozen=True, kw_only=True)
class SyncResult:
    """What a sync, a fetch or a recovery moved, and whether that was all."""

    received: int
    """New entries that are now on this node's disk."""
    sent: int
    """Entries that the peer now has on its disk."""
    expected: int
    """How many entries were to move, both ways, as far as was known."""
    bytes_in: int
    bytes_out: int
    complete: bool
    """Each side has committed all that it wants of what the other holds."""
    lacking: int = 0
    """Payloads that this node wants, and that the peer does not have either."""
    undelivered: tuple[str, ...] = ()
    """This node's own topics and schemas that the peer does not hold whole, usually since it does not follow them."""
    delivered: int = 0
    """How many of this node's own records have now reached their first peer. One entry may hold many."""
    unheld: int = 0
    """How many of this node's own records, of those that it had at the start, no peer at all is known to hold."""
    forks: tuple[Fork, ...] = ()
    """Forks that this node learned of."""
    problems: tuple[str, ...] = ()
    """Why it is not complete."""
    method: str = "native"
    """With an SSB peer, "ebt" or "createHistoryStream"; empty if the link ended before either."""


NOTHING_MOVED = SyncResult(received=0, sent=0, expected=0, bytes_in=0, bytes_out=0, complete=False)


def added(earlier: SyncResult, later: SyncResult) -> SyncResult:
    """The later result, with the counts and the forks of both."""
    counts = ("received", "sent", "expected", "bytes_in", "bytes_out")
    sums = {name: getattr(earlier, name) + getattr(later, name) for name in counts}
    return replace(later, **sums, forks=earlier.forks + later.forks, method=later.method or earlier.method)


class SyncError(PeerError):
    """A sync or fetch did not complete. What it did move is stored, and counted in `result`."""

    def __init__(self, result: SyncResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "; ".join(self.result.problems[:3])


def wait_for(future: Future[T]) -> T:
    """It wakes now and then. If a signal lands on another thread, its handler waits until this one runs."""
    try:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(0.25)
        return future.result()
    finally:
        future.cancel()  # on Ctrl-C
