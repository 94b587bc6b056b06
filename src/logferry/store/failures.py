"""Why a disk or a database failed, in plain words."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from logferry.errors import HomeError

DISK_FULL = "the disk is full"
RUN_CHECK = "run `logferry check`"

_NO_ROOM_BYTES = 64 << 10
_GAINED_BYTES = 1 << 20
_AMPLE_BYTES = 32 << 20
_MAY_BE_FULL = (apsw.SQLITE_IOERR, apsw.SQLITE_CANTOPEN)


class StorageFailure(HomeError):
    """The disk or the database failed, whatever was being stored."""


class Corruption(StorageFailure):
    """SQLite has met a damaged page."""


def cause_of(error: OSError) -> str:
    if error.errno == errno.ENOSPC:
        return DISK_FULL
    if error.errno == errno.EDQUOT:
        return f"{DISK_FULL}, as far as this user's quota goes"
    return os.strerror(error.errno) if error.errno else str(error)


def is_full(error: BaseException, folder: Path) -> bool:
    """SQLite reports some failures for want of room as mere I/O errors."""
    code = _code(error)
    return code == apsw.SQLITE_FULL or (code in _MAY_BE_FULL and _free_bytes(folder) < _NO_ROOM_BYTES)


def is_read_only(error: BaseException) -> bool:
    return _code(error) == apsw.SQLITE_READONLY


def is_corrupt(error: BaseException | None) -> bool:
    return _code(error) in (apsw.SQLITE_CORRUPT, apsw.SQLITE_NOTADB)


def is_the_homes(error: BaseException) -> bool:
    """Whether it comes from the disk or the database, and is no fault in our own code."""
    return isinstance(error, apsw.Error) and _code(error) not in (
        0,
        apsw.SQLITE_CONSTRAINT,
        apsw.SQLITE_MISUSE,
    )


def explain(error: BaseException, home: Path) -> HomeError:
    cause = cause_of(error) if isinstance(error, OSError) else str(error)
    if is_full(error, home) or (is_read_only(error) and _free_bytes(home) < _NO_ROOM_BYTES):
        cause = DISK_FULL
    return (Corruption if is_corrupt(error) else StorageFailure)(f"cannot use the home {home}: {cause}")


@contextmanager
def explained(home: Path) -> Iterator[None]:
    try:
        yield
    except (apsw.Error, OSError) as error:
        if isinstance(error, apsw.Error) and not is_the_homes(error):
            raise
        raise explain(error, home) from error


class Trouble:
    """A failure to write, for as long as it stands."""

    def __init__(self, failure: StorageFailure, folder: Path) -> None:
        self.cause = str(failure)
        self._folder = folder
        self._enough_bytes = min(_free_bytes(folder) + _GAINED_BYTES, _AMPLE_BYTES)

    def has_passed(self, has_stored: bool = False) -> bool:
        """A small write may still fit on a full disk, so there only more room counts."""
        if self.cause.endswith(DISK_FULL):
            return _free_bytes(self._folder) >= self._enough_bytes
        return has_stored


def _code(error: BaseException | None) -> int:
    return int(getattr(error, "result", 0))


def _free_bytes(folder: Path) -> int:
    with suppress(OSError):
        room = os.statvfs(folder)
        return 0 if room.f_files and not room.f_favail else room.f_bavail * room.f_frsize
    return _NO_ROOM_BYTES
