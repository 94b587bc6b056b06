"""Reading rows from a database's pages without SQLite, which stops at the first bad one.

A home keeps pointer maps, which name each page's parent. So a bad inner page hides none of those below it.
The format is at https://sqlite.org/fileformat2.html.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from logferry.store import wal

MAGIC = b"SQLite format 3\0"
HEADER_BYTES = 100
PAGE_BYTES = 4096

_INDEX_INNER, _TABLE_INNER, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_MAP_ENTRY, _IS_CHILD = struct.Struct(">BI"), 5
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_UNREADABLE = (ValueError, LookupError, struct.error)


class Pages:
    """As the last commit left them. Nobody may write meanwhile."""

    def __init__(self, descriptor: int, log: Path) -> None:
        self._descriptor, self._log = descriptor, log
        self._newer = wal.committed_pages(log)
        self.count = max([os.fstat(descriptor).st_size // PAGE_BYTES, *self._newer])

    def __getitem__(self, number: int) -> bytes:
        """Zeros, where the disk cannot read it."""
        with suppress(OSError):
            if number not in self._newer:
                return os.pread(self._descriptor, PAGE_BYTES, (number - 1) * PAGE_BYTES).ljust(
                    PAGE_BYTES, b"\0"
                )
            with self._log.open("rb") as log:
                return os.pread(log.fileno(), PAGE_BYTES, self._newer[number])
        return bytes(PAGE_BYTES)

    @cached_property
    def children(self) -> dict[int, list[int]]:
        children, span = defaultdict(list), PAGE_BYTES // _MAP_ENTRY.size
        for first in range(2, self.count + 1, span + 1):
            place = first + (first == (1 << 30) // PAGE_BYTES + 1)  # SQLite skips the page that it locks
            entries = _MAP_ENTRY.iter_unpack(self[place][: span * _MAP_ENTRY.size])
            for number, (kind, parent) in enumerate(entries, place + 1):
                if kind == _IS_CHILD and number <= self.count:
                    children[parent].append(number)
        return children


class Tree:
    """A table or an index. It yields the row id, if it has them, and the values, of each row that can be read."""

    def __init__(self, pages: Pages, root: int, has_row_ids: bool) -> None:
        self._pages, self._root = pages, root
        self._kinds = (_TABLE_INNER, _TABLE_LEAF) if has_row_ids else (_INDEX_INNER, _INDEX_LEAF)
        self.is_whole = True  # so far

    def __iter__(self) -> Iterator[tuple[int | None, list[Any]]]:
        waiting, seen = [self._root], set[int]()
        while waiting:
            if (number := waiting.pop()) in seen:
                self.is_whole = False
                continue
            seen.add(number)
            page, start = self._pages[number], HEADER_BYTES * (number == 1)
            try:
                cells, children = self._layout(page, start)
            except _UNREADABLE:
                cells, children = (), self._pages.children.get(number, [])
                self.is_whole &= bool(children) and _TABLE_INNER in self._kinds  # which holds no rows itself
            waiting += reversed(children)
            for at in cells if page[start] != _TABLE_INNER else ():
                try:
                    yield self._cell(page, page[start], at)
                except _UNREADABLE:
                    self.is_whole = False

    def _layout(self, page: bytes, start: int) -> tuple[tuple[int, ...], list[int]]:
        kind, count, last_child = struct.unpack_from(">B2xH3xI", page, start)
        is_inner = self._kinds.index(kind) == 0
        cells = struct.unpack_from(f">{count}H", page, start + (12 if is_inner else 8))
        children = [*(int.from_bytes(page[at : at + 4]) for at in cells), last_child] if is_inner else []
        if not all(1 < child <= self._pages.count for child in children):
            raise ValueError("a page leads nowhere")
        return cells, children

    def _cell(self, page: bytes, kind: int, at: int) -> tuple[int | None, list[Any]]:
        size, at = _varint(page, at + 4 * (kind == _INDEX_INNER))
        row_id, at = _varint(page, at) if kind == _TABLE_LEAF else (None, at)
        most = PAGE_BYTES - 35 if kind == _TABLE_LEAF else (PAGE_BYTES - 12) * 64 // 255 - 23
        least = (PAGE_BYTES - 12) * 32 // 255 - 23
        here = size if size <= most else least + (size - least) % (PAGE_BYTES - 4)
        here = here if here <= most else least
        if size > self._pages.count * PAGE_BYTES or (row_id or 0) >= 1 << 63:
            raise ValueError("a row is too large")
        record, link = bytearray(page[at : at + here]), page[at + here : at + here + 4]
        while len(record) < size:
            if not 1 < (number := int.from_bytes(link)) <= self._pages.count:
                raise ValueError("the rest of a row is gone")
            rest = self._pages[number]
            record += rest[4 : 4 + size - len(record)]
            link = rest[:4]
        return row_id, _values(bytes(record))


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | data[end - 1] & 0x7F
        if data[end - 1] < 0x80:
            return value, end
    return value << 8 | data[at + 8], at + 9


def _values(record: bytes) -> list[Any]:
    header_end, at = _varint(record, 0)
    values: list[Any] = []
    end = header_end
    while at < header_end:
        kind, at = _varint(record, at)
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
            continue
        start, end = end, end + ((kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INTEGER_BYTES[kind])
        data = record[start:end]
        if kind >= 12:
            values.append(data.decode() if kind % 2 else data)
        else:
            values.append(struct.unpack(">d", data)[0] if kind == 7 else int.from_bytes(data, signed=True))
    if end != len(record) or not values:
        raise ValueError("a row's parts do not add up")
    return values
