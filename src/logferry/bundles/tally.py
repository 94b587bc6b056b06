"""Accounting for every entry that an import meets, or should have met."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from logferry.formats import ranges
from logferry.formats.bamboo import Entry
from logferry.formats.foreign import AnyName
from logferry.formats.ranges import Ranges
from logferry.replica import Outcome, Verdict
from logferry.replica.branches import describe_fork
from logferry.store import Store
from logferry.store.logs import LogState

MAX_LINES = 100  # of each list in a result
_MAX_RANGES_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class ImportResult:
    """Each entry of the file is counted once."""

    stored: int
    """Entries that are new here, or whose payload is."""
    duplicate: int
    invalid: int
    """Entries that are damaged, cut off, or forged, or that cannot be verified without those."""
    skipped: int = 0
    """Records of an SSB archive that are deleted, in another feed format, or marked as fetched out of order."""
    problems: tuple[str, ...] = ()
    """What is wrong with the file, and which entries that cost. Empty for a sound one."""
    gaps: tuple[str, ...] = ()
    """Entries of the file's logs that this node still lacks, or lacks the payloads of."""
    forks: tuple[str, ...] = ()
    """Those of the file's logs that are known to have forked."""
    receipts: tuple[str, ...] = ()
    """The keys of the nodes whose receipts were taken."""
    envelopes: int = 0
    """How many this node cannot open, and keeps to carry on."""


@dataclass
class _Account:
    listed: Ranges = field(default_factory=list)
    stored: Ranges = field(default_factory=list)
    duplicate: Ranges = field(default_factory=list)
    failed: dict[str, Ranges] = field(default_factory=lambda: defaultdict(list))


class Tally:
    def __init__(self) -> None:
        self._accounts: dict[AnyName, _Account] = defaultdict(_Account)
        self._flaws: list[str] = []
        self._flaws_left_out = 0
        self._foreign: Counter[Verdict] = Counter()
        self._foreign_forks: dict[str, None] = {}
        self._skipped = 0
        self._last_stranded = b""

    def flaw(self, text: str) -> None:
        """Of the file as a whole."""
        if len(self._flaws) >= MAX_LINES:
            self._flaws_left_out += 1
        elif text not in self._flaws:
            self._flaws.append(text)

    @property
    def first_flaw(self) -> str | None:
        return next(iter(self._flaws), None)

    def accept(self, verdict: Verdict) -> None:
        """A foreign entry was stored, or was a duplicate."""
        self._foreign[verdict] += 1

    def refuse(self, text: str) -> None:
        """A foreign entry was not stored."""
        self._foreign[Verdict.INVALID] += 1
        self.flaw(text)

    def add_counts(self, stored: int, duplicate: int, invalid: int, skipped: int) -> None:
        """Of foreign entries that were counted elsewhere."""
        self._foreign.update({Verdict.STORED: stored, Verdict.DUPLICATE: duplicate, Verdict.INVALID: invalid})
        self._skipped += skipped

    def note_fork(self, text: str) -> None:
        self._foreign_forks[text] = None

    def mention(self, name: AnyName) -> None:
        self._accounts.setdefault(name, _Account())

    def expect(self, name: AnyName, first: int, last: int) -> None:
        self._accounts[name].listed.append((first, last))

    def fail(self, name: AnyName, seq: int, reason: str) -> None:
        _add(self._accounts[name].failed[reason], seq)

    def count(self, name: AnyName, seq: int, outcome: Outcome) -> None:
        match outcome.verdict:
            case Verdict.STORED | Verdict.FILLED:
                _add(self._accounts[name].stored, seq)
            case Verdict.DUPLICATE:
                _add(self._accounts[name].duplicate, seq)
            case Verdict.GAP:
                self.fail(name, seq, "it cannot be verified without what is missing before it")
            case Verdict.FORK:
                self.fail(name, seq, "its log has forked")
            case Verdict.INVALID | Verdict.REFUSED:
                self.fail(name, seq, outcome.reason)

    def count_stranded(self, name: AnyName, entry: Entry, outcome: Outcome) -> None:
        """Its number may be another branch's too. The pieces of a large payload count once."""
        if entry.hash == self._last_stranded and not outcome.reason:
            return
        self._last_stranded = entry.hash
        if outcome.reason:
            self.refuse(f"{name}, entry {entry.seq} of a branch: {outcome.reason}")
        else:
            self.accept(Verdict.DUPLICATE if outcome.verdict is Verdict.DUPLICATE else Verdict.STORED)

    def result(self, store: Store, owner: bytes) -> ImportResult:
        stored, duplicate = self._foreign[Verdict.STORED], self._foreign[Verdict.DUPLICATE]
        invalid = self._foreign[Verdict.INVALID]
        losses, gaps, forks = [], [], list(self._foreign_forks)
        for name, account in self._accounts.items():
            failures = {reason: ranges.union(pieces) for reason, pieces in account.failed.items()}
            met = ranges.union([*account.stored, *account.duplicate, *_all(failures)])
            if unmet := ranges.without(ranges.union(account.listed), met):
                failures = {"it is damaged or cut off": unmet, **failures}
            failed = ranges.union(_all(failures))
            gained = ranges.size(ranges.without(ranges.union(account.stored), failed))
            stored += gained
            duplicate += ranges.size(ranges.without(met, failed)) - gained
            invalid += ranges.size(failed)
            losses += [f"{name}, {_spelled(pieces)}: {reason}" for reason, pieces in failures.items()]
            if log := store.log_named(name):
                if lacking := ranges.without(_holes(store, log), failed):
                    part = "the payloads of " if log.height == log.top else ""
                    gaps.append(f"{name} has a gap: this node lacks {part}{_spelled(lacking)}")
                if log.fork is not None:
                    forks.append(describe_fork(store, owner, log))
        flaws = self._flaws + ([f"and {self._flaws_left_out:,} more"] if self._flaws_left_out else [])
        return ImportResult(
            stored=stored,
            duplicate=duplicate,
            invalid=invalid,
            skipped=self._skipped,
            problems=(*flaws, *_capped(losses)),
            gaps=_capped(gaps),
            forks=_capped(forks),
        )


