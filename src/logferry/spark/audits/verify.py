"""The second stage, on executors: merge the copies of each entry, verify its signature once, and write it.

Pieces come sorted by log and number. Their entries are written as if verified; the few that turn out to lie
beyond a fork or a gap are moved afterwards, before any version lists their file. A blocked key's log comes
to one task, from its top down, and what does not lead to its pinned head is not written at all.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from logferry.formats import ranges
from logferry.formats.interface import LogFormat
from logferry.lake.findings import Kind
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath
from logferry.replica.blocks import Lineage, Pins
from logferry.spark.audits.outline import Outline, lowest
from logferry.spark.jobs import wire
from logferry.spark.jobs.meter import Meter
from logferry.spark.jobs.wire import Piece
from logferry.spark.tables import parquet
from logferry.spark.tables.parquet import CHUNK_BITS
from logferry.spark.tables.writer import TableWriter

HELD_BYTES = 16 << 20  # of one chunk's pieces, before those of its entries that are all here are taken

_ABSENT, _WRONG_SIZE = int(State.ABSENT), int(State.WRONG_SIZE)


class _Bunch(NamedTuple):
    segment: str | None  # None for rows that an earlier audit has verified
    copies: list[Copy]


@dataclass(frozen=True)
class Verifier:
    folder: Folder
    meters: Folder | None
    pins: Pins
    network_key: bytes | None = None

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(map(Piece._make, wire.rows_in(batches))), wire.NOTES, "note")

    def _notes(self, pieces: Iterable[Piece]) -> Iterator[tuple[Any, ...]]:
        writer, meter = TableWriter(self.folder), Meter(self.meters, "verify")
        lineage_of = lru_cache(maxsize=1)(self._lineage)
        for (name, number), group in groupby(pieces, attrgetter("log", "chunk")):
            if number < 0:
                yield from ((name, number, piece.data) for piece in group)
                continue
            lineage = lineage_of(log := LogPath.parse(name))
            chunk = _Chunk(log, writer, self.network_key, lineage)
            for bunches in _complete_sets(group, log.format, wire.DESCENDING if lineage else 0):
                chunk.take(bunches)
                meter.add(sum(len(copies) for segment, copies in bunches if segment))
            chunk.outline.settle()
            yield name, number, chunk.outline.encode()
        yield from wire.file_notes(writer.close())
        meter.post()

    def _lineage(self, log: LogPath) -> Lineage | None:
        return Lineage(self.pins.head(*log.place)) if log.author in self.pins else None


def _complete_sets(pieces: Iterable[Piece], format: LogFormat[Any], flip: int) -> Iterator[list[_Bunch]]:
    """Each holds every copy of the entries in it. One is the whole chunk, unless its payloads are large."""
    held: list[_Bunch] = []
    size = 0
    for piece in pieces:
        if size > HELD_BYTES:
            seq = (piece.chunk << CHUNK_BITS) + piece.offset  # no later piece starts below it
            yield [
                _Bunch(segment, [c for c in copies if c.entry.seq ^ flip < seq]) for segment, copies in held
            ]
            rest = (
                _Bunch(segment, [c for c in copies if c.entry.seq ^ flip >= seq]) for segment, copies in held
            )
            held, size = [bunch for bunch in rest if bunch.copies], 0
        held.append(_Bunch(piece.segment, wire.unpack(piece.data, format)))
        size += len(piece.data)
    yield held


class _Chunk:
    """Entries go by their bytes here, since in some formats a forgery can have a true entry's hash."""

    def __init__(
        self, log: LogPath, writer: TableWriter, network_key: bytes | None, lineage: Lineage | None
    ) -> None:
        self._log, self._writer, self._network_key, self._lineage = log, writer, network_key, lineage
        self.outline = Outline(
            is_chain=not log.format.is_sparse, pinned_at=lineage.pinned_at if lineage else None
        )

    def take(self, bunches: list[_Bunch]) -> None:
        best: dict[bytes, Copy] = {}
        for _, copies in bunches:
            for copy in copies:
                if (other := best.setdefault(copy.entry.encoded, copy)) is not copy:
                    best[copy.entry.encoded] = _merged(other, copy)
        carried = {c.entry.encoded: c.entry.seq for segment, copies in bunches if not segment for c in copies}
        key = self._network_key
        forged = {
            each for each, copy in best.items() if each not in carried and not copy.entry.is_signed(key)
        }
        signed = sorted(_without(list(best.values()), forged), key=attrgetter("entry.seq"))
        aside = self._set_aside(signed, carried.keys())
        signed = _without(signed, aside)
        for segment, copies in bunches:
            if segment:
                copies = self._without_forgeries(segment, copies, forged) if forged else copies
                self._note_arrival(_without(copies, aside))

        sound = [copy for copy in signed if copy.state >= _ABSENT]
        outline = self.outline
        outline.add([copy.entry for copy in signed])
        outline.carried += ranges.of(carried.values())
        outline.sound += ranges.of([copy.entry.seq for copy in sound])
        outline.filled += ranges.of([copy.entry.seq for copy in sound if copy.state > _ABSENT])
        outline.undecodable += ranges.of(self._writer.add_copies(parquet.ENTRIES, self._log, sound))
        self._writer.add_copies(parquet.WITHHELD, self._log, [c for c in signed if c.state < _ABSENT])

    def _set_aside(self, signed: list[Copy], carried: Container[bytes]) -> set[bytes]:
        if self._lineage is None:
            return set()
        aside = {
            entry.encoded: entry.seq
            for entry, *_ in reversed(signed)
            if not self._lineage.admits(entry, was_admitted=entry.encoded in carried)
        }
        self.outline.aside += ranges.of(aside.values())
        return set(aside)

    def _note_arrival(self, copies: list[Copy]) -> None:
        if not copies:
            return
        outline = self.outline
        outline.heard = max(outline.heard, max([(copy.entry.seq, -copy.received_us) for copy in copies]))
        misstated = [copy.entry.seq for copy in copies if copy.state == _WRONG_SIZE]
        outline.invalid = lowest(outline.invalid, min(misstated, default=None))
        if (hub := copies[0].hub) and (sound := [c.entry.seq for c in copies if c.state >= _ABSENT]):
            outline.hubs.setdefault(hub, []).extend(ranges.of(sound))

    def _without_forgeries(self, segment: str, copies: list[Copy], forged: set[bytes]) -> list[Copy]:
        detail = "the author that it names did not sign it"
        for copy in copies:
            if copy.entry.encoded in forged and copy.state >= _ABSENT:  # any other is reported as damaged
                finding = self._log.finding(Kind.FORGED, detail, copy.entry.seq, copy.entry.seq)
                self._writer.add(parquet.ROW_FINDINGS, finding._replace(hub=copy.hub, file=segment))
        return _without(copies, forged)


def _without(copies: list[Copy], entries: set[bytes]) -> list[Copy]:
    return [copy for copy in copies if copy.entry.encoded not in entries] if entries else copies


def _merged(one: Copy, other: Copy) -> Copy:
    """The time and hub of the first sound copy, with the fullest payload."""
    first = one if _earliness(one) <= _earliness(other) else other
    fullest = one if (one.state, one.payload or b"") >= (other.state, other.payload or b"") else other
    return Copy(first.entry, first.received_us, fullest.state, fullest.payload, first.hub)


def _earliness(copy: Copy) -> tuple[bool, bool, int, str]:
    return copy.state < _ABSENT, copy.hub is None, copy.received_us, copy.hub or ""
