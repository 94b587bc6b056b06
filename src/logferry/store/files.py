"""Large payloads, as files that grow until they are whole.

Each source fills a part of its own, so a bad peer cannot spoil what a good one sends. The database says
how much of a file counts; bytes beyond that are left from a crash, and are overwritten.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from logferry.errors import HomeError
from logferry.formats import bamboo
from logferry.store.database import Database
from logferry.store.failures import RUN_CHECK, StorageFailure, cause_of

PIECE_BYTES = 256 << 10


class Part(NamedTuple):
    id: int  # never used again, so a reader can tell that its part was thrown away
    source: bytes
    length: int
    path: Path


def pieces_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield piece


def read_piece(path: Path, offset: int, length: int) -> bytes | None:
    """None if the file has just been removed."""
    with _explained(), suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        piece = file.read(length)
        if len(piece) < length:
            raise HomeError(f"the payload file {path} is shorter than recorded; {RUN_CHECK}")
        return piece
    return None


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL or not path.is_dir():  # some shared mounts cannot sync a folder
            raise
    finally:
        os.close(descriptor)


class PayloadFiles:
    def __init__(self, db: Database, folder: Path) -> None:
        self._db = db
        self._folder = folder
        self._hashes: dict[int, tuple[int, blake2b]] = {}  # of each growing part, up to a length
        self._unsynced: set[Path] = set()
        self._created: list[Path] = []
        self._removed: list[Path] = []

    def parts(self, log: int, seq: int) -> list[Part]:
        """The longest first."""
        rows = self._db.execute(
            "SELECT id, source, length FROM files WHERE log = ? AND seq = ? ORDER BY length DESC, id",
            (log, seq),
        )
        return [
            Part(part_id, source, length, self._folder / str(part_id)) for part_id, source, length in rows
        ]

    def whole(self, log: int, seq: int) -> Path:
        return self.parts(log, seq)[0].path

    def begin(self, log: int, seq: int, source: bytes, copy_of: Part | None = None) -> Part:
        length = copy_of.length if copy_of else 0
        part_id = self._db.insert("INSERT INTO files VALUES (NULL, ?, ?, ?, ?)", (log, seq, source, length))
        path = self._folder / str(part_id)
        self._created.append(path)
        self._unsynced |= {path, self._folder, self._folder.parent}
        with _explained():
            self._folder.mkdir(0o700, exist_ok=True)
            if copy_of:
                shutil.copyfile(copy_of.path, path)
            else:
                path.write_bytes(b"")
        return Part(part_id, source, length, path)

    def extend(self, part: Part, data: bytes) -> Part:
        running = self._running_hash(part)
        with _explained(), part.path.open("r+b") as file:
            file.truncate(part.length)
            file.seek(part.length)
            file.write(data)
        running.update(data)
        part = part._replace(length=part.length + len(data))
        self._hashes[part.id] = (part.length, running)
        self._unsynced.add(part.path)
        self._db.execute("UPDATE files SET length = ? WHERE id = ?", (part.length, part.id))
        return part

    def finish(self, part: Part) -> bytes:
        """The hash of a part that has reached its full length."""
        digest = self._running_hash(part).digest()
        self._hashes.pop(part.id, None)
        return digest

    def discard(self, part: Part) -> None:
        self._db.execute("DELETE FROM files WHERE id = ?", (part.id,))
        self._hashes.pop(part.id, None)
        self._removed.append(part.path)

    def remove(self, log: int, first: int, last: int) -> None:
        query = "SELECT DISTINCT seq FROM files WHERE log = ? AND seq BETWEEN ? AND ?"
        for (seq,) in self._db.execute(query, (log, first, last)).fetchall():
            for part in self.parts(log, seq):
                self.discard(part)

    def sweep(self) -> None:
        """Remove the files that a crash left without a row."""
        known = {str(part_id) for (part_id,) in self._db.execute("SELECT id FROM files")}
        with _explained():
            for path in self._folder.glob("*"):
                if path.name not in known:
                    path.unlink(missing_ok=True)

    def before_commit(self) -> None:
        with _explained():
            while self._unsynced:
                sync_to_disk(self._unsynced.pop())
        self._created.clear()

    def after_commit(self) -> None:
        with _explained():
            while self._removed:
                self._removed.pop().unlink(missing_ok=True)

    def before_rollback(self) -> None:
        # Once SQLite has rolled back by itself, another writer may already own these names.
        for path in self._created if self._db.in_transaction else ():
            with suppress(OSError):
                path.unlink()
        for pending in (self._hashes, self._unsynced, self._created, self._removed):
            pending.clear()

    def _running_hash(self, part: Part) -> blake2b:
        hashed, running = self._hashes.get(part.id) or (0, bamboo.hasher())
        while hashed < part.length:  # after a restart, or where another process wrote
            piece = read_piece(part.path, hashed, min(PIECE_BYTES, part.length - hashed))
            if piece is None:
                raise HomeError(f"the payload file {part.path} is missing")
            running.update(piece)
            hashed += len(piece)
        return running


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        named = f" {error.filename}" if error.filename else ""
        raise StorageFailure(f"cannot use a payload file{named}: {cause_of(error)}") from error
