"""The third stage, on executors: judge each log from its outlines, and write what the tables say of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import cbor2
import pyarrow as pa

from logferry.errors import LakeError
from logferry.formats import ranges, varu64
from logferry.formats.ranges import Ranges
from logferry.lake.findings import Kind
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.spark.audits.outline import Outline
from logferry.spark.jobs import wire
from logferry.spark.tables import parquet
from logferry.spark.tables.writer import TableWriter

_SETTLE_EVERY = 1024


class Lost(NamedTuple):
    """What the author of a log has accepted as lost."""

    entries: Ranges
    payloads: Ranges


NOTHING_LOST = Lost([], [])


@dataclass(frozen=True)
class Resolver:
    folder: Folder
    hubs_by_topic: dict[str, set[str]]
    losses: dict[LogPath, Lost]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(wire.rows_in(batches)), wire.NOTES, "note")

    def _notes(self, notes: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        writer = TableWriter(self.folder)
        for log, group in groupby(notes, itemgetter(0)):
            if log:
                self._resolve(LogPath.parse(log), group, writer)
            else:
                yield from group
        yield from wire.file_notes(writer.close())

    def _resolve(self, log: LogPath, notes: Iterable[tuple[Any, ...]], writer: TableWriter) -> None:
        outline, new = Outline(), Outline()
        for count, (_, chunk, note) in enumerate(notes, 1):
            if chunk == wire.OUTLINE_NOTE:
                outline = Outline.decode(note)
            else:
                new.merge(Outline.decode(note))
            if count % _SETTLE_EVERY == 0:
                new.settle()
        lost = self.losses.get(log, NOTHING_LOST).entries
        has_news = new.held or new.aside or new.spoiled or lost != outline.lost
        if has_news and (unsettled := _advance(outline, new, lost)):
            writer.add(parquet.UNSETTLED, (str(log), outline.encode(), cbor2.dumps(unsettled)))
        else:
            self.describe(log, outline, writer)

    def describe(self, log: LogPath, outline: Outline, writer: TableWriter) -> None:
        """Once its rows lie where they belong."""
        writer.add(parquet.OUTLINES, (str(log), outline.encode()))
        name, served = (log.topic, log.shown_author, log.log_id, log.generation), outline.served()
        for finding in (log.finding(*flaw) for flaw in outline.flaws()):
            if finding.kind == Kind.FORK:
                writer.add(parquet.FORKS, (*finding[:-1], f"{log}/{outline.fork_mark()}"))
            else:
                writer.add(parquet.LOG_FINDINGS, finding)
        if lost := self.losses.get(log):
            for what, spans, present in zip(Lost._fields, lost, (outline.held, outline.filled), strict=True):
                for span in ranges.without(spans, present):
                    detail = f"the author has accepted the loss of these {what}"
                    writer.add(parquet.LOSSES, log.finding(Kind.LOST, detail, *span))
        for span in (
            outline.ruined()
            if outline.spoiled or outline.most_rivals or outline.highest > outline.top
            else ()
        ):
            writer.add(parquet.INCOMPLETE, (*name[:2], *span))
        if not outline.held and (outline.aside or not outline.highest):
            return
        for hub in self.hubs_by_topic.get(log.topic, ()):
            for lacked in ranges.without(served, outline.hubs.get(hub, [])):
                writer.add(parquet.LACKING, (hub, *name, *lacked))
        strands = outline.all_strands()
        counts = sum(ranges.size(s.served) for s in strands), sum(ranges.size(s.filled) for s in strands)
        height = served[0][1] if served and served[0][0] == 1 else 0
        is_whole = not outline.strands or outline.whole()[0] == served
        is_complete = is_whole and height == (outline.pinned_at or outline.highest)
        standing = (
            height,
            outline.top,
            is_complete,
            outline.end is not None and not outline.fork,
            outline.fork,
        )
        writer.add(parquet.LOGS, (log.format.name, *name, *counts, *standing, -outline.heard[1] or None))


def _advance(outline: Outline, new: Outline, lost: Ranges) -> Ranges:
    """Merge `new` into `outline`. Returns the numbers whose rows may now be misplaced."""
    new.settle()
    if ranges.without(ranges.common(outline.held, new.held), new.carried):
        raise LakeError("a segment changed while it was being read; run the audit again")
    placed = ranges.union(outline.served() + new.sound)
    outline.merge(new)
    outline.settle()
    outline.carried, outline.lost, outline.strands = [], lost, []
    outline.highest = max(outline.highest, outline.top_signed)
    served = outline.served()
    beyond = [(outline.fork, varu64.MAX)] if outline.fork and outline.is_branched else []
    return ranges.union(ranges.without(placed, served) + ranges.without(served, placed) + beyond)
