"""Checking evidence, in one pass and with nothing but the file. All that it reports is signed, but for `About`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from itertools import pairwise
from typing import BinaryIO, NamedTuple, TypeVar

from logferry.bundles import evidence
from logferry.bundles.evidence import About, Part, Run
from logferry.bundles.records import TAG_BYTES, Carried, End, Forked, Payload, Spare
from logferry.formats import bamboo, batches, ranges, statements
from logferry.formats.bamboo import Entry
from logferry.formats.lipmaa import path
from logferry.formats.native import NATIVE
from logferry.formats.ranges import Ranges
from logferry.formats.statements import Checkpoint, Loss
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed

_Part = TypeVar("_Part")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class Stretch:
    """What evidence shows of consecutive entries, on one branch of one log."""

    author: str
    name: str | None  # on the verifier's roster
    generation: int
    branch: int
    first: int
    last: int
    records: int = 0
    disputed: int = 0  # of those records
    erased: int = 0  # entries that come without their payload
    undecodable: int = 0  # batches
    rejected: int = 0  # lines that the device could not read
    doubles: int = 0  # records that it signed again, which count once
    forked_at: int | None = None
    checkpoint: str | None = None  # the time of the one that vouches for `last`, by the author's clock
    checkpoint_seq: int | None = None  # the log's newest entry at that time


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a file of evidence shows. If it is not valid, only `problem` is set."""

    valid: bool
    problem: str | None = None
    topic: str | None = None
    records: int = 0
    logs: list[Stretch] = field(default_factory=list)
    unproven: list[str] = field(default_factory=list)
    """What the file does not prove, in sentences."""
    where: str | None = None
    digest: str | None = None
    """These two are only the writer's word."""

    def __bool__(self) -> bool:
        return self.valid


class Signed(NamedTuple):
    """One record. Its payload is None if that is too large to hold."""

    run: Run
    entry: Entry
    item: int
    is_disputed: bool
    payload: bytes | None


def examine(
    file: BinaryIO, keys: Mapping[bytes, str | None] | None, on_record: Callable[[Signed], None] | None
) -> Evidence:
    """`keys` are the only authors expected, with their names. `on_record` hears them before the verdict is in."""
    try:
        return _Examination(evidence.read(file), keys, on_record).result()
    except Malformed as error:
        return Evidence(valid=False, problem=str(error))


@dataclass
class _Log:
    name: LogName
    start: int
    fork: int | None
    top: int = 0
    end: int | None = None
    lost: Ranges = field(default_factory=list)
    held: set[bytes] = field(default_factory=set)
    claims: dict[int, bytes] = field(default_factory=dict)

    def admit(self, entry: Entry) -> None:
        if entry.hash in self.held:
            raise Malformed(f"entry {entry.seq} of {self.name} is there twice")
        self.held.add(entry.hash)
        claims = (*entry.links().items(), (entry.seq, entry.hash))
        conflicts = [seq for seq, claim in claims if self.claims.setdefault(seq, claim) != claim]
        conflicts += [self.end] if self.end and entry.seq > self.end else []
        if conflicts and not self.is_disputed(min(conflicts)):
            raise Malformed(f"{self.name} forks at entry {min(conflicts)}, and the file does not say so")
        self.end = self.end or (entry.seq if entry.is_end else None)

    def is_disputed(self, seq: int) -> bool:
        return self.fork is not None and seq >= self.fork


