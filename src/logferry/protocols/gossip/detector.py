"""Phi-accrual failure detection. It counts our own rounds, so neither a clock's jump nor our own pause convicts."""

from array import array

DOWN_ABOVE = 8.0
CRITICAL_ABOVE = 4.0
SHORTEST_MEAN = 2.0

_WINDOW = 1000
_PRIOR_WEIGHT = 5


class Detector:
    __slots__ = ("_gaps", "_total", "last")

    def __init__(self, now: int) -> None:
        self.last = now  # the round of the last arrival
        self._gaps = array("I")
        self._total = 0

    def arrive(self, now: int, is_typical: bool) -> None:
        """A gap that was spent down says nothing of the usual ones."""
        if is_typical and now > self.last:
            self._gaps.append(now - self.last)
            self._total += now - self.last
            if len(self._gaps) > _WINDOW:
                self._total -= self._gaps.pop(0)
        self.last = now

    def phi(self, now: int, prior: float) -> float:
        """`prior` is the gap to expect before any has been seen."""
        mean = (self._total + _PRIOR_WEIGHT * prior) / (len(self._gaps) + _PRIOR_WEIGHT)
        return (now - self.last) / max(SHORTEST_MEAN, mean)
