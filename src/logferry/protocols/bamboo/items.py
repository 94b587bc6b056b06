"""The list of items that both cursors of a request walk: lower pool, range, upper pool."""

from collections.abc import Sequence
from typing import NamedTuple

from logferry.formats.bamboo import has_lipmaa_link
from logferry.formats.lipmaa import lower_pool, path, path_from_infinity, upper_pool
from logferry.protocols.bamboo.terms import ALL, Range


class Item(NamedTuple):
    seq: int
    is_payload: bool


class ItemList:
    """Indexed by arithmetic, since an open range has 2**65 items."""

    def __init__(self, span: Range) -> None:
        self._span = span
        start, end = span.start, span.end or ALL
        self._body: Sequence[int] = range(start, end + 1)
        body_length = end + 1 - start
        if span.sparse:
            self._body = path(span.end, start) if span.end else path_from_infinity(start)
            body_length = len(self._body)

        self._lower: list[int] = []
        self._upper: list[int] = []
        if not span.payloads_only:
            if span.offset is None:
                self._lower = [seq for seq in lower_pool(start) if span.lower <= seq < start]
            self._upper = [seq for seq in upper_pool(end) if end < seq <= (span.upper or end)]

        self._per_entry = 1 if span.payloads_only else 2
        omitted = span.offset is not None and not span.payloads_only  # the first entry's metadata
        self._body_origin = len(self._lower) - omitted
        self._upper_origin = self._body_origin + body_length * self._per_entry
        self.length = self._upper_origin + len(self._upper)

    def at(self, index: int) -> Item | None:
        if index >= self.length:
            return None
        if index < len(self._lower):
            return Item(self._lower[index], False)
        if index >= self._upper_origin:
            return Item(self._upper[index - self._upper_origin], False)
        entry, part = divmod(index - self._body_origin, self._per_entry)
        return Item(self._body[entry], part == self._per_entry - 1)

    @property
    def last_seq(self) -> int:
        return self._upper[-1] if self._upper else self._body[-1]

    def runs_from(self, index: int) -> list[tuple[int, int]]:
        """The entries from `index` on, as (first, last) runs of consecutive numbers."""
        if (item := self.at(index)) is None:
            return []
        body = [(seq, seq) for seq in self._body] if self._span.sparse else [(self._body[0], self._body[-1])]
        runs = [*((seq, seq) for seq in self._lower), *body, *((seq, seq) for seq in self._upper)]
        return [(max(first, item.seq), last) for first, last in runs if last >= item.seq]

    def carries_backlink(self, index: int, seq: int) -> bool:
        """Whether the metadata at `index` travels with its backlink: only if the list lacks the target."""
        if not has_lipmaa_link(seq):
            return False
        previous = self.at(index - 1) if index else None
        if previous is None or previous.seq != seq - 1:
            return True
        return self._span.offset is not None and previous.seq == self._span.start

    def plain_entries_from(self, index: int) -> int:
        """How many entries from `index` on are consecutive, and each metadata without a backlink, then payload."""
        first = self._body_origin + (4 if self._span.offset is not None else 2)
        if self._span.sparse or self._span.payloads_only or index < first or (index - first) % 2:
            return 0
        return max(0, self._upper_origin - index) // 2

    def entries_before(self, index: int) -> int:
        """How many metadata items lie before `index`."""
        if self._span.payloads_only:
            return 0
        payloads = (min(index, self._upper_origin) - self._body_origin) // 2
        return index - max(0, payloads)

    def first_difference(self, other: "ItemList") -> int:
        """For a list with the same start: the first index at which the two differ."""
        index = 0 if self._span.sparse else min(self._upper_origin, other._upper_origin)
        while (item := self.at(index)) and item == other.at(index):
            index += 1
        return index
