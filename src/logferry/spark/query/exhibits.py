"""Finding in the segments what evidence must hold. The tables say which entries count. This runs on the driver."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations

from logferry.bundles import evidence
from logferry.bundles.evidence import Part, Run
from logferry.bundles.examination import vouches
from logferry.bundles.records import Forked, Spare
from logferry.errors import LakeError
from logferry.formats import bamboo, ranges, statements, varu64
from logferry.formats.bamboo import Entry
from logferry.formats.forks import find_fork
from logferry.formats.lipmaa import path
from logferry.formats.ranges import Ranges
from logferry.formats.statements import Checkpoint, Loss
from logferry.formats.topics import LogName
from logferry.lake import erasures
from logferry.lake.folder import Folder
from logferry.lake.inspection import Inspection, SegmentFile, State
from logferry.lake.logs import LogPath
from logferry.spark.audits.outline import Outline
from logferry.spark.tables.inventory import Inventory

_ALL = [(1, varu64.MAX)]

Said = tuple[LogName, Entry, bytes]  # a statement


class Exhibits:
    """Segments mix all authors, so what is wanted of them waits in a scratch database."""

    def __init__(
        self, lake: Folder, inventory: Inventory, outlines: dict[LogPath, Outline], db: sqlite3.Connection
    ) -> None:
        self._lake, self._inventory, self._outlines, self._db = lake, inventory, outlines, db
        self._erasures = erasures.load(lake, inventory.erasures)
        db.execute("CREATE TABLE copies (log, seq, hash, entry, state, payload, UNIQUE (log, seq, hash))")

    def parts(self, wanted: dict[LogPath, tuple[int, int]]) -> Iterator[Part]:
        """Takes the first and last entry of each log."""
        authors = {log.author for log in wanted}
        said = {log: each.served() for log, each in self._outlines.items() if log.topic == statements.TOPIC}
        said = {log: spans for log, spans in said.items() if log.author in authors}
        self._collect(said, said)
        reach = {log: self._reach(log, *span) for log, span in wanted.items()}
        self._collect(reach, {log: [span] for log, span in wanted.items()})
        for log in sorted(wanted):
            yield from self._log(log, wanted[log])

    def _reach(self, log: LogPath, first: int, last: int) -> Ranges:
        """Up to the head that a checkpoint names. Where a number may name several entries, only all will do."""
        if self._is_tangled(log):
            return _ALL
        return [(first, next((seq for _, _, seq, _ in self._checkpoints(log, last)), last))]

    def _is_tangled(self, log: LogPath) -> bool:
        outline = self._outlines[log]
        return outline.fork is not None or outline.pinned_at is not None

    def _collect(self, entries: dict[LogPath, Ranges], payloads: dict[LogPath, Ranges]) -> None:
        by_file = defaultdict(list)
        for source in self._inventory.touching(self._lake, entries):
            by_file[source.file].append(source)
        insert = """INSERT INTO copies VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET state = excluded.state, payload = excluded.payload WHERE excluded.state > state"""
        for name, sources in by_file.items():
            inspect = partial(Inspection, self._lake, report=lambda _: None, erasures=self._erasures)
            file = SegmentFile(self._lake, name)
            for source in sources:
                for log, (entry, _, state, payload, *_) in inspect(
                    source.hub, source.segment, within=(file, source.start)
                ).copies():
                    if ranges.holds(entries.get(log, []), entry.seq) and entry.is_signed():
                        kept = payload if ranges.holds(payloads[log], entry.seq) else None
                        row = str(log), entry.seq.to_bytes(8), entry.hash, entry.encoded, int(state), kept
                        self._db.execute(insert, row)

    def _log(self, log: LogPath, span: tuple[int, int]) -> Iterator[Part]:
        name, outline = _name_of(log), self._outlines[log]
        if outline.fork is not None:
            yield self._fork(log, outline.fork)
        runs = sorted(
            (first, strand.branch, last, strand)
            for strand in outline.all_strands()
            for first, last in ranges.common(strand.served, [span])
        )
        for index, (first, branch, last, strand) in enumerate(runs):
            top = (strand.last, strand.tip) if self._is_tangled(log) else (last, b"")
            entries = self._chain(log, *top, first)[: last + 1 - first]
            yield Run(name, first, last, branch)
            for entry in entries:
                filled = ranges.holds(strand.filled, entry.seq)
                yield from evidence.carried(name, entry, self._payload(log, entry) if filled else None)
            yield from self._vouching(log, entries[-1])
            hole = [(last + 1, later - 1) for later, *_ in runs[index + 1 : index + 2] if later > last + 1]
            yield from self._losses(log, hole) if hole else ()

    def _losses(self, log: LogPath, hole: Ranges) -> Iterator[Part]:
        for (name, entry, payload), said in self._statements(log):
            if (
                isinstance(said, Loss)
                and (said.topic, said.generation) == (log.topic, log.generation)
                and ranges.common(ranges.union(said.entries), hole)
            ):
                yield from evidence.carried(name, entry, [payload])

    def _chain(self, log: LogPath, seq: int, tag: bytes, first: int) -> list[Entry]:
        """The entries from `first` that lead to one, in order."""
        entries = [self._entry(log, seq, tag)]
        while (later := entries[-1]).seq > first:
            entries.append(self._entry(log, later.seq - 1, later.backlink or b""))
        return entries[::-1]

    def _vouching(self, log: LogPath, tip: Entry) -> Iterator[Part]:
        for said, checkpoint, seq, hash in self._checkpoints(log, tip.seq):
            steps: list[Entry] = []
            for number in reversed(path(seq, tip.seq)):
                if (step := self._find(log, number, steps[0].links()[number] if steps else hash)) is None:
                    break
                steps.insert(0, step)
            if steps[:1] == [tip] and vouches(checkpoint, steps):
                yield from (Spare(_name_of(log), step) for step in steps[1:])
                yield from evidence.carried(*said[:2], [said[2]])
                return

    def _fork(self, log: LogPath, position: int) -> Forked:
        query = "SELECT entry FROM copies WHERE log = ? AND seq >= ? ORDER BY seq, hash"
        entries = (bamboo.decode(row) for (row,) in self._db.execute(query, (str(log), position.to_bytes(8))))
        claims: dict[object, Entry] = {}  # one entry for each thing that is said of that place
        for entry in entries:
            claim = entry.hash if entry.seq == position else entry.links().get(position)
            claims.setdefault((claim, entry.seq == position), entry)
        proofs = filter(None, (find_fork(*pair) for pair in combinations(claims.values(), 2)))
        if (proof := min(proofs, key=lambda proof: abs(proof.position - position), default=None)) is None:
            raise _changed(log, position)
        return Forked(_name_of(log), proof)

    def _checkpoints(self, log: LogPath, seq: int) -> Iterator[tuple[Said, Checkpoint, int, bytes]]:
        """Those that name this entry or a later one, each with that head, from the earliest."""
        for said, statement in self._statements(log):
            if isinstance(statement, Checkpoint):
                heads = (head for head in statement.heads if (log.author, *head[:2]) == log.place)
                yield from ((said, statement, head.seq, head.hash) for head in heads if head.seq >= seq)

    def _statements(self, log: LogPath) -> Iterator[tuple[Said, statements.Statement | None]]:
        query = "SELECT entry, payload FROM copies WHERE log = ? AND state = ? ORDER BY seq, hash"
        for own in sorted(each for each in self._outlines if each[:2] == (statements.TOPIC, log.author)):
            for encoded, payload in self._db.execute(query, (str(own), int(State.INLINE))):
                yield (_name_of(own), bamboo.decode(encoded), payload), statements.decode(payload)

    def _find(self, log: LogPath, seq: int, tag: bytes) -> Entry | None:
        query = "SELECT entry FROM copies WHERE log = ? AND seq = ?"
        entries = (bamboo.decode(row) for (row,) in self._db.execute(query, (str(log), seq.to_bytes(8))))
        return next((entry for entry in entries if entry.hash.startswith(tag)), None)

    def _entry(self, log: LogPath, seq: int, tag: bytes) -> Entry:
        if (entry := self._find(log, seq, tag)) is None:
            raise _changed(log, seq)
        return entry

    def _payload(self, log: LogPath, entry: Entry) -> Iterable[bytes]:
        query = "SELECT state, payload FROM copies WHERE log = ? AND seq = ? AND hash = ?"
        [(state, payload)] = self._db.execute(query, (str(log), entry.seq.to_bytes(8), entry.hash))
        if state < State.FILE:
            raise _changed(log, entry.seq)
        return [payload] if state == State.INLINE else self._lake.pieces(payload.decode())


def _name_of(log: LogPath) -> LogName:
    return LogName(bytes.fromhex(log.author), log.topic, log.generation)


def _changed(log: LogPath, seq: int) -> LakeError:
    return LakeError(f"entry {seq} of {_name_of(log)} is no longer where the audit saw it; run this again")
