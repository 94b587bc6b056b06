"""Files that loggers write, rotate, compress and truncate. Each is known by its content, and never by its name.

A file's fingerprint is the hash of its start, through its first record. Its batches carry that and their
offsets, so a line that is read twice, as by a home that was restored, is still one record.
"""

import glob
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from hashlib import blake2b
from importlib import import_module
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import IO

import orjson

from logferry.errors import UsageError
from logferry.formats import batches
from logferry.formats.batches import Batch, Origin
from logferry.records.lines import START, Line
from logferry.records.options import EXTENSIONS, Format, Options
from logferry.records.report import printable
from logferry.sources.decoder import CHUNK_BYTES, Decoded, Decoder, Memory
from logferry.sources.source import Sink

IDLE_SECONDS = 3600  # after which a last line with no line end counts as torn
HOT_FILES, COLD_FILES = 8, 2  # that a pass looks at: the newest, and the others in turn
KEPT_SECONDS = 30 * 86400  # for which the place in a file that is gone is remembered

_WINDOW = 1024
_PACKED = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_ROTATED = re.compile(r"([._-]\d[\d_T-]*)?(\.(gz|bz2|xz))?$")

Sight = tuple[int, int, int]  # a file's inode, size and time


@dataclass(frozen=True)
class Place:
    """How far one file has been read. It holds digests and no records, so nothing forgotten lives on here."""

    fingerprint: str
    head: tuple[int, str]  # where its first record ends, and the digest of what lies before that
    opening: tuple[int, str]  # the same, some way further
    tail: tuple[int, str]  # and for all that has been taken
    checksum: int  # of every byte taken, as two files may differ only in the middle
    torn: int  # where a last line ended that was rejected for having no line end
    line: int
    is_within_line: bool
    memory: Memory
    path: str  # the last that a pattern matched
    inode: int
    sight: Sight | None  # when nothing was left in it
    time: float


