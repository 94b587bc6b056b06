"""Reading a segment that anyone may have changed. Checks all that needs neither a signature nor a link."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from logferry.errors import LakeError
from logferry.formats import bamboo, ranges
from logferry.formats.bamboo import Entry
from logferry.formats.ssb.canonical import Invalid
from logferry.formats.topics import log_id
from logferry.formats.varu64 import Malformed
from logferry.lake import feeds, packs, segments
from logferry.lake.erasures import Erasures
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder, Outage
from logferry.lake.manifests import MAX_SEGMENT_ROWS, Segment

LAST_MOMENT_US = 253_402_300_799_999_999  # the end of the year 9999

_UNREADABLE = (OSError, ValueError, LookupError, OverflowError, pa.ArrowException, LakeError)


class State(IntEnum):
    """What one copy of an entry offers. Of several copies, the highest is best."""

    WRONG_SIZE = 0  # the payload has the right hash, so its author lied
    DAMAGED = 1
    ABSENT = 2
    FILE = 3
    INLINE = 4


_INLINE = State.INLINE

# The generation, the entry, when it arrived, its state, and its payload or the name of its payload's file.
Copy = tuple[int, Entry, int, State, bytes | None]


class Cells(NamedTuple):
    format: str | None
    topic: str | None
    author: str | None
    log_id: int | None
    generation: int | None
    seq: int | None
    hash: bytes | None
    received_at: int | None
    presence: str | None
    entry: bytes | None
    payload: bytes | None


class SegmentFile:
    """The rows of a segment's own file, or of a pack. What cannot be read is left out, or null."""

    def __init__(self, lake: Folder, name: str) -> None:
        self.name = name
        self.rows: list[Cells] = []
        self.is_intact = False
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
        for group, count in enumerate(counts):
            columns = [self._column(file, group, count, field) for field in segments.SCHEMA]
            self.rows += map(Cells._make, zip(*columns, strict=True))

    @staticmethod
    def digest(hub: str, rows: list[Cells]) -> str:
        return segments.digest_of(hub, ((r.hash or b"", r.received_at or 0, r.presence or "") for r in rows))

    def _column(self, file: pq.ParquetFile, group: int, count: int, field: pa.Field) -> list[Any]:
        """One at a time, so that one broken page does not take the other columns with it."""
        with suppress(*_UNREADABLE):
            column = file.read_row_group(group, [field.name], use_threads=False).column(field.name)
            column.validate(full=True)
            if len(values := segments.to_python(column.cast(field.type))) == count:
                return values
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
        self._report = report
        self._erasures = erasures if erasures and segment.topic in erasures.topics else None
        file, start = within or (SegmentFile(lake, segment.file), 0)
        self._file = file.name
        self._rows = file.rows[start : start + segment.rows] if packs.is_pack(file.name) else file.rows
        self.is_as_published = (
            len(self._rows) == segment.rows and file.digest(hub, self._rows) == segment.digest
        )

    def is_erased(self, generation: int, entry: Entry) -> bool:
        if self._erasures is None:
            return False
        log = (self._segment.topic, entry.author.hex(), generation)
        return self._erasures.covers(self._hub, log, entry.seq)

    def copies(self) -> Iterator[Copy]:
        """Damaged rows too, if their entry can be read, since it may still link others."""
        topic, may_be_erased = self._segment.topic, self._erasures is not None
        if topic == feeds.TOPIC:
            yield from filter(None, map(self._message_copy, self._rows))
            return
        for cells in self._rows:
            entry = _decoded(cells)
            if entry and not may_be_erased and _is_plainly_sound(cells, entry, topic):
                yield cells.generation, entry, cells.received_at, _INLINE, cells.payload  # type: ignore[misc]
            elif copy := self._copy(cells, entry):
                yield copy

    def entries(self) -> Iterator[tuple[int, Entry]]:
        """The generation and entry of each of `copies`, without a look at any payload."""
        if self._segment.topic == feeds.TOPIC:
            for cells in self._rows:
                with suppress(Invalid):
                    yield 0, feeds.decode(cells.entry or b"")
            return
        for cells in self._rows:
            if (entry := _decoded(cells)) and (generation := self._generation(cells, entry)) is not None:
                yield generation, entry

    def report_losses(self, published: Segment) -> None:
        """For a segment that is not as published. `published` has the spans from its manifest."""
        if self._lake.file(self._file) is None:
            self._find(Kind.MISSING, "a published segment is gone")
        else:
            self._find(Kind.ALTERED, "the segment does not hold the rows that its hub published")
        found = defaultdict(list)
        for cells in self._rows:
            author, seq = position_of(cells)
            found[author, cells.generation].append(seq or 0)
        held = {log: ranges.of(numbers) for log, numbers in found.items()}
        for author, generation, *span in published.spans:
            for lost in ranges.without([(span[0], span[1])], held.get((author, generation), [])):
                self._find(Kind.MISSING, "published, but not in its segment", author, generation, *lost)

    def _copy(self, cells: Cells, entry: Entry | None) -> Copy | None:
        generation = entry and self._generation(cells, entry)
        if entry is None or generation is None:
            flaw = "its log id is not that of its topic" if entry else "its entry cannot be read"
            self._find_damage(flaw, cells, entry)
            return None
        received_us = cells.received_at
        if received_us is None or not 0 <= received_us <= LAST_MOMENT_US:
            self._find_damage("its time of arrival is impossible", cells, entry)
            return generation, entry, LAST_MOMENT_US, State.DAMAGED, None
        signed = ("bamboo", self._segment.topic, entry.author.hex(), entry.log_id, generation, entry.seq)
        if cells[:6] != signed or cells.hash != entry.hash:
            self._find_damage("its columns and its signed bytes disagree", cells, entry)
            return generation, entry, received_us, State.DAMAGED, None
        if self._erasures and self.is_erased(generation, entry):
            return generation, entry, received_us, State.ABSENT, None
        return generation, entry, received_us, *self._payload(cells, entry)

    def _message_copy(self, cells: Cells) -> Copy | None:
        """An SSB message is its own payload."""
        try:
            entry = feeds.decode(cells.entry or b"")
        except Invalid as error:
            self._find_damage(f"its message is not valid: {error}", cells, None)
            return None
        received_us = cells.received_at
        if received_us is None or not 0 <= received_us <= LAST_MOMENT_US:
            self._find_damage("its time of arrival is impossible", cells, entry)
            return 0, entry, LAST_MOMENT_US, State.DAMAGED, None
        signed = ("ssb", feeds.TOPIC, entry.author.hex(), 0, 0, entry.seq, entry.hash)
        if cells[:7] != signed or cells.payload != b"":
            self._find_damage("its columns and its signed bytes disagree", cells, entry)
            return 0, entry, received_us, State.DAMAGED, None
        return 0, entry, received_us, _INLINE, entry.encoded

    def _generation(self, cells: Cells, entry: Entry) -> int | None:
        for generation in (cells.generation or 0, 0):
            if generation >= 0 and log_id(self._segment.topic, generation) == entry.log_id:
                return generation
        return None

    def _payload(self, cells: Cells, entry: Entry) -> tuple[State, bytes | None]:
        measured, state, payload = None, State.INLINE, cells.payload
        if payload is not None:
            measured = bamboo.digest(payload), len(payload)
        elif cells.presence == segments.ABSENT:
            return State.ABSENT, None
        elif cells.presence == segments.FILE and self._segment.payload_files:
            name = segments.payload_file(self._segment, entry)
            measured, state, payload = self._measure(name), State.FILE, name.encode()
        if measured == (entry.payload_hash, entry.size):
            return state, payload
        if measured and measured[0] == entry.payload_hash:
            self._find_damage("its payload is not of the size that it states", cells, entry)
            return State.WRONG_SIZE, None
        flaw = "its payload does not match its hash" if measured else "its payload is gone or unreadable"
        self._find_damage(flaw, cells, entry)
        return State.DAMAGED, None

    def _measure(self, name: str) -> tuple[bytes, int] | None:
        hasher, size = bamboo.hasher(), 0
        try:
            if self._lake.file(name) is None:
                return None
            for piece in self._lake.pieces(name):
                hasher.update(piece)
                size += len(piece)
        except Outage:
            raise
        except LakeError:
            return None
        return hasher.digest(), size

    def _find_damage(self, flaw: str, cells: Cells, entry: Entry | None) -> None:
        author, seq = _position(cells, entry)
        self._find(Kind.DAMAGED, flaw, author, cells.generation, seq, seq)

    def _find(self, kind: Kind, detail: str, *position: Any) -> None:
        finding = Finding(kind, detail, self._segment.topic, *position)
        self._report(finding._replace(hub=self._hub, file=self._file))


def _is_plainly_sound(cells: Cells, entry: Entry, topic: str) -> bool:
    """A short way to the verdict on most rows. Where it says no, the long way finds out what is the matter."""
    form, their_topic, author, their_log_id, generation, seq, entry_hash, received_us, _, _, payload = cells
    return (
        (form, their_topic, author, their_log_id, seq, entry_hash)
        == ("bamboo", topic, entry.author.hex(), entry.log_id, entry.seq, entry.hash)
        and generation is not None
        and generation >= 0
        and log_id(topic, generation) == their_log_id
        and received_us is not None
        and 0 <= received_us <= LAST_MOMENT_US
        and payload is not None
        and entry.matches(payload)
    )


def position_of(cells: Cells) -> tuple[str | None, int | None]:
    return _position(cells, _decoded(cells))


def _decoded(cells: Cells) -> Entry | None:
    try:
        return bamboo.decode(cells.entry or b"")
    except Malformed:
        return None


def _position(cells: Cells, entry: Entry | None) -> tuple[str | None, int | None]:
    """The author and number of a row: from its entry, unless that is the part that was changed."""
    if entry and (entry.hash == cells.hash or cells.author is None):
        return entry.author.hex(), entry.seq
    return cells.author and cells.author[:64], cells.seq
