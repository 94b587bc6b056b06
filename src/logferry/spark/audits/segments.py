"""The first stage, on executors: read segments, and send each copy of an entry to the task for its chunk."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import groupby, islice
from typing import Any

import pyarrow as pa

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake import volumes
from logferry.lake.erasures import Erasures
from logferry.lake.findings import Finding
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, Inspection, SegmentFile, State
from logferry.lake.logs import LogPath
from logferry.spark.audits.outline import Outline
from logferry.spark.jobs import wire
from logferry.spark.jobs.meter import Meter
from logferry.spark.jobs.tasks import Hand
from logferry.spark.jobs.wire import Piece
from logferry.spark.tables import parquet
from logferry.spark.tables.inventory import Source
from logferry.spark.tables.parquet import CHUNK_BITS, Written
from logferry.spark.tables.writer import TableWriter

# What a task is given to read.
SEGMENTS = "segments"  # that lie in one file
CARRIED = "carried"  # a table file whose rows must meet new copies
OUTLINES = "outlines"
HEIGHTS = "heights"  # outlines, of which an audit from scratch keeps only how long each log was

PIECE_BYTES = 1 << 20  # of payloads
FILES = pa.schema({"file": pa.string()})


@dataclass(frozen=True)
class Routing:
    """Each topic gets a stretch of the tasks that fits its rows, so that few tasks write files for it."""

    tasks: int
    stretches: dict[str, tuple[float, float]]  # start and length, as parts of one
    stripes: dict[str, int] = field(default_factory=dict)  # how many consecutive entries stay together

    def task(self, log: str, stripe: int) -> int:
        start, length = self.stretches.get(log.partition("/")[0], (0.0, 1.0))
        # Steps of the golden ratio spread one log's stripes more evenly than a hash would.
        origin = int.from_bytes(blake2b(log.encode(), digest_size=4).digest())
        point = (origin + stripe * 0x9E3779B9) % 2**32 / 2**32
        return min(self.tasks - 1, int((start + point * length) * self.tasks))


@dataclass(frozen=True)
class Reader:
    lake: Folder
    folder: Folder
    routing: Routing
    meters: Folder | None
    erasures: Erasures
    forgotten: dict[LogPath, Ranges]  # what earlier audits knew of these payloads no longer counts
    blocked: set[str]  # authors

    def __call__(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._rows(items), wire.PIECES, "data")

    def _rows(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[tuple[Any, ...]]:
        writer, meter = TableWriter(self.folder), Meter(self.meters, "read")
        for kind, fields in items:
            if kind == SEGMENTS:
                report = partial(writer.add, parquet.ROW_FINDINGS)
                for source, inspection in inspections(self.lake, fields, report, self.erasures):
                    yield from self._segment(source, inspection)
                    meter.add(source.rows)
            elif kind == CARRIED:
                yield from self._carried(Written(*fields))
            else:
                for log, note in self._outlines(Written(*fields), kind):
                    yield Piece(self.routing.task(log, 0), log, wire.OUTLINE_NOTE, 0, None, note)
        for log, chunk, note in wire.file_notes(writer.close()):
            yield Piece(0, log, chunk, 0, None, note)
        meter.post()

    def _segment(self, source: Source, inspection: Inspection) -> Iterator[tuple[Any, ...]]:
        segment = source.segment
        if not inspection.is_as_published:
            published = volumes.load(self.lake, source.manifest).segments
            inspection.report_losses(next(other for other in published if other[:4] == segment[:4]))
        by_log: dict[LogPath, list[Copy]] = defaultdict(list)
        for log, copy in inspection.copies():
            by_log[log].append(copy)
        for log, copies in by_log.items():
            yield from self._pieces(log, copies, source.file)
        for log, spans in inspection.spoiled.items():
            spoiled = ranges.without(ranges.union(spans), self.erasures.of(source.hub, log))
            note = Outline(spoiled=spoiled).encode()
            yield Piece(self.routing.task(str(log), 0), str(log), wire.SPOILED_NOTE, 0, None, note)

    def _carried(self, file: Written) -> Iterator[Piece]:
        for log, copies in parquet.read_copies(self.folder, file.name).items():
            spans = self.forgotten.get(log)
            kept = [_without_payload(copy, spans) for copy in copies] if spans else copies
            yield from self._pieces(log, kept, None)

    def _pieces(self, log: LogPath, copies: list[Copy], segment: str | None) -> Iterator[Piece]:
        flip = wire.DESCENDING if log.author in self.blocked else 0
        copies.sort(key=lambda copy: copy.entry.seq ^ flip)
        width = self.routing.stripes.get(log.topic, 1 << CHUNK_BITS)
        for (chunk, stripe), group in groupby(
            copies, lambda c: ((c.entry.seq ^ flip) >> CHUNK_BITS, c.entry.seq // width)
        ):
            task = self.routing.task(str(log), 0 if flip else stripe)
            for part in _halved(list(group)):
                offset = (part[0].entry.seq ^ flip) % (1 << CHUNK_BITS)
                yield Piece(task, str(log), chunk, offset, segment, wire.pack(part))

    def _outlines(self, file: Written, kind: str) -> Iterator[tuple[str, bytes]]:
        if kind == OUTLINES:
            for log, note in parquet.rows_of(parquet.read_table(self.folder, file.name)):
                spans = self.forgotten.get(LogPath.parse(log))
                yield log, _emptied(note, spans) if spans else note
            return
        with suppress(LakeError, ValueError, LookupError, TypeError):  # the tables may be what was damaged
            for log, note in parquet.rows_of(parquet.read_table(self.folder, file.name)):
                was = Outline.decode(note)
                yield log, Outline(highest=int(was.highest), most_rivals=int(was.most_rivals)).encode()


def positions_in(lake: Folder, hand: Hand) -> list[tuple[str, Ranges]]:
    """By log, the numbers that these segments hold."""
    spans: dict[str, Ranges] = defaultdict(list)
    for _, sources in hand:
        numbers = defaultdict(list)
        for _, inspection in inspections(lake, sources, lambda _: None, None):
            for log, seq in inspection.positions():
                numbers[log].append(seq)
        for log, each in numbers.items():
            spans[str(log)] += ranges.of(each)
    return [(log, ranges.union(each)) for log, each in spans.items()]


def held_of(folder: Folder, spans: dict[str, Ranges], hand: Hand) -> list[tuple[str, Ranges]]:
    """Those of these numbers that the tables have, going by files of outlines."""
    rows = (row for _, (name, *_) in hand for row in parquet.rows_of(parquet.read_table(folder, name)))
    return [(log, ranges.common(spans[log], Outline.decode(note).held)) for log, note in rows if log in spans]


def holding(folder: Folder, spans: dict[str, Ranges], hand: Hand) -> set[str]:
    """The table files that have any of these numbers."""
    return {
        name
        for _, (name,) in hand
        if any(
            ranges.common(held, spans.get(log, [])) for log, held in parquet.spans_in(folder, name).items()
        )
    }


@dataclass(frozen=True)
class Screen:
    """Names the files whose segments are not as published."""

    lake: Folder
    erasures: Erasures

    def __call__(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[pa.RecordBatch]:
        flawed = ((Source(*sources[0]).file,) for _, sources in items if not self._is_sound(sources))
        return wire.batched(islice(flawed, 1), FILES, "file")

    def _is_sound(self, sources: list[list[Any]]) -> bool:
        return all(
            found.is_as_published
            and sum(copy.state >= State.ABSENT for _, copy in found.copies()) == source.rows
            for source, found in inspections(self.lake, sources, lambda _: None, self.erasures)
        )


def inspections(
    lake: Folder, fields: list[list[Any]], report: Callable[[Finding], None], erasures: Erasures | None
) -> Iterator[tuple[Source, Inspection]]:
    sources = [Source(*source) for source in fields]
    file = SegmentFile(lake, sources[0].file)
    for source in sources:
        yield source, Inspection(lake, source.hub, source.segment, report, erasures, (file, source.start))


def _emptied(note: bytes, spans: Ranges) -> bytes:
    outline = Outline.decode(note)
    outline.filled = ranges.without(outline.filled, spans)
    return outline.encode()


def _without_payload(copy: Copy, spans: Ranges) -> Copy:
    is_forgotten = copy.state > State.ABSENT and ranges.holds(spans, copy.entry.seq)
    return copy._replace(state=State.ABSENT, payload=None) if is_forgotten else copy


def _halved(copies: list[Copy]) -> Iterator[list[Copy]]:
    """Until each part is small, or one copy."""
    if len(copies) > 1 and sum([len(copy.payload or b"") for copy in copies]) > PIECE_BYTES:
        yield from _halved(copies[: len(copies) // 2])
        yield from _halved(copies[len(copies) // 2 :])
    else:
        yield copies
