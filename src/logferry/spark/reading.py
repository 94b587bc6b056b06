"""The first stage, on executors: read segments, and send each copy of an entry to the task for its block."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import pyarrow as pa

from logferry.errors import LakeError
from logferry.lake import manifests
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, Inspection
from logferry.spark import tables, wire
from logferry.spark.inventory import Source
from logferry.spark.meter import Meter
from logferry.spark.outline import Outline
from logferry.spark.tables import BLOCK_BITS, TableWriter, Written
from logferry.spark.wire import CopyRow

# What a task is given to read.
SEGMENT = "segment"
RECORDS = "records"  # a table file whose rows must meet new copies
OUTLINES = "outlines"
HEIGHTS = "heights"  # outlines, of which an audit from scratch keeps only how long each log was
TABLE = "table"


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

    def __call__(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._rows(items), wire.COPIES, "payload")

    def _rows(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[tuple[Any, ...]]:
        writer, meter = TableWriter(self.folder), Meter(self.meters, "read")
        for kind, fields in items:
            if kind == SEGMENT:
                source = Source(*fields)
                yield from self._segment(source, writer)
                meter.add(source.rows)
            elif kind == RECORDS:
                yield from self._routed(tables.read_records(self.folder, Written(*fields)), None)
            else:
                for log, note in self._outlines(Written(*fields), kind):
                    yield CopyRow(self.routing.task(log, 0), log, wire.OUTLINE_NOTE, payload=note)
        for log, block, note in wire.file_notes(writer.close()):
            yield CopyRow(0, log, block, payload=note)
        meter.post()

    def _segment(self, source: Source, writer: TableWriter) -> Iterator[tuple[Any, ...]]:
        segment = source.segment
        inspection = Inspection(self.lake, source.hub, segment, lambda f: writer.add(tables.ROW_FINDINGS, f))
        if not inspection.is_as_published:
            published = manifests.load(self.lake, source.manifest).segments
            inspection.report_losses(next(other for other in published if other[:4] == segment[:4]))
        hub = source.hub if inspection.is_as_published else None
        named = (
            (tables.log_name(source.topic, copy.entry.author, copy.generation), copy, hub)
            for copy in inspection.copies()
        )
        return self._routed(named, segment.file)

    def _routed(
        self, copies: Iterable[tuple[str, Copy, str | None]], segment: str | None
    ) -> Iterator[tuple[Any, ...]]:
        last, task = None, 0
        for log, (_, entry, received_us, state, payload), hub in copies:
            block, offset = divmod(entry.seq, 1 << BLOCK_BITS)
            if (log, block) != last:
                last, task = (log, block), self.routing.task(log, block)
            yield task, log, block, offset, entry.encoded, payload, int(state), received_us, hub, segment

    def _outlines(self, file: Written, kind: str) -> Iterator[tuple[str, bytes]]:
        if kind == OUTLINES:
            yield from tables.rows_of(tables.read_table(self.folder, file.name))
            return
        with suppress(LakeError, ValueError, LookupError, TypeError):  # the tables may be what was damaged
            for log, note in tables.rows_of(tables.read_table(self.folder, file.name)):
                yield log, Outline(highest=int(Outline.decode(note).highest)).encode()


@dataclass(frozen=True)
class LightReader:
    """Reads which entries segments hold, or small table files as they are."""

    lake: Folder
    folder: Folder

    def __call__(self, items: Iterable[tuple[str, list[Any]]]) -> Iterator[pa.RecordBatch]:
        for kind, fields in items:
            table = (
                self._spans(Source(*fields)) if kind == SEGMENT else tables.read_table(self.folder, *fields)
            )
            yield from table.to_batches()

    def _spans(self, source: Source) -> pa.Table:
        entries = Inspection(self.lake, source.hub, source.segment, lambda _: None).entries()
        positions = [
            (tables.log_name(source.topic, e.author, generation), e.seq) for generation, e in entries
        ]
        return tables.spans_of(positions, "")
