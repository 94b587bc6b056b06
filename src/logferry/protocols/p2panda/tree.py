"""An immutable B-tree of packed rows, whose branches keep running counts and sums."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby, pairwise
from struct import Struct

ROW = Struct(">32sQQ16s")  # author, log id, value, lift
KEY_BYTES = 40
WIDTH = 64  # of a new node; one that grows to twice this splits

_ROW_BYTES = ROW.size
_VALUE = slice(KEY_BYTES, KEY_BYTES + 8)
_NO_VALUE = bytes(8)


class Leaf:
    __slots__ = ("count", "first", "rows", "total")

    def __init__(self, rows: bytes) -> None:
        self.rows = rows
        self.first = rows[:KEY_BYTES]
        self.count = len(rows) // _ROW_BYTES
        self.total = self.sum_before(self.count)

    def key_at(self, rank: int) -> bytes:
        return self.rows[rank * _ROW_BYTES : rank * _ROW_BYTES + KEY_BYTES]

    def rank(self, key: bytes) -> int:
        return bisect_left(range(self.count), key, key=self.key_at)

    def sum_before(self, rank: int) -> int:
        """The sums of the lifts' two halves, 128 bits apart in one number so that no carry joins them."""
        halves = _lift_halves(rank).unpack_from(self.rows)
        return int((sum(halves[::2]) << 128) + sum(halves[1::2]))

    def slices(self, start: int, stop: int) -> Iterator[bytes]:
        yield self.rows[max(start, 0) * _ROW_BYTES : stop * _ROW_BYTES]

    def updated(self, changes: Sequence[bytes]) -> list["Node"]:
        """What replaces this node. `changes` are sorted rows; one without a value removes its key."""
        pieces, kept = [], 0
        for row in changes:
            key = row[:KEY_BYTES]
            rank = self.rank(key)
            pieces.append(self.rows[kept * _ROW_BYTES : rank * _ROW_BYTES])
            kept = rank + (self.key_at(rank) == key)
            if row[_VALUE] != _NO_VALUE:
                pieces.append(row)
        rows = b"".join([*pieces, self.rows[kept * _ROW_BYTES :]])
        shares = _shares(len(rows) // _ROW_BYTES)
        return [Leaf(rows[start * _ROW_BYTES : stop * _ROW_BYTES]) for start, stop in shares]


class Branch:
    __slots__ = ("_children", "_counts", "_firsts", "_sums", "count", "first", "total")

    def __init__(self, children: Sequence["Node"]) -> None:
        self._children = children
        self._firsts: list[bytes] = [child.first for child in children]
        self._counts: list[int] = [0, *accumulate(child.count for child in children)]
        self._sums: list[int] = [0, *accumulate(child.total for child in children)]
        self.first: bytes = self._firsts[0]
        self.count: int = self._counts[-1]
        self.total: int = self._sums[-1]

    def key_at(self, rank: int) -> bytes:
        at = self._child_at(rank)
        return self._children[at].key_at(rank - self._counts[at])

    def rank(self, key: bytes) -> int:
        at = self._child_for(key)
        return self._counts[at] + self._children[at].rank(key)

    def sum_before(self, rank: int) -> int:
        if rank in (0, self.count):
            return self.total if rank else 0
        at = self._child_at(rank)
        return self._sums[at] + self._children[at].sum_before(rank - self._counts[at])

    def slices(self, start: int, stop: int) -> Iterator[bytes]:
        for at in range(self._child_at(max(start, 0)), self._child_at(min(stop, self.count) - 1) + 1):
            yield from self._children[at].slices(start - self._counts[at], stop - self._counts[at])

    def updated(self, changes: Sequence[bytes]) -> list["Node"]:
        children: list[Node] = []
        kept = 0
        for at, rows in groupby(changes, self._child_for):
            children += self._children[kept:at]
            children += self._children[at].updated(list(rows))
            kept = at + 1
        return _branches([*children, *self._children[kept:]])

    def _child_at(self, rank: int) -> int:
        return bisect_right(self._counts, rank) - 1

    def _child_for(self, key: bytes) -> int:
        return bisect_right(self._firsts, key, 1) - 1


Node = Leaf | Branch


def root_of(nodes: Sequence[Node]) -> Node:
    while len(nodes) > 1:
        nodes = _branches(nodes)
    return nodes[0] if nodes else Leaf(b"")


def _branches(children: Sequence[Node]) -> list[Node]:
    return [Branch(children[start:stop]) for start, stop in _shares(len(children))]


def _shares(count: int) -> list[tuple[int, int]]:
    parts = max(1, count // WIDTH)
    return list(pairwise(count * part // parts for part in range(parts + 1))) if count else []


@cache
def _lift_halves(count: int) -> Struct:
    return Struct(">" + f"{_ROW_BYTES - 16}xQQ" * count)
