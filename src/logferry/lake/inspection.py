"""Reading a segment that anyone may have changed. Finds all that needs neither a signature nor a link."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache, partial
from itertools import starmap
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.errors import LakeError
from logferry.formats import batches, ranges
from logferry.formats.bamboo import LogKey
from logferry.formats.interface import SignedEntry
from logferry.formats.ranges import Ranges
from logferry.formats.varu64 import Malformed
from logferry.lake import packs, segments, version1
from logferry.lake.erasures import Erasures
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder, Outage
from logferry.lake.logs import LogPath, format_of
from logferry.lake.manifests import MAX_SEGMENT_ROWS, Segment, root_of
from logferry.lake.segments import Cells

MAX_JSON_BYTES = 16 << 20  # a larger record stays in its file, and has no fields
LAST_MOMENT_US = 253_402_300_799_999_999  # the end of the year 9999

_KEY = re.compile("[0-9a-f]{64}")
_UNREADABLE = (OSError, ValueError, LookupError, OverflowError, pa.ArrowException, LakeError)


class State(IntEnum):
    """What one copy of an entry offers. Of several copies, the highest is best."""

    WRONG_SIZE = 0  # the payload has the right hash, so its author lied
    DAMAGED = 1
    ABSENT = 2
    FILE = 3
    INLINE = 4


class Copy(NamedTuple):
    """One hub's copy of an entry."""

    entry: SignedEntry
    received_us: int
    state: int  # a `State`
    payload: bytes | None  # or the name of its file
    hub: str | None  # None where no manifest vouches for it and the time
    branch: int | None = None  # in the tables, at or beyond a fork
    doubles: frozenset[int] = frozenset()  # in the tables, the items of a batch that an earlier entry has too


class SegmentFile:
    """The rows of a segment's own file, or of a pack. What cannot be read is left out, or null."""

    def __init__(self, lake: Folder, name: str) -> None:
        self.name = name
        self.rows: list[Cells] = []
        self.is_intact = False
        self._old_rows: list[tuple[Any, ...]] = []
        try:
            file = pq.ParquetFile(pa.BufferReader(lake.read(name, segments.MAX_FILE_BYTES) or b""))
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            counts = [max(0, group.num_rows) for group in groups]
            unpacked_bytes = sum(max(0, group.total_byte_size) for group in groups)
        except Outage:
            raise
        except _UNREADABLE:
            return
        if sum(counts) > MAX_SEGMENT_ROWS or unpacked_bytes > segments.MAX_FILE_BYTES:
            return
        self.is_intact = True
        schema = version1.SCHEMA if root_of(name) else segments.SCHEMA
        rows: list[tuple[Any, ...]] = []
        try:
            rows += zip(
                *_columns(file.read(schema.names, use_threads=False), schema, sum(counts)), strict=True
            )
        except _UNREADABLE:
            for group, count in enumerate(counts):
                rows += zip(*(self._column(file, group, count, field) for field in schema), strict=True)
        if root_of(name):
            self._old_rows, rows = rows, list(starmap(version1.cells_of, rows))
        self.rows = list(map(Cells._make, rows))

    def digest(self, hub: str, rows: list[Cells]) -> str:
        if self._old_rows:  # which are never packed, so `rows` are all of them
            return segments.digest_of(hub, starmap(version1.covered, self._old_rows))
        return segments.digest_of(hub, map(segments.covered, rows))

    def _column(self, file: pq.ParquetFile, group: int, count: int, field: pa.Field) -> list[Any]:
        """One at a time, so that one broken page does not take the other columns with it."""
        with suppress(*_UNREADABLE):
            return _columns(file.read_row_group(group, [field.name], use_threads=False), [field], count)[0]
        self.is_intact = False
        return [None] * count


