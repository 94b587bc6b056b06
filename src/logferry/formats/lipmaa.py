"""Bamboo's link scheme, which gives any entry a short path of links to the first."""

from bisect import bisect_left, bisect_right
from functools import lru_cache

from logferry.formats import varu64

# 1, 4, 13, 40, ..., up to the first beyond 64 bits.
_SPINE: list[int] = [(3**power - 1) // 2 for power in range(1, 43)]


@lru_cache(maxsize=8192)
def lipmaa(seq: int) -> int:
    """The entry that `seq` skips back to; 0 for the first entry."""
    level = bisect_right(_SPINE, seq) - 1
    if _SPINE[level] == seq:
        return seq // 3
    rest = seq
    while rest := rest % _SPINE[level]:
        level = bisect_right(_SPINE, rest) - 1
    return seq - _SPINE[level]


def path(high: int, low: int) -> list[int]:
    """The shortest path of links from `high` down to `low`, in ascending order."""
    steps = [high]
    while high > low:
        high = target if (target := lipmaa(high)) >= low else high - 1
        steps.append(high)
    return steps[::-1]


def lower_pool(seq: int) -> list[int]:
    """The entries that verify `seq`, itself included."""
    return path(seq, 1)


def upper_pool(seq: int) -> list[int]:
    """The entries that tie `seq` to every later entry, itself included."""
    return [member for member in path(_SPINE[bisect_left(_SPINE, seq)], seq) if member <= varu64.MAX]


def path_from_infinity(seq: int) -> list[int]:
    """The upper pool of `seq`, then the rest of the spine."""
    return [member for member in path(_SPINE[-1], seq) if member <= varu64.MAX]
