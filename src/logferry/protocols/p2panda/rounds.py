"""The rules that a peer's round must keep. They bound the work that any peer can cause."""

from collections import deque
from typing import NamedTuple

from logferry.errors import Violation
from logferry.protocols.p2panda.index import END, START, View, key_of, log_of
from logferry.protocols.p2panda.messages import ZERO, Bound, Height

MAX_PIECES = 256  # of one open range
MAX_ITEMS = 256  # in one piece
MAX_RANGES = 2_000_000  # in one round


class OpenRange(NamedTuple):
    """A range on which our last round asked for an answer."""

    lower: bytes
    upper: bytes
    ours: View
    is_listed: bool  # we sent its items, so the answer may not ask again


def bound_of(upper: bytes) -> Bound:
    return ZERO if upper == END else log_of(upper)


class IncomingRound:
    """Follows the peer's ranges from start to end, and hands out our items for each."""

    def __init__(self, open_ranges: deque[OpenRange], ranges_sent: int) -> None:
        self._open = open_ranges
        self._ranges_left = min(ranges_sent + MAX_PIECES * len(open_ranges), MAX_RANGES)
        self._pieces = 0
        self._items: dict[bytes, int] = {}
        self.position = START

    def add_item(self, item: Height) -> None:
        author, log_id, value = item
        key = key_of(author, log_id)
        if key < self.position or (self._items and key <= next(reversed(self._items))):
            raise Violation("items-out-of-order", "the peer listed a log out of order")
        if value < 1:
            raise Violation("empty-log", "the peer listed a log of height 0")
        if len(self._items) == MAX_ITEMS:
            raise Violation("too-many-items", f"the peer listed more than {MAX_ITEMS} logs in one range")
        self._items[key] = value

    def skip(self, bound: Bound) -> None:
        self._check_no_items()
        self._advance(bound)

    def take(self, bound: Bound, *, asks: bool) -> View:
        """Our items from the last bound up to this one. `asks`: the peer wants an answer."""
        self._check_no_items()
        lower = self.position
        self._advance(bound)
        while self._open and self._open[0].upper <= lower:
            self._open.popleft()
            self._pieces = 0
        if not self._open or lower < self._open[0].lower or self.position > self._open[0].upper:
            raise Violation("range-not-open", "the peer spoke of a range that we did not ask about")
        if asks and self._open[0].is_listed:
            raise Violation("endless-range", "the peer answered a list of logs with another question")
        self._pieces += 1
        if self._pieces > MAX_PIECES:
            raise Violation("too-many-ranges", f"the peer cut one range into more than {MAX_PIECES}")
        return self._open[0].ours.between(lower, self.position)

    def take_listed(self, bound: Bound, *, asks: bool) -> tuple[View, dict[bytes, int]]:
        """As `take`, with the values that the peer listed there."""
        theirs, self._items = self._items, {}
        ours = self.take(bound, asks=asks)
        if next(reversed(theirs)) >= self.position:
            raise Violation("items-out-of-order", "the peer listed a log beyond its range")
        return ours, theirs

    def finish(self) -> None:
        self._check_no_items()
        if self.position != END:
            raise Violation("round-incomplete", "the peer's round stopped before the end of the set")

    def _advance(self, bound: Bound) -> None:
        upper = END if bound == ZERO else key_of(*bound)
        if upper <= self.position:
            raise Violation("ranges-out-of-order", "the peer sent a range out of order")
        if not self._ranges_left:
            raise Violation("too-many-ranges", "the peer's round has more ranges than ours allows")
        self._ranges_left -= 1
        self.position = upper

    def _check_no_items(self) -> None:
        if self._items:
            raise Violation("unfinished-payload", "the peer's list of logs has no upper bound")
