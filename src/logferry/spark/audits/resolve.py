"""The last stages, on executors: judge each log from its outlines, and move the rows that this displaces."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.spark.audits.outline import Outline
from logferry.spark.jobs import wire
from logferry.spark.tables import parquet
from logferry.spark.tables.parquet import TableWriter

_SETTLE_EVERY = 1024


@dataclass(frozen=True)
class Resolver:
    folder: Folder
    hubs_by_topic: dict[str, set[str]]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(wire.rows_in(batches)), wire.NOTES, "note")

    def _notes(self, notes: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        writer = TableWriter(self.folder)
        for log, group in groupby(notes, itemgetter(0)):
            if log:
                self._resolve(log, group, writer)
            else:
                yield from group
        yield from wire.file_notes(writer.close())

    def _resolve(self, log: str, notes: Iterable[tuple[Any, ...]], writer: TableWriter) -> None:
        outline, new = Outline(), Outline()
        for count, (_, chunk, note) in enumerate(notes, 1):
            if chunk == wire.OUTLINE_NOTE:
                outline = Outline.decode(note)
            else:
                new.merge(Outline.decode(note))
            if count % _SETTLE_EVERY == 0:
                new.settle()
        served = outline.served()
        if new.held or new.aside:
            served = _advance(log, outline, new, served, writer)
        writer.add(parquet.OUTLINES, (log, outline.encode()))
        self._describe(LogPath.parse(log), outline, served, writer)

    def _describe(self, log: LogPath, outline: Outline, served: Ranges, writer: TableWriter) -> None:
        name = (log.topic, log.shown_author, log.log_id, log.generation)
        for flaw in outline.flaws():
            writer.add(parquet.LOG_FINDINGS, log.finding(*flaw))
        if outline.aside and not outline.held:
            return
        for hub in self.hubs_by_topic.get(log.topic, ()):
            for lacked in ranges.without(served, outline.hubs.get(hub, [])):
                writer.add(parquet.LACKING, (hub, *name, *lacked))
        counts = (ranges.size(served), ranges.size(ranges.common(served, outline.filled)))
        height = served[0][1] if served and served[0][0] == 1 else 0
        ended = outline.end is not None and outline.fork is None
        standing = (
            height,
            outline.top,
            height == (outline.pinned_at or outline.highest),
            ended,
            outline.fork,
        )
        writer.add(parquet.LOGS, (log.format.name, *name, *counts, *standing, -outline.heard[1] or None))


def _advance(log: str, outline: Outline, new: Outline, was_served: Ranges, writer: TableWriter) -> Ranges:
    """Merge `new` into `outline`, note which rows now lie in the wrong table, and return those served."""
    new.settle()
    if ranges.without(ranges.common(outline.held, new.held), new.carried):
        raise LakeError("a segment changed while it was being read; run the audit again")
    outline.merge(new)
    outline.settle()
    outline.carried, outline.highest = [], max(outline.highest, outline.top_signed)
    served, placed = outline.served(), ranges.union(was_served + new.sound)
    for span in ranges.without(placed, served):
        writer.add(parquet.MOVES, (log, *span, parquet.WITHHELD))
    for span in ranges.without(served, placed):
        writer.add(parquet.MOVES, (log, *span, parquet.ENTRIES))
    return served


@dataclass(frozen=True)
class Mover:
    """Takes (file, log, first, last, to), sorted by file. Its notes name the files that it replaces."""

    folder: Folder

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(wire.rows_in(batches)), wire.NOTES, "note")

    def _notes(self, moves: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        writer = TableWriter(self.folder)
        for name, group in groupby(moves, itemgetter(0)):
            table = name.split("/")[0]
            other = parquet.WITHHELD if table == parquet.ENTRIES else parquet.ENTRIES
            spans: dict[str, Ranges] = defaultdict(list)
            for _, log, first, last, _ in group:
                spans[log].append((first, last))
            leaving = {log: ranges.union(pieces) for log, pieces in spans.items()}
            for path, copies in parquet.read_copies(self.folder, name).items():
                leaves = partial(ranges.holds, leaving.get(str(path), []))
                writer.add_copies(other, path, [copy for copy in copies if leaves(copy.entry.seq)])
                writer.add_copies(table, path, [copy for copy in copies if not leaves(copy.entry.seq)])
            yield name, wire.FILE_NOTE, None
        yield from wire.file_notes(writer.close())