class Inspection:
    """One segment. Whatever is wrong with it goes to `report`, and never raises."""

    def __init__(
        self,
        lake: Folder,
        hub: str,
        segment: Segment,
        report: Callable[[Finding], None],
        erasures: Erasures | None = None,
        within: tuple[SegmentFile, int] | None = None,
    ) -> None:
        """`within` is the file that holds the segment, and its first row there."""
        self._lake = lake
        self._hub = hub
        self._segment = segment
        self._format = format_of(segment.topic)
        self._log_of = cache(partial(_log_of, segment.topic))
        self._report = report
        self._erasures = erasures if erasures and segment.topic in erasures.topics else None
        file, start = within or (SegmentFile(lake, segment.file), 0)
        self._file = file.name
        self.spoiled: dict[LogPath, Ranges] = defaultdict(list)  # the rows found to be damaged or gone
        self._rows = file.rows[start : start + segment.rows] if packs.is_pack(file.name) else file.rows
        self.is_as_published = (
            len(self._rows) == segment.rows and file.digest(hub, self._rows) == segment.digest
        )

    def is_erased(self, log: LogPath, seq: int) -> bool:
        return self._erasures is not None and self._erasures.covers(self._hub, log, seq)

    def copies(self) -> Iterator[tuple[LogPath, Copy]]:
        """Damaged rows too, if their entry can be read, since it may still link others."""
        hub, decode = self._hub if self.is_as_published else None, self._format.decode
        for cells in self._rows:
            try:
                entry = decode(cells.entry or b"")
            except Malformed as error:
                self._find_damage(f"its {self._format.noun} cannot be read: {error}", cells)
                continue
            log, name = self._log_of(entry.log, cells.generation)
            received_us, state, payload = cells.received_at, State.DAMAGED, None
            if log is None:
                self._find_damage("its log id is not that of its topic", cells)
                continue
            if received_us is None or not 0 <= received_us <= LAST_MOMENT_US:
                self._find_damage("its time of arrival is impossible", cells)
                received_us = LAST_MOMENT_US
            elif cells[:5] != name or cells.seq != entry.seq or cells.hash != entry.fingerprint:
                self._find_damage("its columns and its signed bytes disagree", cells)
            elif self._erasures and self.is_erased(log, entry.seq):
                state = State.ABSENT
            elif cells.payload is not None and entry.matches(cells.payload):
                state, payload = State.INLINE, cells.payload
            else:
                state, payload = self._payload(cells, entry)
            yield log, Copy(entry, received_us, state, payload, hub)

    def positions(self) -> Iterator[tuple[LogPath, int]]:
        """The log and number of each of `copies`, without a look at any payload."""
        for cells in self._rows:
            with suppress(Malformed):
                entry = self._format.decode(cells.entry or b"")
                if log := self._log_of(entry.log, cells.generation)[0]:
                    yield log, entry.seq

    def report_losses(self, published: Segment) -> None:
        """For a segment that is not as published. `published` has the spans from its manifest."""
        if self._lake.file(self._file) is None:
            self._find(Kind.MISSING, "a published segment is gone")
        else:
            self._find(Kind.ALTERED, "the segment does not hold the rows that its hub published")
        if not published.spans:
            self._spoil(None, 0, 0)
        found = defaultdict(list)
        for cells in self._rows:
            log, seq = position_of(published.topic, cells)
            found[log].append(seq)
        held = {log: ranges.of(numbers) for log, numbers in found.items()}
        for author, number, first, last in published.spans:
            log = LogPath(published.topic, author, number)
            for lost in ranges.without([(first, last)], held.get(log, [])):
                self._find(Kind.MISSING, "published, but not in its segment", log, *lost)
                self._spoil(log, *lost)

    def _payload(self, cells: Cells, entry: SignedEntry) -> tuple[State, bytes | None]:
        """Of a row that does not plainly hold its payload."""
        name = segments.payload_file(self._segment, entry)
        if cells.payload is not None:
            size, pieces = len(cells.payload), iter([cells.payload])
        elif cells.presence == segments.ABSENT and self._format.is_sparse:
            return State.ABSENT, None
        elif (
            cells.presence == segments.FILE
            and self._segment.payload_files
            and (file := self._lake.file(name))
        ):
            size, pieces = file.size, self._lake.pieces(name)
        else:
            self._find_damage("its payload is gone or unreadable", cells)
            return State.DAMAGED, None
        try:
            is_its_own = self._format.is_hash_of(entry, pieces)
        except Outage:
            raise
        except LakeError:
            is_its_own = False
        if is_its_own and size == entry.size:
            return self._opened(name, entry)
        flaw = "is not of the size that it states" if is_its_own else "does not match its hash"
        self._find_damage(f"its payload {flaw}", cells)
        return State.WRONG_SIZE if is_its_own else State.DAMAGED, None

    def _opened(self, name: str, entry: SignedEntry) -> tuple[State, bytes]:
        """A sound payload file stays where it is, unless the tables need its records or its fields."""
        start = (self._lake.read(name, 256) if entry.size <= batches.MAX_PAYLOAD_BYTES else None) or b""
        is_json = entry.size <= MAX_JSON_BYTES and start.lstrip().startswith(b"{")
        if is_json or batches.is_batch(entry.log, entry.seq, start):
            if not entry.matches(payload := self._lake.read(name, entry.size) or b""):
                raise LakeError(f"{self._lake}/{name} changed while it was being read")
            return State.INLINE, payload
        return State.FILE, name.encode()

    def _find_damage(self, flaw: str, cells: Cells) -> None:
        log, seq = position_of(self._segment.topic, cells)
        self._find(Kind.DAMAGED, flaw, log, seq, seq)
        self._spoil(log, seq, seq)

    def _spoil(self, log: LogPath | None, first: int, last: int) -> None:
        """Rows of no known log go under a key that signs nothing, so that no other copy can stand in."""
        self.spoiled[log or LogPath(self._segment.topic, "0" * 64, 0)].append((max(first, 1), max(last, 1)))

    def _find(
        self, kind: Kind, detail: str, log: LogPath | None = None, first: int = 0, last: int = 0
    ) -> None:
        finding = (
            log.finding(kind, detail, first, last) if log else Finding(kind, detail, self._segment.topic)
        )
        self._report(finding._replace(hub=self._hub, file=self._file))


def _columns(table: pa.Table, fields: Iterable[pa.Field], count: int) -> list[list[Any]]:
    table.validate(full=True)
    if len(table) != count:
        raise ValueError("not as many rows as the footer says")
    return [segments.to_python(table.column(field.name).cast(field.type)) for field in fields]


def _log_of(topic: str, key: LogKey, generation: int | None) -> tuple[LogPath | None, tuple[object, ...]]:
    """The log of an entry that lies in this topic, and the cells that name it."""
    for tried in (max(0, generation or 0), 0):
        if (log := LogPath.of_row(topic, key.author.hex(), key.log_id, tried)).log_id == key.log_id:
            return log, segments.name_cells(log)
    return None, ()


def position_of(topic: str, cells: Cells) -> tuple[LogPath | None, int]:
    """The log and number of a row: from its entry, unless that is the part that was changed."""
    author, log_id, seq = cells.author or "", cells.log_id, cells.seq
    is_named = _KEY.fullmatch(author) is not None
    with suppress(Malformed):
        entry = format_of(topic).decode(cells.entry or b"")
        if entry.fingerprint == cells.hash or not is_named:
            author, log_id, seq, is_named = entry.log.author.hex(), entry.log.log_id, entry.seq, True
    log = LogPath.of_row(topic, author, log_id or 0, max(0, cells.generation or 0))
    return log if is_named else None, seq or 0
