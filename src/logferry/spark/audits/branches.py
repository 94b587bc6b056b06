"""Telling a forked log's branches apart. The result depends only on which entries are held, and on their times.

Where a log parts, the side that was first received goes on under the same number, and the others get new ones.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.inspection import State

TAG_BYTES = 12  # of a hash, where it only has to tell one author's own entries apart

_Position = tuple[int, bytes]  # a number and a hash


class Knot(NamedTuple):
    """What matters here of an entry at or beyond a fork."""

    seq: int
    hash: bytes
    links: tuple[_Position, ...]  # the nearest first
    arrival: tuple[bool, int]  # whether no manifest vouches for its time, and that time
    state: int


class Strand(NamedTuple):
    """Consecutive entries of one branch, each of which links to the one before."""

    branch: int
    first: int
    last: int
    tip: bytes  # the last one's tag
    served: Ranges
    filled: Ranges  # of those, the ones with their payload
    root: bytes = b""  # the first one's tag, if it is disputed
    stem: bytes = b""  # the tag that the first one names as the entry before it
    parent: int | None = None  # that entry's branch, unless it is lacking


def untangle(
    knots: Iterable[Knot], is_linked_below: Callable[[int], bool], lost: Ranges, invalid: int | None
) -> tuple[list[Strand], dict[bytes, tuple[int, bool]]]:
    """The strands, and by each entry's hash its branch and whether it is served.

    `is_linked_below` says whether an entry before the fork has a path to entry 1.
    """
    held = {(knot.seq, knot.hash): knot for knot in sorted(knots)}
    branch_of = _numbered(held)
    linked: set[_Position] = set()
    members: dict[int, dict[int, Knot]] = defaultdict(dict)
    verdicts = {}
    for position, knot in held.items():
        is_first = knot.seq == 1 or ranges.holds(lost, knot.seq - 1)
        if is_first or any(link in linked or is_linked_below(link[0]) for link in knot.links):
            linked.add(position)
        is_served = (
            position in linked and knot.state >= State.ABSENT and not (invalid and knot.seq >= invalid)
        )
        verdicts[knot.hash] = branch_of[position], is_served
        members[branch_of[position]][knot.seq] = knot

    strands = []
    for branch, by_seq in sorted(members.items()):
        for first, last in ranges.of(by_seq):
            root, served = by_seq[first], [n for n in range(first, last + 1) if verdicts[by_seq[n].hash][1]]
            stem = root.links[0] if root.links else (0, b"")
            is_rooted = first == 1 or is_linked_below(first - 1) or ranges.holds(lost, first - 1)
            filled = ranges.of(seq for seq in served if by_seq[seq].state > State.ABSENT)
            tags = root.hash[:TAG_BYTES], stem[1][:TAG_BYTES]
            parent = branch_of.get(stem, 0 if is_rooted else None)
            tip = by_seq[last].hash[:TAG_BYTES]
            strands.append(Strand(branch, first, last, tip, ranges.of(served), filled, *tags, parent))
    return strands, verdicts


def history(strands: list[Strand], branch: int, seq: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """The entries that lead to one of them, as a span of each branch on the way."""
    while strand := next((s for s in strands if s.branch == branch and s.first <= seq <= s.last), None):
        yield branch, (strand.first, seq)
        branch, seq = strand.parent or 0, strand.first - 1
    if seq:
        yield 0, (1, seq)


def _numbered(held: dict[_Position, Knot]) -> dict[_Position, int]:
    """Takes the entries in ascending order. Each joins the branch of the nearest that it links to, if it can."""
    parents = {at: next((link for link in knot.links if link in held), None) for at, knot in held.items()}
    earliest = {at: knot.arrival for at, knot in held.items()}  # of it and all that build on it
    for at, parent in reversed(parents.items()):
        if parent:
            earliest[parent] = min(earliest[parent], earliest[at])
    claims: list[dict[int, bytes]] = [{}]
    branch_of: dict[_Position, int] = {}
    for at in sorted(held, key=lambda at: (earliest[at], at)):
        parent, own = parents[at], (at, *held[at].links)
        branch = branch_of[parent] if parent else 0
        if any(claims[branch].get(seq, claim) != claim for seq, claim in own):
            branch = len(claims)
            claims.append({})
        claims[branch].update(own)
        branch_of[at] = branch
    return branch_of
