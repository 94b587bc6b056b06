"""How far `--new` has read, and how to know that file again by its content."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from hashlib import blake2b
from typing import Any, Self

import orjson

from logferry.records.lines import START, Line
from logferry.records.options import Format
from logferry.records.part import Part
from logferry.records.report import Report
from logferry.records.source import Source

VERSION = 1
_WINDOW = 4096
_OPENING = 256  # bytes of records that two files will not share by chance
_ANCHOR_LINES = 3
_ANCHOR_BYTES = 32
_OVERLAPS = (10, 40, 160, 640)  # bytes before the offset, by which a sliding window is known


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def _before(source: Source, end: int, size: int = _WINDOW) -> bytes:
    return source.read(max(end - size, 0), end)


@dataclass(frozen=True)
class Position:
    """It holds digests and no content, so that a forgotten payload does not live on here."""

    format: Format
    offset: int
    line: int
    after_cr: bool
    start: int  # of the first record
    head_end: int
    head: str
    tail: str
    anchor_size: int  # 0 if the last lines are too common to be found again
    anchor: str
    inode: int  # a hint only: copies change it, and file systems reuse it
    modified_ns: int
    table: dict[str, Any] | None
    overlaps: str = ""
    rotated: Sequence[dict[str, Any]] = ()  # the positions in the files that the last rotation finished

    @classmethod
    def after(cls, part: Part, form: Format, earlier: "Position | None") -> Self:
        """`earlier` is the position in the same file from which `part` went on."""
        source = part.source
        resumed = earlier if earlier and earlier.offset else None
        done = part.reader.done if part.total or resumed else START
        start = min(resumed.start if resumed else part.reader.start, done.end)
        # Plain logs often open with the same banner, so it takes more to know one.
        head_end = min(start + (_WINDOW if form == "lines" else _OPENING), done.end)
        window = _before(source, done.end, min(_WINDOW, done.end - start))
        anchor = b"".join(part.splitter.split(window)[-_ANCHOR_LINES:])
        return cls(
            format=form,
            offset=done.end,
            line=done.number,
            after_cr=done.text.endswith("\r"),
            start=start,
            head_end=head_end,
            head=_digest(_before(source, head_end)),
            tail=_digest(_before(source, done.end)),
            anchor_size=len(anchor) if len(anchor) >= _ANCHOR_BYTES and window.count(anchor) == 1 else 0,
            anchor=_digest(anchor),
            inode=source.stat.st_ino,
            modified_ns=source.stat.st_mtime_ns,
            table=part.reader.memory() if done.end else None,
            overlaps="".join(_checksum(window[-size:]) for size in _OVERLAPS if size <= len(window)),
        )

    @classmethod
    def load(cls, data: bytes, report: Report) -> Self:
        if data[0] > VERSION:
            raise report.refusal(None, "its --new position was saved by a newer logferry; upgrade this one")
        try:
            return cls(**orjson.loads(data[1:]))
        except (ValueError, TypeError):
            raise report.refusal(None, "its saved --new position is damaged") from None

    def dump(self) -> bytes:
        return bytes([VERSION]) + orjson.dumps(asdict(self))

    @property
    def last_line(self) -> Line:
        return Line(self.line, "\r" if self.after_cr else "", self.offset)

    @property
    def is_distinctive(self) -> bool:
        return self.offset - self.start >= _OPENING

    def opens(self, source: Source) -> bool:
        return _digest(_before(source, self.head_end)) == self.head

    def opens_with(self, first_bytes: bytes) -> bool:
        return _digest(first_bytes[-_WINDOW:]) == self.head

    def is_in(self, source: Source) -> bool:
        return (
            source.size >= self.offset
            and self.opens(source)
            and (_digest(_before(source, self.offset)) == self.tail)
        )

    def find_moved(self, source: Source, encoding: str) -> Line | None:
        """Where the last lines taken are now, after an edit or a trim above them."""
        if not self.anchor_size:
            return None
        found = None
        for line in source.splitter(encoding).lines(source.chunks(0), START, growing=True):
            if line and _digest(_before(source, line.end, self.anchor_size)) == self.anchor:
                if found:
                    return None
                found = line
        return found

    def find_overlap(self, source: Source, encoding: str) -> Line | None:
        """Where the last rows taken end, in a file that has dropped older ones and now begins with these."""
        found = []
        for line in source.splitter(encoding).lines(source.chunks(0), START, growing=True):
            if not line or line.end >= self.offset:
                break
            sizes = [size for size in _OVERLAPS if size <= line.end - self.start]
            kept = _before(source, line.end, _OVERLAPS[-1])
            if sizes and self.overlaps.startswith("".join(_checksum(kept[-size:]) for size in sizes)):
                found.append(line)
        return found[0] if len(found) == 1 else None


def is_copied_into(old: Source, new: Source) -> bool:
    ends = (min(old.size, _WINDOW), old.size)
    return all(_before(old, end) == _before(new, end) for end in ends)
