"""One request: its terms, its two cursors, and how far its life has gone."""

from dataclasses import dataclass
from enum import Flag, auto

from logferry.errors import Violation
from logferry.formats.bamboo import Entry, LinkTargets
from logferry.protocols.bamboo.control import Adjustment, Proposal
from logferry.protocols.bamboo.items import Item, ItemList
from logferry.protocols.bamboo.terms import ALL, Held, Interest


class Ending(Flag):
    """Four messages end a request, in any order. We always send our two together."""

    NONE = 0
    OURS_SENT = auto()
    PEER_CANCELLED = auto()
    PEER_DATA_ENDED = auto()
    RELEASED = OURS_SENT | PEER_CANCELLED | PEER_DATA_ENDED


@dataclass(slots=True)
class Cursor:
    offset: int  # into the payload at `index`
    index: int = 0
    is_idle: bool = False  # its side's last packet said "nothing more for now"
    apologized_at: int = -1
    withdrawn_from: tuple[int, int] = (0, 0)  # the furthest position that an apology has given up
    is_after_data: bool = False  # ours only: its last move was data, so an apology may follow

    @property
    def furthest(self) -> tuple[int, int]:
        """The other side may have seen it here, and answered before any apology reached it."""
        return max((self.index, self.offset), self.withdrawn_from)

    def advance(self, items: int = 1) -> None:
        self.index += items
        self.offset = 0
        self.is_idle = False


class Request:
    """The application reads these fields; only the endpoint changes them."""

    def __init__(self, proposal: Proposal, is_ours: bool) -> None:
        self.number, self.log, self.span, interest, self.anchor_hash = proposal
        self.proposed_span = self.span
        self.is_ours = is_ours
        self.is_confirmed = False
        self.ending = Ending.NONE
        self.items = ItemList(self.span)
        self.held = Held()

        unstated = Interest(mandatory=True)
        self.our_interest, self.their_interest = (interest, unstated) if is_ours else (unstated, interest)
        self.first_interest = self.our_interest  # the loosest; their data may predate our adjustments
        self.their_eagerness = self.their_interest.eagerness  # a raise waits for the next metadata

        self.ours = Cursor(self.span.offset or 0)
        self.theirs = Cursor(self.span.offset or 0)
        self.skipped_by_them: set[int] = set()  # items ahead of our cursor that they may lack
        self.log_end = ALL  # the number of an end-of-log entry that either side has come to
        self.last_received: Entry | None = None
        self.link_targets = LinkTargets(lambda seq: self.known_entry(seq).hash)

    @property
    def is_open(self) -> bool:
        return self.is_confirmed and not self.ending

    @property
    def is_released(self) -> bool:
        return self.ending == Ending.RELEASED

    @property
    def is_answered(self) -> bool:
        return (
            self.is_confirmed or (Ending.PEER_CANCELLED if self.is_ours else Ending.OURS_SENT) in self.ending
        )

    @property
    def in_sync(self) -> bool:
        ours, theirs = self.ours, self.theirs
        return ours.is_idle and theirs.is_idle and (ours.index, ours.offset) == (theirs.index, theirs.offset)

    @property
    def next_to_send(self) -> Item | None:
        return self._item_at(self.ours)

    @property
    def next_to_receive(self) -> Item | None:
        return self._item_at(self.theirs)

    def entry(self, seq: int) -> Entry | None:
        """The version that the peer sent on this request, else the one that we hold."""
        received = self.last_received
        return received if received and received.seq == seq else self.held.entry(seq)

    def known_entry(self, seq: int) -> Entry:
        if (entry := self.entry(seq)) is None:
            raise Violation(
                "unverifiable-data", f"data depends on entry {seq}, which was neither sent nor held"
            )
        return entry

    def rewind(self, cursor: Cursor, index: int) -> None:
        if self.items.at(index) == (self.log_end, False):
            self.log_end = ALL
        cursor.withdrawn_from = cursor.furthest
        cursor.index = cursor.apologized_at = index
        cursor.offset = (self.span.offset or 0) if index == 0 else 0
        cursor.is_idle = False

    def adjust_theirs(self, adjustment: Adjustment) -> None:
        self.their_interest = adjusted(self.their_interest, adjustment)
        self.their_eagerness = min(self.their_eagerness, self.their_interest.eagerness)

    def shorten(self, end: int | None, upper: int | None) -> bool:
        """Lower the range's end or upper pool. False if a cursor has already passed the change."""
        old_end = self.span.end or ALL
        old_upper = self.span.upper or old_end
        end, upper = (
            min(old_end, ALL if end is None else end),
            min(old_upper, ALL if upper is None else upper),
        )
        if (end, upper) == (old_end, old_upper):
            return True
        span = self.span._replace(end=end, upper=upper)
        if flaw := span.flaw():
            raise Violation(*flaw)
        items = ItemList(span)
        difference = items.first_difference(self.items)
        their_data_fits = (self.theirs.index, self.theirs.offset) <= (difference, 0)
        if their_data_fits:
            self.span, self.items = span, items
        return their_data_fits and (self.ours.index, self.ours.offset) <= (difference, 0)

    def _item_at(self, cursor: Cursor) -> Item | None:
        item = self.items.at(cursor.index)
        return item if item and item.seq <= self.log_end else None


def adjusted(old: Interest, adjustment: Adjustment) -> Interest:
    new = Interest(
        old.eagerness if adjustment.eagerness is None else adjustment.eagerness,
        old.min_size if adjustment.min_size is None else adjustment.min_size,
        old.max_size if adjustment.max_size is None else adjustment.max_size,
        old.mandatory and not adjustment.allow_skips,
    )
    if new.min_size < old.min_size:
        raise Violation("minimum-lowered", "an adjustment lowers the minimum payload size")
    if new.max_size > old.max_size:
        raise Violation("maximum-raised", "an adjustment raises the maximum payload size")
    return new
