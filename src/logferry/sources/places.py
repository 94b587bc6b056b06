"""How far a file has been read, and how to know that file again by its content."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from hashlib import blake2b
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Self

import orjson

from logferry.formats import batches
from logferry.records.lines import CHUNK_BYTES, START, Line, Splitter

WINDOW = 4096  # bytes under one digest
OPENING = 256  # bytes of records that two files will not share by chance
PACKED = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}

_ANCHOR_LINES = (1, 2, 3, 6, 12)
_LEAST_TOP = 20  # bytes, below which rows hold no time, and may well come again

Sight = tuple[int, int, int]  # a file's inode, size and time
Anchor = tuple[int, int, str]  # of some lines taken: how many, their size, and their digest
Mark = tuple[int, str]  # an offset, and the digest of what lies before it


@dataclass(frozen=True)
class Place:
    """It holds digests and no records, so nothing forgotten lives on here."""

    fingerprint: str
    start: int  # of its first record
    head: Mark  # where that ends
    opening: Mark  # some way further
    tail: Mark  # where all that has been taken ends
    anchors: tuple[Anchor, ...] = ()
    top: Anchor | None = None  # of its first rows
    checksum: int | None = None  # of every byte taken, as two files may differ only in the middle
    torn: int = 0  # where a last line ended that was taken without its line end
    line: int = 0
    line_end: str = ""  # "\r" where a line feed may follow, and "…" within a line that is too long
    shift: int = 0  # bytes that a sliding window has dropped, which its lines' origins still count
    floor: int = 0  # lines below this origin were signed without one, so they must not be read again
    again: int | None = None  # the origin from which on the home has lost some of its lines
    memory: dict[str, Any] | None = None
    path: str = ""  # in hex: the last that a pattern matched
    inode: int = 0
    sight: Sight | None = None  # when nothing was left in it
    time: float = 0

    @classmethod
    def load(cls, state: bytes) -> Self:
        fields = orjson.loads(state)
        return cls(**fields | {key: tuple(value) for key, value in fields.items() if isinstance(value, list)})

    @classmethod
    def after(cls, file: IO[bytes], splitter: Splitter, start: int, done: Line) -> Self:
        """In a file whose lines through `done` were taken in some other way."""
        head = mark_in(file, min(start + OPENING, done.end))
        base = max(0, done.end - WINDOW)
        place = cls(head[1], start, head, head, head, floor=done.end)
        return place.moved_to(done, read_at(file, base, done.end - base), base, splitter)

    def dump(self) -> bytes:
        return orjson.dumps(asdict(self))

    @property
    def last_path(self) -> str:
        return os.fsdecode(bytes.fromhex(self.path))

    def moved_to(self, done: Line, data: bytes, base: int, splitter: Splitter) -> Self:
        """`data` is the file from the offset `base` on."""
        lines = splitter.split(data[max(done.end - WINDOW, self.start, base) - base : done.end - base])
        lines = lines[-_ANCHOR_LINES[-1] :]
        is_steady = len(lines) > 1 and len(set(lines[-3:])) == 1  # and so says nothing of where it stands
        runs = [(count, b"".join(lines[-count:])) for count in _ANCHOR_LINES if count <= len(lines)]
        return replace(
            self,
            tail=mark(data, base, done.end),
            anchors=() if is_steady else tuple((count, len(run), digest(run)) for count, run in runs),
            line=done.number,
            line_end=done.text[-1:] if done.text in ("…", "\r") else "",
            time=time.time(),
        )

    def is_in(self, file: IO[bytes]) -> bool:
        return all(mark_in(file, each[0]) == each for each in (self.head, self.opening, self.tail))

    def find_moved(self, file: IO[bytes], splitter: Splitter, is_successor: bool) -> Line | None:
        """Where the last lines taken are now, after a trim or an edit above them.

        A successor, which follows a rotation, must begin with three of them. In the file itself less will do.
        """
        found: dict[int, list[Line]] = {}
        for line, before in _lines(file, splitter) if self.anchors else ():
            count, size, reaches_top = 0, 0, True
            for anchor in self.anchors:
                if digest(before[-anchor[1] :]) != anchor[2]:
                    reaches_top = anchor[1] > line.end - self.start
                    break
                count, size = anchor[:2]
            is_long = count >= 3 and size >= 32
            is_window = reaches_top and size >= 10
            if (is_long and is_window) if is_successor else (is_long or is_window):
                found[size] = [*found.get(size, ())[:1], line]
        return best[0] if found and len(best := found[max(found)]) == 1 else None

    def has_top_lower_in(self, file: IO[bytes], splitter: Splitter) -> bool:
        """Whether rows have come above its first ones."""
        _, size, wanted = self.top or (0, 0, "")
        lines = _lines(file, splitter) if size >= _LEAST_TOP else ()
        ends = [line.end for line, before in lines if digest(before[-size:]) == wanted]
        return len(ends) == 1 and ends[0] > self.start + size


def _lines(file: IO[bytes], splitter: Splitter) -> Iterator[tuple[Line, bytes]]:
    """Each with the bytes that end where it does."""
    line, before = START, b""
    while pieces := splitter.split(read_at(file, line.end, CHUNK_BYTES)):
        for raw in pieces[:-1] or pieces:  # the last may be cut
            line, before = Line(line.number + 1, "", line.end + len(raw)), (before + raw)[-WINDOW:]
            yield line, before


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=batches.FINGERPRINT_BYTES).hexdigest()


def mark(data: bytes, base: int, end: int) -> Mark:
    return end, digest(data[max(0, end - WINDOW - base) : end - base])


def mark_in(file: IO[bytes], end: int) -> Mark:
    return end, digest(read_at(file, max(0, end - WINDOW), min(end, WINDOW)))


def checksum_before(file: IO[bytes], end: int) -> int:
    checksum = 0
    for offset in range(0, end, CHUNK_BYTES):
        checksum = zlib.crc32(read_at(file, offset, min(CHUNK_BYTES, end - offset)), checksum)
    return checksum


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


@contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        with suppress(OSError):  # or a power cut could take back lines that have been signed
            os.fsync(file.fileno())
        module = PACKED.get(Path(path).suffix)
        yield import_module(module).open(file) if module else file


def place_name(path: str) -> str:
    """Of the place that a plain `append` leaves."""
    return f"file {os.fsencode(path).hex()}"


def since_name(path: str) -> str:
    """It holds a time. What was rotated out of that path by then is older than what `append` took, and stays out."""
    return f"since {os.fsencode(path).hex()}"


def place_of(path: Path) -> str:
    """The file's own name is not resolved: a link that is moved to a new file is a rotation."""
    return str(path.parent.resolve() / path.name)
