"""Virtual time."""

import heapq
from collections.abc import Callable
from itertools import count
from math import inf


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    def at(self, when: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (max(when, self.now), next(self._order), action))

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self.at(self.now + seconds, action)

    def run(self, seconds: float) -> None:
        until = self.now + seconds
        while self._agenda and self._agenda[0][0] <= until:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        self.now = until


class Alarm:
    """One timer that can be brought forward."""

    def __init__(self, clock: Clock, action: Callable[[], None]) -> None:
        self._clock = clock
        self._action = action
        self._due = inf

    def set(self, when: float) -> None:
        if when < self._due:
            self._due = when
            self._clock.at(when, self._ring)

    def _ring(self) -> None:
        if self._due <= self._clock.now:
            self._due = inf
            self._action()
