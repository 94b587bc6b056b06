"""The second stage, on executors: merge the copies of each entry, check its signature once, and write it.

Pieces come sorted by log and number. Their entries are written as if verified; the few that turn out to lie
beyond a fork or a gap are moved afterwards, before any version lists their file. A blocked key's log comes
to one task, from its top down, and what does not lead to its pinned head is not written at all.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from logferry.formats import ranges
from logferry.formats.bamboo import Entry
from logferry.lake import feeds
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.inspection import State
from logferry.replica.blocks import Lineage, Pins
from logferry.spark.audits.outline import Outline, lowest
from logferry.spark.jobs import wire
from logferry.spark.jobs.meter import Meter
from logferry.spark.jobs.wire import Piece
from logferry.spark.tables import parquet
from logferry.spark.tables.blocks import place_of
from logferry.spark.tables.parquet import BLOCK_BITS, Record, TableWriter

HELD_BYTES = 16 << 20  # of one block's pieces, before those of its entries that are all here are taken

_ABSENT, _WRONG_SIZE = int(State.ABSENT), int(State.WRONG_SIZE)


class _Copies(NamedTuple):
    segment: str | None
    records: list[Record]  # all from one hub, if they are from a segment


@dataclass(frozen=True)
class Checker:
    folder: Folder
    meters: Folder | None
    pins: Pins
    ssb_signing_key: bytes | None = None

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(map(Piece._make, wire.rows_in(batches))), wire.NOTES, "note")

    def _notes(self, pieces: Iterable[Piece]) -> Iterator[tuple[Any, ...]]:
        writer, meter = TableWriter(self.folder), Meter(self.meters, "check")
        lineage_of = lru_cache(maxsize=1)(self._lineage)
        for (log, number), group in groupby(pieces, attrgetter("log", "block")):
            if number < 0:
                yield from ((log, number, piece.data) for piece in group)
                continue
            lineage = lineage_of(log)
            block = _Block(log, writer, self.ssb_signing_key, lineage)
            for copies in _complete_sets(group, wire.DESCENDING if lineage else 0):
                block.take(copies)
                meter.add(sum(len(records) for segment, records in copies if segment))
            block.outline.settle()
            yield log, number, block.outline.encode()
        yield from wire.file_notes(writer.close())
        meter.post()

    def _lineage(self, name: str) -> Lineage | None:
        log = parquet.parse_log(name)
        return Lineage(self.pins.head(*place_of(log))) if log[1] in self.pins else None


def _complete_sets(pieces: Iterable[Piece], flip: int = 0) -> Iterator[list[_Copies]]:
    """Each holds every copy of the entries in it. One is the whole block, unless its payloads are large."""
    held: list[_Copies] = []
    size = 0
    for piece in pieces:
        if size > HELD_BYTES:
            seq = (piece.block << BLOCK_BITS) + piece.offset  # no later piece starts below it
            yield [
                _Copies(segment, [r for r in records if r[0].seq ^ flip < seq]) for segment, records in held
            ]
            rest = (
                _Copies(segment, [r for r in records if r[0].seq ^ flip >= seq]) for segment, records in held
            )
            held, size = [copies for copies in rest if copies.records], 0
        held.append(_Copies(piece.segment, wire.unpack(piece.data)))
        size += len(piece.data)
    yield held


class _Block:
    def __init__(
        self, log: str, writer: TableWriter, ssb_signing_key: bytes | None, lineage: Lineage | None
    ) -> None:
        self._lineage = lineage
        self._log = log
        self._writer = writer
        self._is_feed = log.partition("/")[0] == feeds.TOPIC
        self._is_signed: Callable[[Entry], bool] = (
            partial(feeds.is_signed, network_key=ssb_signing_key) if self._is_feed else Entry.is_signed
        )
        self.outline = Outline(is_chain=self._is_feed, pinned_at=lineage.pinned_at if lineage else None)

    def take(self, copies: list[_Copies]) -> None:
        best: dict[bytes, Record] = {}
        for _, records in copies:
            for record in records:
                if (other := best.setdefault(record[0].hash, record)) is not record:
                    best[record[0].hash] = _merged(other, record)
        carried = {r[0].hash: r[0].seq for segment, records in copies if not segment for r in records}
        is_signed = self._is_signed
        forged = {key for key, record in best.items() if key not in carried and not is_signed(record[0])}
        signed = sorted((r for key, r in best.items() if key not in forged), key=lambda r: r[0].seq)
        aside = self._set_aside(signed, carried.keys())
        signed = _without(signed, aside)
        for segment, records in copies:
            if segment:
                records = self._without_forgeries(segment, records, forged) if forged else records
                self._note_arrival(_without(records, aside))

        sound = [record for record in signed if record[2] >= _ABSENT]
        outline = self.outline
        entries = [record[0] for record in signed]
        outline.add(list(map(feeds.as_linked, entries)) if self._is_feed else entries)
        outline.carried += ranges.of(carried.values())
        outline.sound += ranges.of([record[0].seq for record in sound])
        outline.filled += ranges.of([record[0].seq for record in sound if record[2] > _ABSENT])
        self._writer.add_records(parquet.ENTRIES, self._log, sound)
        self._writer.add_records(parquet.WITHHELD, self._log, [r for r in signed if r[2] < _ABSENT])

    def _set_aside(self, signed: list[Record], carried: Container[bytes]) -> set[bytes]:
        if self._lineage is None:
            return set()
        admits, aside = self._lineage.admits, {}
        for entry, *_ in reversed(signed):
            if not admits(
                feeds.as_linked(entry) if self._is_feed else entry, was_admitted=entry.hash in carried
            ):
                aside[entry.hash] = entry.seq
        self.outline.aside += ranges.of(aside.values())
        return set(aside)

    def _note_arrival(self, records: list[Record]) -> None:
        if not records:
            return
        outline = self.outline
        outline.heard = max(outline.heard, max([(r[0].seq, -r[1]) for r in records]))
        misstated = [r[0].seq for r in records if r[2] == _WRONG_SIZE]
        outline.invalid = lowest(outline.invalid, min(misstated, default=None))
        if (hub := records[0][4]) and (sound := [r[0].seq for r in records if r[2] >= _ABSENT]):
            outline.hubs.setdefault(hub, []).extend(ranges.of(sound))

    def _without_forgeries(self, segment: str, records: list[Record], forged: set[bytes]) -> list[Record]:
        detail = "the author that it names did not sign it"
        for entry, _, state, _, hub in records:
            if entry.hash in forged and state >= _ABSENT:  # any other is already reported as damaged
                position = (*parquet.parse_log(self._log), entry.seq, entry.seq)
                self._writer.add(parquet.ROW_FINDINGS, Finding(Kind.FORGED, detail, *position, hub, segment))
        return _without(records, forged)


def _without(records: list[Record], hashes: set[bytes]) -> list[Record]:
    return [record for record in records if record[0].hash not in hashes] if hashes else records


def _merged(one: Record, other: Record) -> Record:
    """The time and hub of the first sound copy, with the fullest payload."""
    first = one if _earliness(one) <= _earliness(other) else other
    fullest = one if (one[2], one[3] or b"") >= (other[2], other[3] or b"") else other
    return first[0], first[1], fullest[2], fullest[3], first[4]


def _earliness(record: Record) -> tuple[bool, bool, int, str]:
    _, received_us, state, _, hub = record
    return state < _ABSENT, hub is None, received_us, hub or ""
