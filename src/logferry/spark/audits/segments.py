"""The first stage, on executors: read segments, and send each copy of an entry to the task for its block."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import groupby, islice
from typing import Any

import pyarrow as pa

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake import manifests
from logferry.lake.erasures import Erasures
from logferry.lake.findings import Finding
from logferry.lake.folder import Folder
from logferry.lake.inspection import Inspection, SegmentFile, State
from logferry.spark.audits.outline import Outline
from logferry.spark.jobs import wire
from logferry.spark.jobs.meter import Meter
from logferry.spark.jobs.wire import Piece
from logferry.spark.tables import parquet
from logferry.spark.tables.inventory import Source
from logferry.spark.tables.parquet import BLOCK_BITS, Record, TableWriter, Written

# What a task is given to read.
SEGMENTS = "segments"  # that lie in one file
RECORDS = "records"  # a table file whose rows must meet new copies
OUTLINES = "outlines"
HEIGHTS = "heights"  # outlines, of which an audit from scratch keeps only how long each log was
TABLE = "table"

PIECE_BYTES = 1 << 20  # of payloads
FILES = pa.schema({"file": pa.string()})


@dataclass(frozen=True)
class Routing:
    """Each topic gets a stretch of the tasks that fits its rows, so that few tasks write files for it."""

    tasks: int
    stretches: dict[str, tuple[float, float]]  # start and length, as parts of one

    def task(self, log: str, block: int) -> int:
        start, length = self.stretches.get(log.partition("/")[0], (0.0, 1.0))
        # Steps of the golden ratio spread one log's blocks more evenly than a hash would.
        origin = int.from_bytes(blake2b(log.encode(), digest_size=4).digest())
        point = (origin + block * 0x9E3779B9) % 2**32 / 2**32
        return min(self.tasks - 1, int((start + point * length) * self.tasks))


@dataclass(frozen=True)
class Reader:
    lake: Folder
    folder: Folder
    routing: Routing
    meters: Folder | None
    erasures: Erasures
    forgotten: dict[str, Ranges]  # by log: what earlier audits knew of these payloads no longer counts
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
            elif kind == RECORDS:
                yield from self._records(Written(*fields))
            else:
                for log, note in self._outlines(Written(*fields), kind):
                    yield Piece(self.routing.task(log, 0), log, wire.OUTLINE_NOTE, 0, None, note)
        for log, block, note in wire.file_notes(writer.close()):
            yield Piece(0, log, block, 0, None, note)
        meter.post()

    def _segment(self, source: Source, inspection: Inspection) -> Iterator[tuple[Any, ...]]:
        segment = source.segment
        if not inspection.is_as_published:
            published = manifests.load(self.lake, source.manifest).segments
            inspection.report_losses(next(other for other in published if other[:4] == segment[:4]))
        hub = source.hub if inspection.is_as_published else None
        by_log: dict[tuple[bytes, int], list[Record]] = defaultdict(list)
        for generation, entry, received_us, state, payload in inspection.copies():
            by_log[entry.author, generation].append((entry, received_us, state, payload, hub))
        for (author, generation), records in by_log.items():
            yield from self._pieces(parquet.log_name(source.topic, author, generation), records, source.file)

    def _records(self, file: Written) -> Iterator[Piece]:
        for log, records in parquet.read_records(self.folder, file).items():
            spans = self.forgotten.get(log)
            kept = [_without_payload(record, spans) for record in records] if spans else records
            yield from self._pieces(log, kept, None)

    def _pieces(self, log: str, records: list[Record], segment: str | None) -> Iterator[Piece]:
        flip = wire.DESCENDING if parquet.parse_log(log)[1] in self.blocked else 0
        records.sort(key=lambda record: record[0].seq ^ flip)
        for block, group in groupby(records, lambda record: (record[0].seq ^ flip) >> BLOCK_BITS):
            task = self.routing.task(log, 0 if flip else block)
            for part in _halved(list(group)):
                offset = (part[0][0].seq ^ flip) % (1 << BLOCK_BITS)
                yield Piece(task, log, block, offset, segment, wire.pack(part))

    def _outlines(self, file: Written, kind: str) -> Iterator[tuple[str, bytes]]:
        if kind == OUTLINES:
            for log, note in parquet.rows_of(parquet.read_table(self.folder, file.name)):
                yield log, _emptied(note, self.forgotten[log]) if log in self.forgotten else note
            return
        with suppress(LakeError, ValueError, LookupError, TypeError):  # the tables may be what was damaged
            for log, note in parquet.rows_of(parquet.read_table(self.folder, file.name)):
                yield log, Outline(highest=int(Outline.decode(note).highest)).encode()


@dataclass(frozen=True)
class LightReader:
    """Reads which entries segments hold, or small table files as they are."""

    lake: Folder
    folder: Folder

    def __call__(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[pa.RecordBatch]:
        for kind, fields in items:
            table = self._spans(fields) if kind == SEGMENTS else parquet.read_table(self.folder, *fields)
            yield from table.to_batches()

    def _spans(self, sources: list[list[Any]]) -> pa.Table:
        numbers = defaultdict(list)
        for source, inspection in inspections(self.lake, sources, lambda _: None, None):
            for generation, entry in inspection.entries():
                numbers[parquet.log_name(source.topic, entry.author, generation)].append(entry.seq)
        return parquet.spans_of(numbers, "")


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
            and sum(state >= State.ABSENT for *_, state, _ in found.copies()) == source.rows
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


def _without_payload(record: Record, spans: Ranges) -> Record:
    entry, received_us, state, _, hub = record
    is_forgotten = state > State.ABSENT and ranges.holds(spans, entry.seq)
    return (entry, received_us, State.ABSENT, None, hub) if is_forgotten else record


def _halved(records: list[Record]) -> Iterator[list[Record]]:
    """Until each part is small, or one record."""
    if len(records) > 1 and sum([len(record[3] or b"") for record in records]) > PIECE_BYTES:
        yield from _halved(records[: len(records) // 2])
        yield from _halved(records[len(records) // 2 :])
    else:
        yield records