class Files:
    """All the files of one topic, since a file may move from one pattern to another."""

    def __init__(self, patterns: list[str], options: Options, sink: Sink) -> None:
        if options.format == "raw":
            raise UsageError("`collect` reads lines; `append --format raw` takes a whole file")
        self._patterns = [os.path.abspath(os.path.expanduser(pattern)) for pattern in patterns]
        self._options, self._sink, self._decoder = options, sink, Decoder(options)
        saved = [
            (name, _load(state)) for name, state in sink.remembered().items() if name.startswith("file ")
        ]
        self._places = dict(sorted(saved, key=lambda pair: pair[1].time))
        self._sights = {_path_of(place): place.sight for place in self._places.values()}
        self._folders: list[tuple[str, int]] | None = None
        self._paths: list[str] = []  # the oldest first
        self._former: dict[str, str] = {}  # the names of files that were renamed out of the patterns
        self._turn = 0

    def collect(self) -> None:
        """Sign what the files have gained."""
        for path in self._due():
            try:
                status = os.stat(path)
                if self._sights.get(path) != (sight := (status.st_ino, status.st_size, status.st_mtime_ns)):
                    self._read(path, sight)
            except FileNotFoundError:
                self._folders = None
            except (OSError, EOFError, zlib.error, LZMAError) as error:  # it may still be being compressed
                self._sink.complain(
                    f"{printable(path)} cannot be read: {getattr(error, 'strerror', None) or error}"
                )

    def _due(self) -> list[str]:
        """While no file comes or goes, a pass costs the same however many old ones there are."""
        folders = [(name, os.stat(name).st_mtime_ns) for name in self._folder_names()]
        if folders != self._folders:
            is_settled = all(
                abs(time.time_ns() - changed) > 2e9 for _, changed in folders
            )  # some clocks are coarse
            self._paths, self._folders = self._listed(), folders if is_settled else None
            self._forget_gone()
            return self._paths
        cold = self._paths[:-HOT_FILES]
        self._turn += COLD_FILES
        turns = [cold[(self._turn + step) % len(cold)] for step in range(COLD_FILES)] if cold else []
        return turns + self._paths[-HOT_FILES:]

    def _folder_names(self) -> list[str]:
        names = (
            pattern if os.path.isdir(pattern) else os.path.dirname(pattern) for pattern in self._patterns
        )
        return [found for name in names for found in _matches(name) if os.path.isdir(found)]

    def _listed(self) -> list[str]:
        times: dict[str, int] = {}
        inodes: set[int] = set()
        for pattern in self._patterns:
            if os.path.isdir(pattern):
                found = [path for path in glob.glob(f"{glob.escape(pattern)}/*") if self._format_of(path)]
            else:
                found = list(_with_rotated(pattern))
            if not found:
                self._sink.complain(f"there is no file yet for {printable(pattern)}")
            for path in found:
                with suppress(FileNotFoundError):
                    if stat.S_ISREG((status := os.stat(path)).st_mode):
                        times[path] = status.st_mtime_ns
                        inodes.add(status.st_ino)
        self._former = {}
        for path, former, changed in self._renamed(inodes):
            self._former[path], times[path] = former, changed
        self._sights = {path: sight for path, sight in self._sights.items() if path in times}
        return sorted(times, key=lambda path: (times[path], path))

    def _renamed(self, listed: set[int]) -> Iterator[tuple[str, str, int]]:
        """Known files under names that no pattern matches, each with its former name and its time."""
        missed = {place.inode: place for place in self._places.values() if place.inode not in listed}
        for folder in {os.path.dirname(_path_of(place)) for place in missed.values()}:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    place = missed.get(entry.inode())
                    if place and entry.is_file() and entry.path != _path_of(place):
                        with suppress(OSError), open(entry.path, "rb") as file:
                            # The inode of a deleted file is soon another's.
                            if _digest_before(file, place.head[0]) == place.head[1]:
                                yield entry.path, _path_of(place), entry.stat().st_mtime_ns

    def _forget_gone(self) -> None:
        old = [
            name
            for name, place in self._places.items()
            if time.time() - place.time > KEPT_SECONDS and self._sights.get(_path_of(place)) != place.sight
        ]
        if old and all(self._sights.get(path) for path in self._paths[:-1]):  # or it may just have moved
            self._sink.sign([], dict.fromkeys(old))
            self._places = {name: place for name, place in self._places.items() if name not in old}

    def _format_of(self, path: str) -> Format | None:
        return self._options.choose_format(
            EXTENSIONS.get(Path(_ROTATED.sub("", path, count=1)).suffix.lower())
        )

    def _read(self, path: str, sight: Sight) -> None:
        named = self._former.get(path, path)
        if (form := self._format_of(named)) is None:
            self._sink.complain(f"{printable(path)}: its name does not tell its format; pass --format")
            return
        is_packed = Path(path).suffix in _PACKED
        is_idle = is_packed or (time.time_ns() - sight[2]) / 1e9 > IDLE_SECONDS
        with _opened(path) as file:
            name, place, is_continued = self._recognise(file, named, sight)
            start = _at(file, 0, 1)
            after = (
                Line(place.line, "…" * place.is_within_line, place.tail[0])
                if place and is_continued
                else START
            )
            memory = (
                place.memory
                if place
                else next((each.memory for each in reversed(self._places.values())), None)
            )
            while True:
                data = _at(file, max(0, after.end - _WINDOW), min(after.end, _WINDOW) + CHUNK_BYTES)
                before, data = data[: min(after.end, _WINDOW)], data[min(after.end, _WINDOW) :]
                if place and after.end and _digest(before) != place.tail[1]:
                    return  # it was emptied just now, and the next pass looks again
                is_last = len(data) < CHUNK_BYTES
                end, torn = after.end + len(data), place.torn if place and is_continued else 0
                is_final = is_idle and is_last and end != torn
                taken = self._decoder.decode(path, form, start, data, after, memory, is_final)
                is_whole = is_last and end in (taken.done.end, torn)
                if torn > after.end and data[torn - after.end :].startswith((b"\r", b"\n")):
                    taken.rejects = [each for each in taken.rejects if each[0] != after.end]  # signed before
                if taken.unended:  # a logger that buffers may yet end it, and its rest alone is no line
                    taken.done, torn = taken.unended, end
                if taken.doubt:
                    self._sink.complain(taken.doubt)
                if not (taken.first_end or after.end) or (taken.done.end == after.end and not is_whole):
                    break
                name, place = self._advanced(name, place, taken, before + data, after.end - len(before))
                place = replace(
                    place,
                    checksum=zlib.crc32(
                        data[: taken.done.end - after.end], place.checksum if after.end else 0
                    ),
                    torn=torn,
                    path=os.fsencode(named).hex(),
                    inode=sight[0],
                    sight=sight if is_whole else None,
                )
                self._sink.sign(
                    list(_batches_of(taken, place.fingerprint)), {name: orjson.dumps(asdict(place))}
                )
                self._places.pop(name, None)
                self._places[name], after, memory = place, taken.done, taken.memory
                if is_whole:
                    break
        self._sights[path] = sight if is_whole or (is_idle and not taken.doubt) else None

    def _recognise(self, file: IO[bytes], path: str, sight: Sight) -> tuple[str, Place | None, bool]:
        """Its place, and whether to go on from there. A file that has lost its end is read again from its start."""
        digest_before = cache(partial(_digest_before, file))
        checksum_before = cache(partial(_checksum_before, file))

        def has(mark: tuple[int, str]) -> bool:
            return digest_before(mark[0]) == mark[1]

        for name, place in islice(reversed(self._places.items()), HOT_FILES):
            has_grown = (_path_of(place), place.inode) == (path, sight[0]) and sight[1] > place.tail[0]
            if has_grown and has(place.head) and has(place.opening) and has(place.tail):
                return name, place, True
        alike = [
            (name, place) for name, place in self._places.items() if has(place.head) and has(place.opening)
        ]
        for name, place in sorted(alike, key=lambda pair: -pair[1].tail[0]):
            if has(place.tail) and checksum_before(place.tail[0]) == place.checksum:
                return name, place, True
        return "", alike[-1][1] if alike else None, False

    def _advanced(
        self, name: str, place: Place | None, taken: Decoded, data: bytes, base: int
    ) -> tuple[str, Place]:
        """`data` is the file from the offset `base` on."""

        def mark(end: int) -> tuple[int, str]:
            return end, _digest(data[max(0, end - _WINDOW - base) : end - base])

        end = taken.done.end
        if place is None:
            head = mark(taken.first_end)
            # Files whose first records are the very same, as where no line has a time, must not hide each other's.
            twins = len({each.fingerprint for each in self._places.values() if each.head == head})
            fingerprint = _digest(data[: taken.first_end] + b"\n" * twins)
            place = Place(fingerprint, head, head, head, 0, 0, 0, False, None, "", 0, None, 0)
        opening = min(end, place.head[0] + _WINDOW // 4)
        return name or f"file {os.urandom(8).hex()}", replace(
            place,
            opening=mark(opening)
            if opening > place.opening[0] and (not base or opening - base >= _WINDOW)
            else place.opening,
            tail=mark(end),
            line=taken.done.number,
            is_within_line=taken.done.text == "…",
            memory=taken.memory,
            time=time.time(),
        )


def _batches_of(taken: Decoded, fingerprint: str) -> Iterator[Batch]:
    for placed, is_rejects in ((taken.records, False), (taken.rejects, True)):
        offsets = iter([offset for offset, _ in placed])
        for records in batches.in_batches(record for _, record in placed):
            yield Batch(
                records, Origin(bytes.fromhex(fingerprint), [next(offsets) for _ in records]), is_rejects
            )


def _matches(pattern: str) -> list[str]:
    return [pattern] if os.path.exists(pattern) else glob.glob(pattern)


def _with_rotated(pattern: str) -> Iterator[str]:
    """For `data.csv`, also `data.csv.1`, `data.csv-20240131.gz` and `data.1.csv`."""
    pattern = glob.escape(pattern) if os.path.exists(pattern) else pattern
    stem, suffix = os.path.splitext(pattern)
    named = set(glob.glob(pattern))
    yield from named
    for path in {*glob.glob(f"{pattern}[._-]*"), *glob.glob(f"{stem}.[0-9]*{suffix}*")} - named:
        former = _ROTATED.sub("", path, count=1)
        if Path(former).match(pattern) or Path(re.sub(r"\.\d+(?=\.\w+$)", "", former)).match(pattern):
            yield path


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        with suppress(OSError):  # or a power cut could take back lines that have been signed
            os.fsync(file.fileno())
        module = _PACKED.get(Path(path).suffix)
        yield import_module(module).open(file) if module else file


def _at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _digest_before(file: IO[bytes], end: int) -> str:
    return _digest(_at(file, max(0, end - _WINDOW), min(end, _WINDOW)))


def _checksum_before(file: IO[bytes], end: int) -> int:
    checksum = 0
    for offset in range(0, end, CHUNK_BYTES):
        checksum = zlib.crc32(_at(file, offset, min(CHUNK_BYTES, end - offset)), checksum)
    return checksum


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=batches.FINGERPRINT_BYTES).hexdigest()


def _load(state: bytes) -> Place:
    fields = orjson.loads(state)
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return Place(**fields)


def _path_of(place: Place) -> str:
    return os.fsdecode(bytes.fromhex(place.path))
