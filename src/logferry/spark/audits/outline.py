"""All that an audit must remember of a log, in space that follows its gaps and not its length.

Bamboo's links nest and never cross. So of a run of consecutive entries, only the lower pool of the last
can be linked to from outside, and the hashes of the others may be dropped once the run has been verified.
Outlines can be merged in any order and any number of times, which is why an incremental audit equals a
full one. Two versions of one entry must meet in one outline through `add`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import cbor2

from logferry.formats import ranges
from logferry.formats.interface import SignedEntry
from logferry.formats.lipmaa import lipmaa, lower_pool, path_from_infinity
from logferry.formats.ranges import Ranges
from logferry.lake.findings import Kind

SET_ASIDE = "set aside: the key is blocked, and these do not lead to a head that its block pins"
NO_PINNED_HEAD = "no hub has published the head that the key's block pins, so the log is set aside"

_SETS = ("held", "sound", "filled", "carried", "aside")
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
    aside: Ranges = field(
        default_factory=list
    )  # well-signed entries that do not lead there, and are not held

    def encode(self) -> bytes:
        return cbor2.dumps(vars(self))

    @classmethod
    def decode(cls, data: bytes) -> "Outline":
        fields = cbor2.loads(data)
        fields |= {name: _ranges(fields[name]) for name in _SETS}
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

    def served(self) -> Ranges:
        return ranges.common(ranges.common(self._linked(), self._undisputed()), self.sound)

    def flaws(self) -> Iterator[tuple[Kind, str, int, int | None]]:
        """The kind, the detail, and the first and last entries concerned."""
        if self.fork is not None:
            how = "signed two histories" if self.fork == self.conflict else "went on after ending the log"
            yield Kind.FORK, f"the author {how}; all from this entry on is withheld", self.fork, None
        if self.invalid is not None:
            detail = "the author misstated a payload's size; all from this entry on is withheld"
            yield Kind.INVALID, detail, self.invalid, None
        if self.highest > self.top_signed:
            yield Kind.SHRUNK, "an earlier audit saw the log this long", self.top_signed + 1, self.highest
        if self.aside:
            yield Kind.BLOCKED, SET_ASIDE, self.aside[0][0], self.aside[-1][1]
        if self.pinned_at and self.pinned_at > self.top:
            yield Kind.GAP, NO_PINNED_HEAD, self.pinned_at, self.pinned_at
        for span in ranges.without(self._undisputed(), self.held):
            yield Kind.GAP, "no hub has published these, though later entries exist", *span
        for span in ranges.without(ranges.common(self.held, self._undisputed()), self._linked()):
            yield Kind.UNLINKED, "withheld until a gap is filled: no path of links leads to entry 1", *span

    def _undisputed(self) -> Ranges:
        last = (lowest(self.fork, self.invalid) or self.top + 1) - 1
        return [(1, min(last, self.top))] if last else []

    def _linked(self) -> Ranges:
        """Below a fork all claims agree, so which entries are held decides which have a path to entry 1."""
        if self.is_chain:
            return [span for span in self.held[:1] if span[0] == 1]
        linked: Ranges = []
        for first, last in self.held:
            # Only the entries on this path link to one before `first`; backlinks then carry the rest.
            doors = [1] if first == 1 else path_from_infinity(first)
            for seq in doors:
                if seq <= last and (seq == 1 or ranges.holds(linked, lipmaa(seq))):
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


def _ranges(pairs: list[Any]) -> Ranges:
    return [(first, last) for first, last in pairs]
