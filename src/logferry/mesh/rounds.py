"""Giving by rounds: offer some things, hear what is lacked, send that, and offer them again for the receipt."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Generic, TypeVar

from logferry.errors import Violation
from logferry.mesh.context import NOTES, Context

Offered = TypeVar("Offered")
Owed = TypeVar("Owed")


class _Stage(Enum):
    IDLE = auto()
    OFFERED = auto()
    SENDING = auto()
    OFFERED_AGAIN = auto()


class Rounds(ABC, Generic[Offered, Owed]):
    """One job at a time, and only into an empty queue, so a slow peer costs no memory."""

    def __init__(self, link: Context, at_once: int) -> None:
        self._link, self._at_once = link, at_once
        self._stage = _Stage.IDLE
        self._has_news = True
        self._is_busy = False
        self._waiting: deque[Offered] = deque()
        self._offered: list[Offered] = []
        self._owed: deque[Owed] = deque()

    @property
    def is_idle(self) -> bool:
        return self._stage is _Stage.IDLE and not (self._has_news or self._is_busy or self._waiting)

    def wake(self) -> None:
        self._has_news = True

    def advance(self) -> None:
        if self._is_busy or self._link.session.mux.queued(NOTES):
            return
        if self._stage is _Stage.SENDING and self._owed:
            self._is_busy = True
            self._read(self._owed.popleft(), self._sent)
        elif self._stage is _Stage.SENDING:
            self._stage = _Stage.OFFERED_AGAIN
            self._offer(self._offered)
        elif self._stage is _Stage.IDLE and self._waiting:
            self._stage = _Stage.OFFERED
            self._offered = [self._waiting.popleft() for _ in range(min(self._at_once, len(self._waiting)))]
            self._offer(self._offered)
        elif self._stage is _Stage.IDLE and self._has_news:
            self._has_news, self._is_busy = False, True
            self._find()

    @abstractmethod
    def _find(self) -> None:
        """Start a job that ends in `_found`."""

    @abstractmethod
    def _offer(self, offered: list[Offered]) -> None: ...

    @abstractmethod
    def _read(self, owed: Owed, then: Callable[[Owed | None], None]) -> None:
        """Start a job that sends some of it. `then` takes the rest."""

    def _found(self, offered: Iterable[Offered], has_more: bool) -> None:
        self._is_busy = False
        self._has_news |= has_more
        self._waiting += offered

    def _answered(self, count: int) -> list[Offered]:
        """What an answer is about. The caller starts a job that ends in `_recorded`."""
        if (
            self._is_busy
            or self._stage not in (_Stage.OFFERED, _Stage.OFFERED_AGAIN)
            or count != len(self._offered)
        ):
            raise Violation("out-of-turn", "the peer answered an offer that we had not made")
        self._is_busy = True
        return self._offered

    def _recorded(self, owed: list[Owed]) -> None:
        self._is_busy = False
        self._owed = deque(owed if self._stage is _Stage.OFFERED else ())
        self._stage = _Stage.SENDING if self._owed else _Stage.IDLE

    def _sent(self, rest: Owed | None) -> None:
        self._is_busy = False
        self._owed.extendleft([] if rest is None else [rest])