class _Examination:
    def __init__(
        self,
        parts: Iterator[Part],
        keys: Mapping[bytes, str | None] | None,
        on_record: Callable[[Signed], None] | None,
    ) -> None:
        self._parts, self._keys, self._on_record = parts, keys, on_record
        self._next = next(parts, None)
        self._stretches: list[Stretch] = []
        self._notes: list[str] = []
        self._logs: list[LogName] = []
        self._named: set[bamboo.LogKey] = set()  # the topic's logs that checkpoints name
        self._origins: set[bytes] = set()  # of one author's records

    def result(self) -> Evidence:
        about = self._take(About, "its description")
        while not isinstance(self._next, End):
            self._log()
        if next(self._parts, None) is not None or not self._logs:
            raise Malformed("something follows its end" if self._logs else "it holds no entries")
        return Evidence(
            valid=True,
            topic=self._logs[0].topic,
            records=sum(stretch.records for stretch in self._stretches),
            logs=self._stretches,
            unproven=[*self._notes, *self._limits()],
            **about._asdict(),
        )

    def _take(self, kind: type[_Part], what: str) -> _Part:
        part, self._next = self._next, next(self._parts, None)
        if not isinstance(part, kind):
            raise Malformed(f"{what} is not in its place" if part is not None else "it is cut short")
        return part

    def _log(self) -> None:
        forked = self._take(Forked, "") if isinstance(self._next, Forked) else None
        runs = [self._take(Run, "the start of a run")]
        name, last = runs[0].name, self._logs[-1] if self._logs else None
        if last and (name.topic != last.topic or name <= last):
            raise Malformed(f"{name} is out of order, or of another topic")
        if self._keys is not None and name.author not in self._keys:
            raise Malformed(f"it holds a log by {name.author.hex()}, which is not a key that you named")
        if forked and not (forked.name == name and forked.proof.is_signed()):
            raise Malformed(f"the proof that {name} has forked is wrong")
        if last and last.author != name.author:
            self._origins.clear()
        self._logs.append(name)
        log = _Log(name, runs[0].first, forked.proof.position if forked else None)
        while True:
            self._run(log, runs[-1])
            if not (isinstance(self._next, Run) and self._next.name == name):
                return
            runs.append(self._take(Run, ""))
            if (runs[-1].first, runs[-1].branch) <= (runs[-2].first, runs[-2].branch):
                raise Malformed(f"the runs of {name} are out of order")

    def _run(self, log: _Log, run: Run) -> None:
        name = (self._keys or {}).get(run.name.author)
        shown = Stretch(run.name.author.hex(), name, run.name.generation, run.branch, run.first, run.last)
        shown.forked_at, entry = log.fork, None
        if run.branch and not log.is_disputed(run.first):
            raise Malformed(f"{run.name} has a second branch where it has not forked")
        for seq in range(run.first, run.last + 1):
            what = f"entry {seq} of {run.name}"
            part, earlier = self._take(Carried, what), entry
            entry = part.entry
            if (part.name, entry.seq) != (run.name, seq) or (earlier and entry.backlink != earlier.hash):
                raise Malformed(f"{what} is not in its place")
            if earlier is None:
                self._check_start(log, run, entry)
            log.admit(entry)
            if payload := self._payload(part, what):
                self._count(shown, Signed(run, entry, 0, log.is_disputed(seq), payload[0]))
            else:
                shown.erased += 1
        assert entry
        log.top = max(log.top, run.last)
        self._statements(log, shown, entry)
        self._stretches.append(shown)

    def _check_start(self, log: _Log, run: Run, entry: Entry) -> None:
        """Only its author's word excuses a hole."""
        if run.first == log.start or entry.backlink in log.held:
            return
        hole = [(log.top + 1, run.first - 1)] if log.top + 1 < run.first else []
        if lacking := ranges.without(hole, log.lost):
            raise Malformed(f"entries {lacking[0][0]} to {lacking[0][1]} of {run.name} are left out")
        if hole:
            self._notes.append(
                f"Entries {hole[0][0]} to {hole[0][1]} of {run.name} are lost, as their author says."
            )
        else:
            self._notes.append(
                f"On branch {run.branch} of {run.name}, what leads to entry {run.first} is not here."
            )

    def _payload(self, part: Carried, what: str) -> tuple[bytes | None] | None:
        """None if the file has none, and else in a tuple: with None in it if it is too large to hold."""
        entry, running, pieces, size = part.entry, bamboo.hasher(), [], 0
        if not entry.is_signed():
            raise Malformed(f"the signature of {what} is wrong")
        if not part.has_payload:
            return None
        while size < entry.size:
            piece = self._take(Payload, f"the payload of {what}")
            if (piece.tag, piece.offset) != (entry.hash[:TAG_BYTES], size) or not piece.data:
                raise Malformed(f"the payload of {what} is not in its place")
            running.update(piece.data)
            pieces += [piece.data] if entry.size <= batches.MAX_PAYLOAD_BYTES else []
            size += len(piece.data)
        if (size, running.digest()) != (entry.size, entry.payload_hash):
            raise Malformed(f"the payload of {what} does not match its hash")
        return (b"".join(pieces) if entry.size <= batches.MAX_PAYLOAD_BYTES else None,)

    def _count(self, shown: Stretch, whole: Signed) -> None:
        """As the tables do."""
        try:
            batch = batches.open_batch(whole.entry.log, whole.entry.seq, whole.payload or b"")
        except Malformed:
            shown.undecodable += 1
            return
        if batch and batch.is_rejects:
            shown.rejected += len(batch.records)
            return
        items = list(enumerate(batch.records if batch else [whole.payload]))
        if batch and (origin := batch.origin):
            marks = [
                blake2b(b"%b%d %b" % (origin.fingerprint, offset, record), digest_size=16).digest()
                for offset, record in zip(origin.offsets, batch.records, strict=True)
            ]
            items = [item for item, mark in zip(items, marks, strict=True) if mark not in self._origins]
            shown.doubles += len(marks) - len(items)
            self._origins.update(marks)
        shown.records += len(items)
        shown.disputed += len(items) * whole.is_disputed
        if self._on_record:
            for item, payload in items:
                self._on_record(Signed(whole.run, whole.entry, item, whole.is_disputed, payload))

    def _statements(self, log: _Log, shown: Stretch, tip: Entry) -> None:
        """Those that follow a run: a checkpoint, after the entries that lead to its head; and losses."""
        steps, name = [tip], log.name
        while isinstance(self._next, Spare):
            steps.append(self._take(Spare, "").entry)
        while isinstance(self._next, Carried):
            part, what = self._take(Carried, ""), f"a statement after entry {tip.seq} of {name}"
            payload = self._payload(part, what)
            is_own = part.name[:2] == (name.author, statements.TOPIC)
            said = statements.decode(payload[0] or b"") if payload and is_own else None
            if isinstance(said, Loss) and (said.topic, said.generation) == name[1:]:
                log.lost = ranges.union([*log.lost, *said.entries])
            elif isinstance(said, Checkpoint) and not shown.checkpoint and vouches(said, steps):
                shown.checkpoint = _shown(said.time_us)
                shown.checkpoint_seq = steps[-1].seq
                heads = (
                    head for head in said.heads if (head.format, head.topic) == (NATIVE.name, name.topic)
                )
                self._named.update(bamboo.LogKey(name.author, head.log_id) for head in heads)
            else:
                raise Malformed(f"{what} does not vouch for it")
        if len(steps) > 1 and not shown.checkpoint:
            raise Malformed(f"the checkpoint after entry {tip.seq} of {name} is not in its place")

    def _limits(self) -> Iterator[str]:
        stretches, authors = self._stretches, {name.author for name in self._logs}
        if erased := sum(stretch.erased for stretch in stretches):
            yield f"What {erased:,} of the entries held: their payloads were erased, never arrived, or are withheld."
        if bare := sum(not stretch.checkpoint for stretch in stretches):
            yield f"When {bare:,} of these runs had been signed, or what followed them: no checkpoint vouches for them."
        if others := self._named.difference(name.key for name in self._logs):
            yield f"What is in {len(others):,} more logs of the topic, which the authors' checkpoints name."
        if self._keys is None:
            yield "Whose keys these are. Anyone can make a key, so check them against your own list with --roster."
        elif absent := sorted(name or key.hex() for key, name in self._keys.items() if key not in authors):
            yield f"Anything about these devices of the roster, which have no entry here: {', '.join(absent)}."
        if any(stretch.forked_at for stretch in stretches):
            yield "Which branch of a fork is true, or came first. The numbers of branches are the writer's word."
        yield "That no record before or after these runs, or by another author, also meets the condition."
        yield "That an author signed nothing else in these places, or that its readings and its clock were right."


def _shown(time_us: int) -> str:
    with suppress(OverflowError):
        return (_EPOCH + timedelta(microseconds=time_us)).strftime("%Y-%m-%dT%H:%M:%SZ")
    return "an impossible time"


def vouches(checkpoint: Checkpoint, steps: list[Entry]) -> bool:
    """Whether it names the last of these entries, from which the shortest path of links leads to the first."""
    top = steps[-1]
    named = (NATIVE.name, top.log_id, top.seq, top.hash)
    return (
        any((head.format, head.log_id, head.seq, head.hash) == named for head in checkpoint.heads)
        and [step.seq for step in steps] == path(top.seq, steps[0].seq)
        and all(later.links().get(step.seq) == step.hash for step, later in pairwise(steps))
    )
