"""Finding where a rotated file went."""

import os
import re
import stat
import zlib
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import IO

from logferry.records.position import Position
from logferry.records.report import Report
from logferry.records.source import Source, spool

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def _series(path: Path) -> str:
    return re.sub(r"\d+", "0", path.stem if path.suffix in _COMPRESSORS else path.name)


class Siblings:
    """The other files in a log's folder, newest first."""

    def __init__(self, path: Path, position: Position, notes: list[str], stack: ExitStack) -> None:
        self._position = position
        self._notes = notes
        self._stack = stack
        self._related = re.compile(rf"(?<![a-zA-Z0-9]){re.escape(path.stem)}(?![a-zA-Z])(?!\d\d?\.)")
        found = {}
        real = path.resolve()
        for folder in {path.parent.resolve(), real.parent}:
            with suppress(OSError):
                for other in folder.iterdir():
                    with suppress(OSError):
                        if other != real and stat.S_ISREG((status := other.lstat()).st_mode):
                            found[other] = status
        self._files = dict(sorted(found.items(), key=lambda item: -item[1].st_mtime_ns))

    def renamed(self) -> Source | None:
        """The very file that was read last time, under another name."""
        same = (path for path, status in self._files.items() if status.st_ino == self._position.inode)
        plausible = (path for path in same if self._position.offset or self._related.search(path.name))
        return next(filter(None, map(self._open, plausible)), None)

    def copied(self) -> Source | None:
        """The newest copy of it. A few short rows prove little, so then name and age must agree too."""
        position = self._position
        if not position.offset:
            return None
        plausible = (path for path in self._files if position.is_distinctive or self._is_recent(path, 0))
        return next(filter(None, map(self._open, plausible)), None)

    def between(self, old: Source) -> list[Source]:
        """The files that were rotated after that one, oldest first. Their names differ from its in numbers only."""
        later = [
            path
            for path, status in reversed(self._files.items())
            if status.st_mtime_ns > old.stat.st_mtime_ns and _series(path) == _series(old.path)
        ]
        opened = (self._open(path, is_known=False) for path in later if self._related.search(path.name))
        return [source for source in opened if source and source.size and not self._position.is_in(source)]

    def unread(self, read: list[Source]) -> list[str]:
        """Files that came and went between two runs, as far as names and times tell."""
        recent = (path for path, status in self._files.items() if status.st_size and self._is_recent(path, 1))
        return [path.name for path in recent if all(path != source.path for source in read)]

    def _is_recent(self, path: Path, margin_ns: int) -> bool:
        is_newer = self._files[path].st_mtime_ns >= self._position.modified_ns + margin_ns
        return is_newer and bool(self._related.search(path.name))

    def _open(self, path: Path, is_known: bool = True) -> Source | None:
        report = Report(path, self._notes.append)
        with ExitStack() as stack, suppress(OSError, EOFError, ImportError):
            file = stack.enter_context(path.open("rb"))
            status = os.fstat(file.fileno())
            if path.suffix in _COMPRESSORS:
                if not (copy := self._unpack(file, _COMPRESSORS[path.suffix], stack, is_known)):
                    return None
                source = Source(path, copy, report)
                source.stat = status
            else:
                source = Source(path, file, report)
            if not is_known or self._position.is_in(source):
                self._stack.enter_context(stack.pop_all())
                return source
        return None

    def _unpack(self, file: IO[bytes], module: str, stack: ExitStack, is_known: bool) -> IO[bytes] | None:
        compressor = import_module(module)  # only now, as some Pythons are built without it
        with suppress(getattr(compressor, "LZMAError", zlib.error)), compressor.open(file) as unpacked:
            if not is_known or self._position.opens_with(unpacked.read(self._position.head_end)):
                unpacked.seek(0)
                return spool(unpacked, stack)
        return None
