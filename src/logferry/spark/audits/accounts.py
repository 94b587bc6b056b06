"""Whether a device's checkpoints show that the lake has all of its data through a given time."""

from bisect import insort
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from logferry.formats import ranges, statements
from logferry.formats.ranges import Ranges
from logferry.formats.registry import format_named
from logferry.formats.statements import Checkpoint, Head
from logferry.formats.topics import is_topic, log_id
from logferry.lake.findings import Finding, Kind
from logferry.lake.logs import LogPath
from logferry.records.moments import as_text
from logferry.records.roster import Roster

MAX_AHEAD_US = 3600 * 10**6  # of a device's clock; a checkpoint from further in the future counts for nothing

_MAX_GENERATIONS_TRIED = 64

Place = tuple[str, str, int]  # of a log: author, format and log id
Position = tuple[str, str, int, int]  # and an entry's number


class Holding(NamedTuple):
    """What the lake serves of one log."""

    entries: Ranges
    payloads: Ranges  # with those that were forgotten on purpose, or accepted as lost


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

    def verdict(
        self, held: Mapping[Place, Holding], hashes: Container[tuple[Position, str]]
    ) -> Finding | None:
        """None if it is accounted for. `hashes` has what the tables show at `positions`."""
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

    def _dispute(self, claim: Claim, hashes: Container[tuple[Position, str]]) -> Finding | None:
        for head in claim.heads:
            if (self._position(head), format_named(head.format).show_hash(head.hash)) not in hashes:
                return self._finding(claim, "names another entry than the lake has", head, head.seq, head.seq)
        return None

    def _position(self, head: Head) -> Position:
        return self.author, head.format, head.log_id, head.seq

    def _finding(self, claim: Claim, problem: str, head: Head, first: int, last: int) -> Finding:
        detail = f"its checkpoint of {as_text(claim.through_us)} {problem}"
        if topic := format_named(head.format).lake_topic:
            finding = LogPath(topic, self.author, head.log_id).finding(Kind.UNACCOUNTED, detail, first, last)
            return finding._replace(author=self.author)
        # A head gives only its log's id, which is a hash.
        tried = range(_MAX_GENERATIONS_TRIED) if is_topic(head.topic) else ()
        generation = next((each for each in tried if log_id(head.topic, each) == head.log_id), None)
        return Finding(Kind.UNACCOUNTED, detail, head.topic, self.author, generation, first, last)
