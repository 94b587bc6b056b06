"""One more job, after a fork or a filled gap: put each row in the table where it belongs, and on its branch.

    table files -> scout -> (shuffle by log) -> place -> (shuffle by file) -> move

No payload is shuffled, and a file is written again only if one of its rows changes.
"""

import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import cbor2
import pyarrow as pa

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy
from logferry.lake.logs import LogPath
from logferry.spark.audits.branches import Knot, untangle
from logferry.spark.audits.outline import Outline
from logferry.spark.audits.resolve import Resolver
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand
from logferry.spark.tables import parquet
from logferry.spark.tables.parquet import ENTRIES, UNSETTLED, WITHHELD, read_table, rows_of
from logferry.spark.tables.writer import TableWriter

HASH_BYTES = 32  # enough of one, and half the memory

Note = tuple[Any, ...]
Seat = tuple[str, int | None]  # a table, and a branch if the row is disputed


def scout(folder: Folder, lists: list[str], hand: Hand) -> Iterator[pa.RecordBatch]:
    """`lists` are the files that name the unsettled logs. Yields their outlines, and their rows without payloads."""
    unsettled: dict[str, Ranges] = {
        log: list(map(tuple, cbor2.loads(spans)))
        for name in lists
        for log, spans in rows_of(read_table(folder, name, ["log", "spans"]))
    }

    def notes(table: str, name: str) -> Iterator[Note]:
        if table == UNSETTLED:
            for log, outline in rows_of(read_table(folder, name, ["log", "outline"])):
                yield log, wire.OUTLINE_NOTE, outline
            return
        if any(
            ranges.common(held, unsettled.get(log, []))
            for log, held in parquet.spans_in(folder, name).items()
        ):
            for path, copies in parquet.read_copies(folder, name).items():
                spans = unsettled.get(str(path), [])
                if rows := [(_knot(c), c.branch) for c in copies if ranges.holds(spans, c.entry.seq)]:
                    yield str(path), 0, marshal.dumps((name, _seat_in(name), rows))

    return wire.batched((note for table, (name,) in hand for note in notes(table, name)), wire.NOTES, "note")


def _seat_in(file: str) -> str:
    """Rejects and doubles count as served; the writer parts them from the rest."""
    return WITHHELD if file.startswith(WITHHELD) else ENTRIES


def _knot(copy: Copy) -> tuple[Any, ...]:
    entry, arrival = copy.entry, (copy.hub is None, copy.received_us)
    links = tuple(sorted(((seq, link[:HASH_BYTES]) for seq, link in entry.links().items()), reverse=True))
    return tuple(Knot(entry.seq, entry.fingerprint[:HASH_BYTES], links, arrival, int(copy.state)))


@dataclass(frozen=True)
class Placer:
    """Takes each log's outline, and then its rows. Its notes say, by file, which rows must change seats."""

    resolver: Resolver

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(wire.rows_in(batches)), wire.NOTES, "note")

    def _notes(self, notes: Iterable[Note]) -> Iterator[Note]:
        writer = TableWriter(self.resolver.folder)
        for log, group in groupby(notes, itemgetter(0)):
            parts = map(itemgetter(2), group)
            outline = Outline.decode(next(parts))
            yield from _reseated(outline, map(marshal.loads, parts))
            self.resolver.describe(LogPath.parse(log), outline, writer)
        yield from wire.file_notes(writer.close())


def _reseated(outline: Outline, files: Iterable[tuple[str, str, list[Any]]]) -> Iterator[Note]:
    """Also gives the outline its strands. Only a branched log's rows are all held at once."""
    served = outline.served()
    verdicts: dict[bytes, tuple[int, bool]] = {}
    if outline.fork and outline.is_branched:
        files = list(files)
        knots = (Knot._make(row) for *_, rows in files for row, _ in rows if row[0] >= outline.fork)
        is_linked = partial(ranges.holds, outline.linked())
        outline.strands, verdicts = untangle(knots, is_linked, outline.lost, outline.invalid)
        outline.most_rivals = max(outline.most_rivals, outline.rivals)
    for name, table, rows in files:
        changes = {}
        for (seq, hash, *_), old_branch in rows:
            branch, is_served = verdicts.get(hash) or (None, ranges.holds(served, seq))
            if (seat := (ENTRIES if is_served else WITHHELD, branch)) != (table, old_branch):
                changes[hash] = seat
        if changes:
            yield name, 0, marshal.dumps(changes)


def reseat(table: str, copy: Copy, seats: list[Seat]) -> tuple[str, Copy]:
    [(table, branch)] = seats
    return table, copy._replace(branch=branch)


def move(
    folder: Folder,
    change: Callable[[str, Copy, list[Any]], tuple[str, Copy]],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Takes notes, sorted by file, that say by each entry's hash what to `change`. Its own name the files replaced."""

    def notes() -> Iterator[Note]:
        writer = TableWriter(folder)
        for name, group in groupby(wire.rows_in(batches), itemgetter(0)):
            if not name:
                yield from group
                continue
            changes = defaultdict(list)
            for hash, each in (item for *_, note in group for item in marshal.loads(note).items()):
                changes[hash].append(each)
            for log, copies in parquet.read_copies(folder, name).items():
                by_table = defaultdict(list)
                for copy in copies:
                    table, own = _seat_in(name), changes.get(copy.entry.fingerprint[:HASH_BYTES])
                    table, copy = change(table, copy, own) if own else (table, copy)
                    by_table[table].append(copy)
                for table, seated in by_table.items():
                    writer.add_copies(table, log, seated)
            yield name, wire.FILE_NOTE, None
        yield from wire.file_notes(writer.close())

    return wire.batched(notes(), wire.NOTES, "note")
