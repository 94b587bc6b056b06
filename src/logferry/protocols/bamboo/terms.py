"""What two endpoints agree on: the session's setup, a request's range, and each side's interest in it."""

from collections.abc import Callable
from typing import NamedTuple, Self

from logferry.formats import varu64
from logferry.formats.bamboo import Entry
from logferry.formats.forks import ForkProof
from logferry.formats.lipmaa import lipmaa, lower_pool

# Eagerness is the largest payload that may be sent unasked. Metadata goes at any eagerness but NOTIFY.
NOTIFY = -1
ALL = varu64.MAX


class Setup(NamedTuple):
    send_greedily: bool = False
    receive_greedily: bool = False
    send_window: int = 65535
    receive_window: int = 65535

    def encode(self) -> bytes:
        flags = bytes([self.send_greedily << 1 | self.receive_greedily])
        return flags + varu64.encode(self.send_window) + varu64.encode(self.receive_window)

    @classmethod
    def read(cls, data: bytes) -> tuple[Self, int]:
        send_window, at = varu64.decode(data, 1)
        receive_window, at = varu64.decode(data, at)
        return cls(bool(data[0] & 2), bool(data[0] & 1), send_window, receive_window), at

    def agreed_with(self, peer: Self) -> Self:
        return type(self)(
            self.send_greedily and peer.receive_greedily,
            self.receive_greedily and peer.send_greedily,
            min(self.send_window, peer.receive_window),
            min(self.receive_window, peer.send_window),
        )


class Range(NamedTuple):
    start: int = 1
    end: int | None = None  # None: open
    lower: int = 1  # the lowest entry of start's lower pool to send; unused with an offset
    upper: int | None = None  # the highest entry of end's upper pool to send; None: none
    offset: int | None = None  # begin inside the payload of `start`
    payloads_only: bool = False
    sparse: bool = False

    @property
    def anchor(self) -> int:
        """The entry that both sides must hold, and whose hash they compare; 0 for none."""
        return self.start if self.offset is not None else lipmaa(self.lower)

    def overlaps(self, other: Self) -> bool:
        return self.start <= (other.end or ALL) and other.start <= (self.end or ALL)

    def flaw(self) -> tuple[str, str] | None:
        """The rule that this range breaks, and how."""
        if 0 in (self.start, self.end, self.upper, self.lower):
            return "zero-sequence-number", "a range names entry 0"
        if self.end is not None and self.end < self.start:
            return "end-below-start", "a range ends before it starts"
        if self.upper is not None and self.upper < (self.end or ALL):
            return "upper-below-end", "a range's upper pool stops before its end"
        if self.lower > self.start:
            return "lower-above-start", "a range's lower pool begins after its start"
        if self.lower not in lower_pool(self.start):
            return "lower-outside-pool", f"entry {self.lower} is not in the lower pool of entry {self.start}"
        return None


class Interest(NamedTuple):
    eagerness: int = ALL
    min_size: int = 0
    max_size: int = varu64.MAX
    mandatory: bool = False  # the other side must wait for a payload that it lacks, rather than skip it


class Held(NamedTuple):
    """What the application holds of a request's log. `entry` must answer at once, from memory."""

    entry: Callable[[int], Entry | None] = lambda seq: None
    fork: ForkProof | None = None
    end: int | None = None  # the number of its end-of-log entry
