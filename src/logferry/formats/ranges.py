"""Sets of sequence numbers, as sorted lists of inclusive ranges that neither touch nor overlap."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter

Ranges = list[tuple[int, int]]


def append(ranges: Ranges, seq: int) -> None:
    """Add a number that is no lower than any added before."""
    if ranges and seq <= ranges[-1][1] + 1:
        ranges[-1] = (ranges[-1][0], seq)
    else:
        ranges.append((seq, seq))


def of(numbers: Iterable[int]) -> Ranges:
    ordered = sorted(set(numbers))
    if ordered and ordered[-1] - ordered[0] < len(ordered):
        return [(ordered[0], ordered[-1])]
    ranges: Ranges = []
    for seq in ordered:
        append(ranges, seq)
    return ranges


def union(pieces: Iterable[tuple[int, int]]) -> Ranges:
    ranges: Ranges = []
    for first, last in sorted(pieces):
        if ranges and first <= ranges[-1][1] + 1:
            ranges[-1] = (ranges[-1][0], max(last, ranges[-1][1]))
        else:
            ranges.append((first, last))
    return ranges


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    kept = []
    for first, last in ranges:
        index = bisect_right(removed, first - 1, key=itemgetter(1))
        while index < len(removed) and removed[index][0] <= last:
            if first < removed[index][0]:
                kept.append((first, removed[index][0] - 1))
            first = removed[index][1] + 1
            index += 1
        if first <= last:
            kept.append((first, last))
    return kept


def common(ranges: Ranges, others: Ranges) -> Ranges:
    return without(ranges, without(ranges, others))


def holds(ranges: Sequence[tuple[int, int]], seq: int) -> bool:
    index = bisect_right(ranges, seq, key=itemgetter(0))
    return index > 0 and seq <= ranges[index - 1][1]


def outside(numbers: list[int], ranges: Ranges) -> list[int]:
    """Those of some sorted numbers that no range holds."""
    kept, start = [], 0
    for first, last in ranges:
        kept += numbers[start : bisect_left(numbers, first, start)]
        start = bisect_right(numbers, last, start)
    return kept + numbers[start:]


def size(ranges: Ranges) -> int:
    return sum(last - first + 1 for first, last in ranges)
