"""Which files some patterns mean: those that they name, and what rotation has made of those."""

import glob
import os
import re
import stat
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from lzma import LZMAError
from pathlib import Path

from logferry.records.options import EXTENSIONS, Format
from logferry.sources.places import OPENING, Place, opened, place_of, since_name

HOT_FILES, COLD_FILES = 8, 2  # that a pass looks at: the newest, and the others in turn
UNREADABLE = (OSError, EOFError, zlib.error, LZMAError)

_ROTATED = re.compile(r"([._-]\d[\d_T-]*)?(\.(gz|bz2|xz))?$")
_NUMBERED = re.compile(r"\.\d+(?=\.\w+$)")


class Patterns:
    def __init__(self, patterns: list[str], takes_any_name: bool, since: Mapping[str, bytes]) -> None:
        self._patterns = [os.path.abspath(os.path.expanduser(pattern)) for pattern in patterns]
        self._literal = set(self._patterns)  # a shell may have made thousands
        self._globs = [pattern for pattern in self._patterns if glob.has_magic(pattern)]
        self._takes_any_name, self._since = takes_any_name, since
        self._folders: list[tuple[str, int]] | None = None
        self._turn = 0
        self.paths: list[str] = []  # the oldest first
        self.former: dict[str, str] = {}  # the names of files that were moved out of the patterns
        self.empty: list[str] = []  # the patterns that mean no file
        self.passed_over: list[str] = []  # in a folder, as folders or for their names

    def refresh(self, places: Collection[Place]) -> bool:
        """List the files again, if any may have come or gone."""
        folders = [(name, os.stat(name).st_mtime_ns) for name in self._folder_names()]
        if folders == self._folders:
            return False
        is_settled = all(abs(time.time_ns() - changed) > 2e9 for _, changed in folders)  # clocks are coarse
        self._folders = folders if is_settled else None
        self._list(places)
        return True

    def outdate(self) -> None:
        self._folders = None

    def in_turn(self) -> list[str]:
        """So a pass costs the same however many old files there are."""
        cold = len(self.paths) - HOT_FILES
        self._turn += COLD_FILES
        turns = [self.paths[(self._turn + step) % cold] for step in range(min(cold, COLD_FILES))]
        return turns + self.paths[-HOT_FILES:]

    def cover(self, path: str) -> bool:
        """A topic's other files may belong to another command."""
        return any(map(self._names, (path, *live_names(path), os.path.dirname(path))))

    def _names(self, path: str) -> bool:
        is_hidden = os.path.basename(path).startswith(".")
        return path in self._literal or (not is_hidden and any(_fits(path, each) for each in self._globs))

    def _folder_names(self) -> list[str]:
        names = {each if os.path.isdir(each) else os.path.dirname(each) for each in self._patterns}
        return [found for name in sorted(names) for found in matches(name) if os.path.isdir(found)]

    def _list(self, places: Collection[Place]) -> None:
        found: dict[str, os.stat_result] = {}
        self.passed_over = []
        named = {pattern: self._named(pattern) for pattern in self._patterns}
        olds = (path for folder in self._folder_names() for path in rotated_in(folder))
        olds = (path for path in olds if any(map(self._names, live_names(path))) and self._is_recent(path))
        for path in chain(olds, *named.values()):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    found[path] = status
        self.former = {}
        for path, former, status in list(self._moved(places, found)):
            self.former[path], found[path] = former, status
        live = {path for path in found if path not in self.former and live_names(path)[1] == path}
        self.paths = sorted(found, key=lambda path: (found[path].st_mtime_ns, path in live, path))
        gone = {name for path in found for name in live_names(self.former.get(path, path))}
        self.empty = [
            pattern
            for pattern, paths in named.items()
            if not (paths or any(_fits(each, pattern) for each in gone))
        ]

    def _named(self, pattern: str) -> list[str]:
        if not os.path.isdir(pattern):
            return matches(pattern)
        inside = glob.glob(f"{glob.escape(pattern)}/*")
        taken = [path for path in inside if self._takes_any_name or format_by_name(path)]
        self.passed_over += sorted(set(inside) - {path for path in taken if not os.path.isdir(path)})
        return taken

    def _is_recent(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            times = (self._since.get(since_name(place_of(Path(each)))) for each in live_names(path))
            return all(os.stat(path).st_mtime_ns > int(since) for since in times if since)
        return False

    def _moved(
        self, places: Collection[Place], listed: dict[str, os.stat_result]
    ) -> Iterator[tuple[str, str, os.stat_result]]:
        """Known files that were renamed or copied to names which no pattern matches, each with its former name."""
        inodes = {status.st_ino for status in listed.values()}
        missed = {
            each.inode: each for each in places if each.inode not in inodes and self.cover(each.last_path)
        }
        newest = (each for each in reversed(list(places)) if self.cover(each.last_path))
        replaced = [each for each, _ in zip(newest, range(HOT_FILES), strict=False)]
        replaced = [each for each in replaced if not _holds(each.last_path, each)]
        folders = {os.path.dirname(each.last_path) for each in (*missed.values(), *replaced)}
        for entry in (entry for folder in folders for entry in _entries(folder) if entry.path not in listed):
            with suppress(OSError):
                renamed = [missed[entry.inode()]] if entry.inode() in missed else []
                copied = (each for each in replaced if _may_be_copy(entry, each))
                # The inode of a deleted file is soon another's, so the content decides.
                if place := next((each for each in (*renamed, *copied) if _holds(entry.path, each)), None):
                    yield entry.path, place.last_path, entry.stat()


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (entry for entry in entries if entry.is_file())


def _may_be_copy(entry: os.DirEntry[str], place: Place) -> bool:
    """A few short rows prove little, so then the name must agree too."""
    is_related = place.tail[0] - place.start >= OPENING or Path(place.last_path).stem in entry.name
    return is_related and entry.stat().st_mtime > place.time - 2


def _holds(path: str, place: Place) -> bool:
    with suppress(*UNREADABLE), opened(path) as file:
        return place.is_in(file)
    return False


def matches(pattern: str) -> list[str]:
    return [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)


def _fits(path: str, pattern: str) -> bool:
    """`**` stands for any number of folders."""
    depth = path.count("/") - pattern.count("/") + 1
    return Path(path).match(pattern.replace("/**/", "/" + "*/" * depth, 1))


def rotated_in(folder: str) -> Iterator[str]:
    """Such as `data.csv.1`, `data.csv-20240131.gz` and `data.1.csv`."""
    return (entry.path for entry in _entries(folder) if live_names(entry.path)[1] != entry.path)


def live_names(path: str) -> tuple[str, str]:
    """What it may have been called before a rotation."""
    former = _ROTATED.sub("", path, count=1)
    return former, _NUMBERED.sub("", former)


def format_by_name(path: str) -> Format | None:
    return EXTENSIONS.get(Path(live_names(path)[0]).suffix.lower())
