"""Whether a device's checkpoints show that the lake has all of its data through a given time."""

from bisect import insort
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from logferry.formats import ranges, statements
from logferry.formats.foreign import Format
from logferry.formats.ranges import Ranges
from logferry.formats.statements import Checkpoint, Head
from logferry.lake import feeds
from logferry.lake.findings import Finding, Kind
from logferry.lake.manifests import DOCUMENTS
from logferry.records.moments import as_text
from logferry.records.roster import Roster
from logferry.spark.tables.blocks import generation_of

MAX_AHEAD_US = 3600 * 10**6  # of a device's clock; a checkpoint from further in the future counts for nothing

Place = tuple[str, str, int]  # of a log: author, format and log id
Position = tuple[str, str, int, int]  # and an entry's number


class Holding(NamedTuple):
    """What the lake serves of one log."""

    entries: Ranges
    payloads: Ranges  # with those that were forgotten on purpose


class Claim(NamedTuple):
    """A checkpoint in the lake. They sort by the time for which they vouch."""

    through_us: int
    generation: int
    seq: int
    heads: tuple[Head, ...] = ()


def deadlines(roster: Roster, through_us: int) -> dict[str, int]:
    """The time through which each key must answer. One that was not yet in service need not."""
    due: dict[str, int] = {}
    for device in sorted(roster.devices, key=lambda device: device.period):
        if device.period[0] < through_us:
            due[device.key.hex()] = min(through_us, device.period[1])
    return due


@dataclass
class Account:
    """All that matters of one device's checkpoints, however many it has. Accounts merge in any order."""

    author: str
    due_us: int
    room: int  # for candidates
    candidates: list[Claim] = field(default_factory=list)  # the earliest that lack nothing, going by numbers
    wanting: Claim | None = None  # the earliest that is late enough, but names what the lake lacks
    latest: Claim | None = None
    ahead: tuple[int, int] | None = None  # the last arrival that was dated in the future, and its date

    def hear(
        self, generation: int, seq: int, received_us: int, payload: bytes, held: Mapping[Place, Holding]
    ) -> None:
        checkpoint = statements.decode(payload)
        if not isinstance(checkpoint, Checkpoint):
            return
        if checkpoint.time_us > received_us + MAX_AHEAD_US:
            self.ahead = max(filter(None, (self.ahead, (received_us, checkpoint.time_us))))
            return
        claim = Claim(min(checkpoint.time_us, received_us), generation, seq, checkpoint.heads)
        self.latest = max(filter(None, (self.latest, claim._replace(heads=()))))
        if claim.through_us < self.due_us:
            return
        if self.lack(claim, held):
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

    def verdict(self, held: Mapping[Place, Holding], hashes: Mapping[Position, bytes]) -> Finding | None:
        """None if it is accounted for. `hashes` has what the lake serves at `positions`."""
        disputes = [self._dispute(claim, hashes) for claim in self.candidates]
        if disputes:
            return disputes[0] if all(disputes) else None
        if self.wanting:
            return self.lack(self.wanting, held)
        last = f"its last is of {as_text(self.latest.through_us)}" if self.latest else "the lake has none"
        detail = f"no checkpoint at or after {as_text(self.due_us)}; {last}"
        if self.ahead and self.ahead[0] >= self.due_us:
            received, dated = map(as_text, self.ahead)
            detail += f"; one that arrived at {received} is dated {dated}, so a clock is wrong"
        where = (self.latest.generation, self.latest.seq) if self.latest else ()
        return Finding(Kind.UNACCOUNTED, detail, statements.TOPIC, self.author, *where)

    def lack(self, claim: Claim, held: Mapping[Place, Holding]) -> Finding | None:
        for head in claim.heads:
            holding = held.get((self.author, head.format, head.log_id)) or Holding([], [])
            for what, present in zip(Holding._fields, holding, strict=True):
                if lacking := ranges.without([(1, head.seq)], present):
                    problem = f"names {what} that the lake lacks ({ranges.size(lacking):,} in this log)"
                    return self._finding(claim, problem, head, *lacking[0])
        return None

    def _dispute(self, claim: Claim, hashes: Mapping[Position, bytes]) -> Finding | None:
        for head in claim.heads:
            if hashes.get(self._position(head)) != head.hash:
                return self._finding(claim, "names another entry than the lake has", head, head.seq, head.seq)
        return None

    def _position(self, head: Head) -> Position:
        return self.author, head.format, head.log_id, head.seq

    def _finding(self, claim: Claim, problem: str, head: Head, first: int, last: int) -> Finding:
        detail = f"its checkpoint of {as_text(claim.through_us)} {problem}"
        if head.format == Format.BAMBOO:
            return Finding(
                Kind.UNACCOUNTED, detail, head.topic, self.author, generation_of(head), first, last
            )
        if head.format == Format.SSB:
            return Finding(Kind.UNACCOUNTED, detail, feeds.TOPIC, self.author, 0, first, last)
        return Finding(
            Kind.UNACCOUNTED,
            f"p2panda log {head.log_id}: {detail}",
            DOCUMENTS,
            self.author,
            None,
            first,
            last,
        )
