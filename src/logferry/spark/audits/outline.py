"""All that an audit must remember of a log, in space that follows its gaps and not its length.

Bamboo's links nest and never cross. So of a run of consecutive entries, only the lower pool of the last
can be linked to from outside, and the hashes of the others may be dropped once the run has been verified.
Outlines can be merged in any order and any number of times, which is why an incremental audit equals a
full one. Two versions of one entry must meet in one outline through `add`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain
from typing import Any

import cbor2

from logferry.formats import ranges
from logferry.formats.interface import SignedEntry
from logferry.formats.lipmaa import lipmaa, lower_pool, path_from_infinity
from logferry.formats.ranges import Ranges
from logferry.lake.findings import Kind
from logferry.spark.audits.branches import TAG_BYTES, Strand

_FORK_ADVICE = (
    "The likely cause is a restored card, a lost write, a cloned image or a stolen key. `block` a stolen key, "
    "and give a clone a key of its own; then `audit --accept-forks` marks this as seen"
)

_SETS = ("held", "sound", "filled", "carried", "aside", "spoiled", "undecodable")
_LOWEST = ("conflict", "end", "invalid", "pinned_at")


@dataclass
class Outline:
    held: Ranges = field(default_factory=list)  # entries with a good signature
    sound: Ranges = field(default_factory=list)  # of those, the ones with an undamaged copy
    filled: Ranges = field(default_factory=list)  # of those, the ones with their payload
    carried: Ranges = field(default_factory=list)  # taken over from table files in this audit
    hubs: dict[str, Ranges] = field(default_factory=dict)  # who published sound copies of which
    claims: dict[int, bytes] = field(default_factory=dict)  # what the author has signed as each one's hash
    conflict: int | None = None  # the lowest number with two different claims
    end: int | None = None
    invalid: int | None = None  # the first entry that misstates its payload's size
    heard: tuple[int, int] = (0, 0)  # the top entry, and minus the time at which it first arrived
    highest: int = 0  # the top that earlier audits saw
    is_chain: bool = False  # an entry counts only with all before it
    pinned_at: int | None = None  # where a block ends the log; 0 if the block does not name it
    aside: Ranges = field(default_factory=list)  # well signed, but not leading there, and so not held
    spoiled: Ranges = field(default_factory=list)  # of which a published copy is damaged or gone
    undecodable: Ranges = field(default_factory=list)  # batches
    lost: Ranges = field(default_factory=list)  # entries that the author has declared lost
    strands: list[Strand] = field(
        default_factory=list
    )  # what lies at and beyond a fork, where that is served
    most_rivals: int = 0  # the most that an audit has seen of entries beyond the first at their number

    def encode(self) -> bytes:
        return cbor2.dumps(vars(self))

    @classmethod
    def decode(cls, data: bytes) -> "Outline":
        fields = cbor2.loads(data)
        fields |= {name: _ranges(fields.get(name, ())) for name in (*_SETS, "lost")}
        strands = map(Strand._make, fields.get("strands", ()))
        fields["strands"] = [s._replace(served=_ranges(s.served), filled=_ranges(s.filled)) for s in strands]
        fields["hubs"] = {hub: _ranges(held) for hub, held in fields["hubs"].items()}
        return cls(**fields | {"heard": tuple(fields["heard"])})

    def add(self, entries: list[SignedEntry]) -> None:
        """Take well-signed entries. Call `settle` before the result is used."""
        self.held += ranges.of([entry.seq for entry in entries])
        self._claim([(entry.seq, entry.hash) for entry in entries])
        self._claim(chain.from_iterable([entry.links().items() for entry in entries]))
        self.end = lowest(self.end, min([entry.seq for entry in entries if entry.is_end], default=None))

    def merge(self, other: "Outline") -> None:
        """Call `settle` before the result is used."""
        for name in _SETS:
            getattr(self, name).extend(getattr(other, name))
        for name in _LOWEST:
            setattr(self, name, lowest(getattr(self, name), getattr(other, name)))
        for hub, held in other.hubs.items():
            self.hubs.setdefault(hub, []).extend(held)
        self._claim(other.claims.items())
        self.heard = max(self.heard, other.heard)
        self.highest = max(self.highest, other.highest)
        self.is_chain |= other.is_chain

    def settle(self) -> None:
        """Join ranges, and drop the claims that no further entry can contradict."""
        for name in _SETS:
            setattr(self, name, ranges.union(getattr(self, name)))
        self.hubs = {hub: ranges.union(held) for hub, held in self.hubs.items()}
        exposed = {seq for _, last in self.held for seq in lower_pool(last)}
        needless = ranges.without(self.held, ranges.of(exposed))
        self.claims = {seq: self.claims[seq] for seq in ranges.outside(sorted(self.claims), needless)}

    @property
    def top(self) -> int:
        return self.held[-1][1] if self.held else 0

    @property
    def top_signed(self) -> int:
        return max(self.top, self.aside[-1][1] if self.aside else 0)

    @property
    def fork(self) -> int | None:
        return lowest(self.conflict, self.end if self.end and self.top > self.end else None)

    @property
    def is_branched(self) -> bool:
        """Whether it has forked, in a format that then serves every branch."""
        return not self.is_chain and self.fork is not None

    @property
    def rivals(self) -> int:
        spans = [(strand.first, strand.last) for strand in self.strands]
        return ranges.size(spans) - ranges.size(ranges.union(spans))

    def linked(self) -> Ranges:
        """The entries before any fork that have a path to entry 1."""
        return ranges.common(self._linked(), self._undisputed())

    def served(self) -> Ranges:
        """The numbers at which some branch is."""
        beyond = [span for strand in self.strands for span in strand.served]
        return ranges.union(ranges.common(self.linked(), self.sound) + beyond)

    def all_strands(self) -> list[Strand]:
        """With one for each run of entries before any fork."""
        served, trunk = ranges.common(self.linked(), self.sound), []
        for first, last in ranges.common(self.held, self._undisputed()):
            stems = (strand.stem for strand in self.strands if strand.first == last + 1)
            part = ranges.common([(first, last)], served)
            tip = next(stems, self.claims.get(last, b"")[:TAG_BYTES])
            trunk.append(Strand(0, first, last, tip, part, ranges.common(part, self.filled)))
        return trunk + self.strands

    def whole(self) -> tuple[Ranges, Ranges]:
        """The numbers at which every known branch has its entry served, and those at which it has its payload."""
        stems = [(s.first - 1, s.first - 1) for s in self.strands if s.parent is None]
        entries = [span for s in self.strands for span in ranges.without([(s.first, s.last)], s.served)]
        payloads = [span for s in self.strands for span in ranges.without([(s.first, s.last)], s.filled)]
        return (
            ranges.without(self.served(), ranges.union(stems + entries)),
            ranges.without(self.filled, ranges.union(payloads)),
        )

    def ruined(self) -> Ranges:
        """What was published and is gone or damaged, with no other copy to stand in."""
        excused = self.whole()[1] + self.aside + ([(self.invalid, 2**64)] if self.invalid else [])
        shrunk = [(first, last or first) for kind, _, first, last in self.flaws() if kind == Kind.SHRUNK]
        return ranges.union(ranges.without(self.spoiled, ranges.union(excused)) + shrunk)

    def fork_mark(self) -> str:
        """Stays the same while its branches only grow."""
        return blake2b(
            repr((self.fork, sorted(s.root for s in self.strands))).encode(), digest_size=16
        ).hexdigest()

    def flaws(self) -> Iterator[tuple[Kind, str, int, int | None]]:
        """The kind, the detail, and the first and last entries concerned."""
        if self.fork is not None:
            how = "signed two histories" if self.fork == self.conflict else "went on after ending the log"
            yield Kind.FORK, f"the author {how}; {self._cost_of(self.fork)}. {_FORK_ADVICE}", self.fork, None
        if self.invalid is not None:
            detail = "the author misstated a payload's size; all from this entry on is withheld"
            yield Kind.INVALID, detail, self.invalid, None
        for span in ranges.common(self.undecodable, self.filled):
            yield Kind.INVALID, "a batch does not decode, or is past a limit, so it gives no records", *span
        if self.highest > self.top_signed:
            yield Kind.SHRUNK, "an earlier audit saw the log this long", self.top_signed + 1, self.highest
        elif self.most_rivals > self.rivals and self.pinned_at is None:
            detail = (
                f"an earlier audit saw {self.most_rivals - self.rivals:,} more entries on the log's branches"
            )
            yield Kind.SHRUNK, detail, self.fork or 1, self.highest
        if self.aside:
            detail = "set aside: the key is blocked, and these do not lead to a head that its block pins"
            yield Kind.BLOCKED, detail, self.aside[0][0], self.aside[-1][1]
        if self.pinned_at and self.pinned_at > self.top:
            detail = "no hub has published the head that the key's block pins, so the log is set aside"
            yield Kind.GAP, detail, self.pinned_at, self.pinned_at
        for span in ranges.without(self._undisputed(), ranges.union(self.held + self.lost)):
            yield Kind.GAP, "no hub has published these, though later entries exist", *span
        for span in ranges.without(ranges.common(self.held, self._undisputed()), self._linked()):
            yield Kind.UNLINKED, "withheld until a gap is filled: no path of links leads to entry 1", *span

    def _cost_of(self, fork: int) -> str:
        if not self.is_branched:
            return f"all from this entry on is withheld ({ranges.size(ranges.without(self.held, [(0, fork - 1)])):,})"
        served = sum(ranges.size(strand.served) for strand in self.strands)
        branches = len({strand.branch for strand in self.strands})
        cost = f"the tables mark {served:,} of its records `disputed`, on {branches:,} branch{'es' * (branches != 1)}"
        is_partial = any(s.parent is None or s.served != [(s.first, s.last)] for s in self.strands)
        return f"{cost}, and more of them have yet to arrive" if is_partial else cost

    def _undisputed(self) -> Ranges:
        last = (lowest(self.fork, self.invalid) or self.top + 1) - 1
        return [(1, min(last, self.top))] if last and self.held else []

    def _linked(self) -> Ranges:
        """Below a fork all claims agree, so which entries are held decides which have a path to entry 1."""
        if self.is_chain:
            return [span for span in self.held[:1] if span[0] == 1]
        linked: Ranges = []
        for first, last in self.held:
            # Only the entries on this path link to one before `first`; backlinks then carry the rest.
            is_start = first == 1 or ranges.holds(self.lost, first - 1)  # its author vouches for the break
            doors = [first] if is_start else path_from_infinity(first)
            for seq in doors:
                if seq <= last and (is_start or ranges.holds(linked, lipmaa(seq))):
                    linked.append((seq, last))
                    break
        return linked

    def _claim(self, claims: Iterable[tuple[int, bytes]]) -> None:
        claimed = self.claims.setdefault
        for seq, claim in claims:
            if claimed(seq, claim) != claim:
                self.conflict = lowest(self.conflict, seq)


def lowest(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)


def _ranges(pairs: Iterable[Any]) -> Ranges:
    return [(first, last) for first, last in pairs]
