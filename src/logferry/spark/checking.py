"""The second stage, on executors: merge the copies of each entry, check its signature once, and write it.

Rows come sorted by log and number. They are written as if verified; the few that turn out to lie beyond a
fork or a gap are moved afterwards, before any version lists their file.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import pyarrow as pa

from logferry.formats import bamboo
from logferry.formats.bamboo import Entry
from logferry.lake import ranges
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.spark import tables, wire
from logferry.spark.meter import Meter
from logferry.spark.outline import Outline, lowest
from logferry.spark.tables import Record, TableWriter
from logferry.spark.wire import CopyRow

_STATES = list(State)


@dataclass(frozen=True)
class Checker:
    folder: Folder
    meters: Folder | None

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(map(CopyRow._make, wire.rows_in(batches))), wire.NOTES, "note")

    def _notes(self, rows: Iterable[CopyRow]) -> Iterator[tuple[Any, ...]]:
        writer, meter = TableWriter(self.folder), Meter(self.meters, "check")
        for (log, number), group in groupby(rows, attrgetter("log", "block")):
            if number < 0:
                yield from ((log, number, row.payload) for row in group)
                continue
            block = _Block(log, writer)
            for _, at_one_number in groupby(group, attrgetter("offset")):
                versions: dict[bytes, list[CopyRow]] = {}
                for row in at_one_number:
                    versions.setdefault(row.entry, []).append(row)
                for encoded, copies in versions.items():
                    block.take(bamboo.decode(encoded), copies)
            block.outline.settle()
            meter.add(block.new_rows)
            yield log, number, block.outline.encode()
        yield from wire.file_notes(writer.close())
        meter.post()


class _Block:
    def __init__(self, log: str, writer: TableWriter) -> None:
        self._log = log
        self._topic, self._author, generation = log.split("/")
        self._generation = int(generation)
        self._writer = writer
        self.outline = Outline()
        self.new_rows = 0

    def take(self, entry: Entry, copies: list[CopyRow]) -> None:
        outline, seq = self.outline, entry.seq
        new = [copy for copy in copies if copy.segment]
        self.new_rows += len(new)
        if len(new) < len(copies):
            ranges.append(outline.carried, seq)
        elif not entry.is_signed():
            self._report_forgeries(seq, new)
            return
        outline.add(entry)
        for copy in new:
            outline.heard = max(outline.heard, (seq, -copy.received_us))
            if copy.state == State.WRONG_SIZE:
                outline.invalid = lowest(outline.invalid, seq)
            elif copy.state >= State.ABSENT and copy.hub:
                ranges.append(outline.hubs.setdefault(copy.hub, []), seq)

        first = fullest = copies[0]
        if len(copies) > 1:
            first, fullest = min(copies, key=_earliness), max(copies, key=_fullness)
        is_sound = fullest.state >= State.ABSENT
        if is_sound:
            ranges.append(outline.sound, seq)
        if fullest.state > State.ABSENT:
            ranges.append(outline.filled, seq)
        best = Copy(self._generation, entry, first.received_us, _STATES[fullest.state], fullest.payload)
        table = tables.ENTRIES if is_sound else tables.WITHHELD
        self._writer.add_record(table, self._topic, Record(self._log, best, first.hub))

    def _report_forgeries(self, seq: int, copies: list[CopyRow]) -> None:
        detail = "the author that it names did not sign it"
        for copy in copies:
            if copy.state >= State.ABSENT:  # any other is already reported as damaged
                position = (self._topic, self._author, self._generation, seq, seq)
                self._writer.add(
                    tables.ROW_FINDINGS, Finding(Kind.FORGED, detail, *position, copy.hub, copy.segment)
                )


def _earliness(copy: CopyRow) -> tuple[bool, bool, int, str]:
    return copy.state < State.ABSENT, copy.hub is None, copy.received_us, copy.hub or ""


def _fullness(copy: CopyRow) -> tuple[int, bytes]:
    return copy.state, copy.payload or b""
