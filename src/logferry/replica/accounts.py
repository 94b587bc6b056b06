"""Is all of a device's data in? An audit asks this of a lake, and the status page of a home."""

from bisect import insort
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.formats.registry import format_named
from logferry.formats.statements import Checkpoint, Head

MAX_AHEAD_US = 3600 * 10**6  # of a device's clock; a checkpoint from further in the future counts for nothing
FOREVER = 2**63

_DAY_US = 86_400 * 10**6

Place = tuple[str, str, int]  # of a log: author, format and log id
Position = tuple[str, str, int, int]  # and an entry's number
Hashes = Container[tuple[Position, str]]  # of what is held
Periods = Sequence[tuple[int, int]]  # in which a key serves, in order; each leaves out its end


class Holding(NamedTuple):
    """What is held of one log."""

    entries: Ranges
    payloads: Ranges  # with those that were forgotten on purpose, or accepted as lost

    def lacks(self, last: int) -> Ranges:
        return ranges.without([(1, last)], ranges.common(self.entries, self.payloads))

    def excusing(self, entries: Iterable[tuple[int, int]], payloads: Iterable[tuple[int, int]]) -> "Holding":
        """With what is gone for good, and known to be."""
        gone = list(entries)
        return Holding(ranges.union(self.entries + gone), ranges.union([*self.payloads, *gone, *payloads]))


NOTHING = Holding([], [])


class Claim(NamedTuple):
    """A checkpoint that has come. They sort by the time for which they vouch."""

    through_us: int
    generation: int
    seq: int
    heads: tuple[Head, ...] = ()


class Lack(NamedTuple):
    claim: Claim
    head: Head
    what: str  # "entries" or "payloads"
    spans: Ranges


class Dispute(NamedTuple):
    """Another entry is held than the checkpoint names."""

    claim: Claim
    head: Head


class Silence(NamedTuple):
    """No checkpoint is late enough."""

    due_us: int
    latest: Claim | None
    ahead: tuple[int, int] | None  # the arrival and the date of one that would be, but for a wrong clock


Objection = Lack | Dispute | Silence


def deadline(periods: Periods, through_us: int) -> int | None:
    """The time through which a key must answer. One that was not yet in service need not."""
    return max((min(through_us, end) for start, end in periods if start < through_us), default=None)


def reach(periods: Periods, vouched_us: int) -> int:
    """The latest time whose `deadline` is met."""
    return next((max(start, vouched_us) for start, end in periods if vouched_us < end), FOREVER)


def is_retired(periods: Periods, now_us: int) -> bool:
    """Its `until` may name today, which has yet to end."""
    return periods[-1][1] <= now_us + _DAY_US


@dataclass
class Account:
    """All that matters of one device's checkpoints, however many it has. Accounts merge in any order."""

    author: str
    due_us: int
    room: int  # for candidates
    candidates: list[Claim] = field(default_factory=list)  # the earliest that lack nothing, going by numbers
    wanting: Claim | None = None  # the earliest that is late enough, but names what is not held
    latest: Claim | None = None
    ahead: tuple[int, int] | None = None  # the last arrival that was dated in the future, and its date

    def hear(
        self, generation: int, seq: int, received_us: int, said: Checkpoint, held: Mapping[Place, Holding]
    ) -> None:
        if said.time_us > received_us + MAX_AHEAD_US:
            self.ahead = max(filter(None, (self.ahead, (received_us, said.time_us))))
            return
        claim = Claim(min(said.time_us, received_us), generation, seq, said.heads)
        self.latest = max(filter(None, (self.latest, claim._replace(heads=()))))
        if claim.through_us < self.due_us:
            return
        if self._lack(claim, held):
            self.wanting = min(filter(None, (self.wanting, claim)))
        else:
            insort(self.candidates, claim)
            del self.candidates[self.room :]

    def may_care(self, received_us: int) -> bool:
        """False where no checkpoint that arrived then could change the verdict, so that it need not be parsed."""
        return received_us >= self.due_us or self.latest is None or received_us >= self.latest.through_us

    def merge(self, other: "Account") -> None:
        self.candidates = sorted(self.candidates + other.candidates)[: self.room]
        self.wanting = min(filter(None, (self.wanting, other.wanting)), default=None)
        self.latest = max(filter(None, (self.latest, other.latest)), default=None)
        self.ahead = max(filter(None, (self.ahead, other.ahead)), default=None)

    def positions(self) -> Iterable[Position]:
        return (self._position(head) for claim in self.candidates for head in claim.heads)

    def vouched_us(self, hashes: Hashes) -> int:
        """The latest time for which a candidate stands. `hashes` has what is held at `positions`."""
        standing = (claim for claim in reversed(self.candidates) if not self._dispute(claim, hashes))
        return next((claim.through_us for claim in standing), -FOREVER)

    def verdict(self, held: Mapping[Place, Holding], hashes: Hashes) -> Objection | None:
        """None if it is accounted for."""
        if self.candidates:
            is_met = self.vouched_us(hashes) > -FOREVER
            return None if is_met else self._dispute(self.candidates[0], hashes)
        if self.wanting:
            return self._lack(self.wanting, held)
        ahead = self.ahead if self.ahead and self.ahead[0] >= self.due_us else None
        return Silence(self.due_us, self.latest, ahead)

    def _lack(self, claim: Claim, held: Mapping[Place, Holding]) -> Lack | None:
        for head in claim.heads:
            holding = held.get((self.author, head.format, head.log_id), NOTHING)
            for what, present in zip(Holding._fields, holding, strict=True):
                if lacking := ranges.without([(1, head.seq)], present):
                    return Lack(claim, head, what, lacking)
        return None

    def _dispute(self, claim: Claim, hashes: Hashes) -> Dispute | None:
        for head in claim.heads:
            if (self._position(head), format_named(head.format).show_hash(head.hash)) not in hashes:
                return Dispute(claim, head)
        return None

    def _position(self, head: Head) -> Position:
        return self.author, head.format, head.log_id, head.seq