def _add(pieces: Ranges, seq: int) -> None:
    """In any order; `ranges.union` sorts them out later."""
    if pieces and pieces[-1][0] <= seq <= pieces[-1][1] + 1:
        pieces[-1] = (pieces[-1][0], max(seq, pieces[-1][1]))
    else:
        pieces.append((seq, seq))


def _all(failures: dict[str, Ranges]) -> Ranges:
    return [piece for pieces in failures.values() for piece in pieces]


def _holes(store: Store, log: LogState) -> Ranges:
    """The records below a log's top that are not here, be it the entry or only its payload."""
    entries, top = store.entries, log.served(log.top)
    holes: Ranges = []
    seq = log.complete
    while absent := entries.first_absent(log.id, seq + 1, top):
        _add(holes, seq := absent)
    seq = log.height
    while seq < top and (held := entries.first_held(log.id, seq + 1)):
        holes.append((seq + 1, min(held - 1, top)))
        seq = entries.run_end(log.id, held)
    return ranges.union(holes)


def _spelled(pieces: Ranges) -> str:
    shown = [str(first) if first == last else f"{first}-{last}" for first, last in pieces[:_MAX_RANGES_SHOWN]]
    rest = ranges.size(pieces[_MAX_RANGES_SHOWN:])
    noun = "entry" if ranges.size(pieces) == 1 else "entries"
    return f"{noun} {', '.join(shown)}" + (f" and {rest:,} more" if rest else "")


def _capped(lines: list[str]) -> tuple[str, ...]:
    return (*lines[:MAX_LINES], *([f"and {len(lines) - MAX_LINES:,} more"] if len(lines) > MAX_LINES else []))
