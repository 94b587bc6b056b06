"""The sets that are reconciled: logs in order, with a quick count and fingerprint for any range."""

import heapq
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from xxhash import xxh3_128_digest

from logferry.errors import UsageError
from logferry.protocols.p2panda.tree import KEY_BYTES, ROW, WIDTH, Leaf, Node, root_of

START = bytes(KEY_BYTES)
END = b"\xff" * (KEY_BYTES + 1)  # after every key

_U64 = 2**64 - 1
_KEY = struct.Struct(">32sQ")

Row = tuple[bytes, int, int, bytes]
_Part = tuple[Node, int, int]  # a tree, and the ranks at which the part starts and stops


class Item(NamedTuple):
    """One log. A plain tuple of these four does as well."""

    author: bytes
    log_id: int
    value: int  # 1 to 2^64 - 1, told to the peer where ranges differ; p2panda's is the height
    lift: bytes  # 16 bytes that stand for the item in fingerprints; they must cover the other three


def lift(author: bytes, log_id: int, value: int, head: bytes) -> bytes:
    """p2panda's item hash, where `head` is the id of the log's newest entry. Any bytes will do."""
    return xxh3_128_digest(author + log_id.to_bytes(8) + value.to_bytes(8) + head)


def key_of(author: bytes, log_id: int) -> bytes:
    """Bytes that sort as the logs do."""
    return _KEY.pack(author, log_id)


def log_of(key: bytes) -> tuple[bytes, int]:
    return key[:32], int.from_bytes(key[32:])


class View:
    """Ranges of one or more indexes, read as one sorted set. It never changes, and copies no items."""

    __slots__ = ("_count", "_parts")

    def __init__(self, parts: Iterable[_Part] = ()) -> None:
        self._parts = tuple(part for part in parts if part[1] < part[2])
        self._count = sum(stop - start for _, start, stop in self._parts)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        runs = [
            chain.from_iterable(map(ROW.iter_unpack, root.slices(*ranks))) for root, *ranks in self._parts
        ]
        return map(Item._make, heapq.merge(*runs))

    def fingerprint(self) -> bytes:
        total = sum(root.sum_before(stop) - root.sum_before(start) for root, start, stop in self._parts)
        return xxh3_128_digest(struct.pack(">QQQ", (total >> 128) & _U64, total & _U64, self._count))

    def get(self, author: bytes, log_id: int) -> Item | None:
        key = key_of(author, log_id)
        return next(iter(self.between(key, key + b"\0")), None)

    def by_author(self, author: bytes) -> "View":
        return self.between(key_of(author, 0), key_of(author, _U64) + b"\0")

    def between(self, lower: bytes, upper: bytes) -> "View":
        return self.cut(lower)[1].cut(upper)[0]

    def cut(self, key: bytes) -> tuple["View", "View"]:
        """The items before `key`, and the rest."""
        if key == END or not self._count:
            return self, _NOTHING
        below, above = [], []
        for root, start, stop in self._parts:
            rank = min(max(root.rank(key), start), stop)
            below.append((root, start, rank))
            above.append((root, rank, stop))
        return View(below), View(above)

    def key_at(self, rank: int) -> bytes:
        view = self
        while len(view._parts) > 1 and len(view) > 4 * len(view._parts):
            # Guess in the largest part, but never so near its edge that a bad guess gains nothing.
            root, start, stop = max(view._parts, key=lambda part: part[2] - part[1])
            size = stop - start
            margin = size // 16 + 1
            guess = min(max(size * rank // len(view), margin), size - margin)
            below, above = view.cut(root.key_at(start + guess))
            view, rank = (below, rank) if rank < len(below) else (above, rank - len(below))
        if len(view._parts) == 1:
            root, start, _ = view._parts[0]
            return root.key_at(start + rank)
        return key_of(*next(islice(view, rank, None))[:2])


class Index(View):
    """An immutable set of logs. `updated` gives a new one that shares all that did not change."""

    __slots__ = ("_root",)

    def __init__(self, items: Iterable[Row] = ()) -> None:
        """`items` ascend by author, then log id. They are read once, and not held in any other form."""
        rows = _ascending(items)
        leaves = iter(lambda: b"".join(islice(rows, WIDTH)), b"")
        self._plant([Leaf(leaf) for leaf in leaves])

    def updated(self, changes: Iterable[Row]) -> "Index":
        """Add or replace items, in any order; the last for a log counts. A value of 0 removes its log."""
        rows = {row[:KEY_BYTES]: row for row in map(_packed, changes)}
        if not rows:
            return self
        index = Index()
        index._plant(self._root.updated(sorted(rows.values())))
        return index

    def _plant(self, nodes: Sequence[Node]) -> None:
        self._root = root_of(nodes)
        super().__init__([(self._root, 0, self._root.count)])


def union(views: Iterable[View]) -> View:
    """One set from several, which must have no log in common."""
    return View(part for view in views for part in view._parts)


def _packed(item: Row) -> bytes:
    author, log_id, value, lifted = item
    if len(author) != 32 or (value and len(lifted) != 16) or (log_id | value) >> 64:
        raise UsageError("an item needs a 32-byte author, a 64-bit log id and value, and a 16-byte lift")
    return ROW.pack(author, log_id, value, lifted)


def _ascending(items: Iterable[Row]) -> Iterator[bytes]:
    last = b""
    for item in items:
        row = _packed(item)
        if (key := row[:KEY_BYTES]) <= last:
            raise UsageError("an index is built from items that ascend by author, then log id")
        last = key
        if item[2]:
            yield row


_NOTHING = View()
