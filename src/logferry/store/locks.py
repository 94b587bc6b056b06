"""Locks that stay, whatever files the process opens.

SQLite's are POSIX locks, and a process loses all of those on a file when it closes any descriptor of that file,
as `shutil.copytree` does. Another process could then write at the same time, or remove the write-ahead log.
So logferry's writers also take turns by `flock`, and on Linux we cover SQLite's own lock bytes with locks of
an open file description, which every SQLite sees and no other `close` drops. https://sqlite.org/walformat.html
"""

import fcntl
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from logferry.store.failures import StorageFailure, cause_of

BUSY_SECONDS = 600  # a file is appended in one transaction, so another writer may have a long wait

_LONGEST_PAUSE = 0.02
_SHARED = (0x4000_0002, 510)  # in the database: nobody may remove the write-ahead log
_IN_USE = (128, 1)  # in the log's index: nobody may start that anew,
_WRITER = (120, 1)  # write,
_BACKFILL = (123, 1)  # or copy the log into the database
_CAN_COVER = hasattr(fcntl, "F_OFD_SETLK")

_guard = threading.RLock()
_covers: dict[tuple[int, int], "Cover"] = {}
_descriptors: set[int] = set()


def pause(tries: int) -> bool:
    """False once it is time to give up. It sleeps in Python, where signals are heard."""
    time.sleep(min(0.0005 * 2 ** min(tries, 8), _LONGEST_PAUSE))
    return tries * _LONGEST_PAUSE < BUSY_SECONDS


class Cover:
    """All of a process's connections to one database share it, since closing its descriptors drops their locks."""

    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self._path, self._identity, self._users = path, identity, 0
        self.descriptor = _open(path, os.O_RDONLY)
        self._index: int | None = None

    @staticmethod
    def of(path: Path) -> "Cover":
        """Before connecting. It makes the file if there is none, for its owner alone."""
        with _guard:
            if not path.exists():
                _close(_open(path, os.O_CREAT))
            status = path.stat()
            identity = status.st_dev, status.st_ino
            cover = _covers[identity] = _covers.get(identity) or Cover(path.resolve(), identity)
            cover._users += 1
        return cover

    def keep_log(self) -> None:
        """Not before the database has a write-ahead log, as SQLite must lock everyone out to give it one."""
        if _CAN_COVER and os.pread(self.descriptor, 2, 18) == b"\2\2":
            _wait(self._path, lambda: fcntl.flock(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB))
            _wait(self._path, lambda: _set(self.descriptor, fcntl.F_RDLCK, _SHARED))

    def keep_index(self) -> None:
        """After the first read, in which SQLite may have had to build the index."""
        with _guard:
            if _CAN_COVER and self._index is None:
                self.keep_log()
                self._index = index = _open(Path(f"{self._path}-shm"), os.O_RDONLY)
                _wait(self._path, lambda: _set(index, fcntl.F_RDLCK, _IN_USE))

    def wait_for_writers(self) -> None:
        """Ours cannot see the locks of another SQLite in this process, such as Python's."""
        with self._covering(_WRITER):
            pass

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        """Once SQLite has its lock. That becomes a shared one, beside which ours fits, and no writer's does."""
        if (index := self._index) is not None:
            try:
                fcntl.lockf(index, fcntl.LOCK_SH | fcntl.LOCK_NB, *reversed(_WRITER))
            except (BlockingIOError, PermissionError):
                raise _locked_out(self._path) from None
        with self._covering(_WRITER):
            yield

    def unchanged(self) -> AbstractContextManager[None]:
        return self._covering(_BACKFILL)

    def release(self, close_connection: Callable[[], None] = lambda: None) -> None:
        """The last connection of all removes the write-ahead log. Meanwhile nobody opens the database."""
        with _guard:
            self._users -= 1
            if _CAN_COVER and not self._users:
                with suppress(BlockingIOError):
                    fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _set(self.descriptor, fcntl.F_UNLCK, _SHARED)
                    if self._index is not None:
                        _set(self._index, fcntl.F_UNLCK, _IN_USE)
            close_connection()
            if not self._users:
                del _covers[self._identity]
                _close(self._index)
                _close(self.descriptor)

    @contextmanager
    def _covering(self, span: tuple[int, int]) -> Iterator[None]:
        if (index := self._index) is None:
            yield
            return
        try:
            _wait(self._path, lambda: _set(index, fcntl.F_RDLCK, span))
            yield
        finally:
            _set(index, fcntl.F_UNLCK, span)


class Turn:
    """One connection's turn to write, among all of logferry's in any process. It may be taken again inside."""

    def __init__(self, home: Path) -> None:
        self._path = home / "logferry.db.lock"
        self._descriptor: int | None = None
        self._is_taken = False

    @contextmanager
    def taken(self) -> Iterator[None]:
        if self._is_taken:
            yield
            return
        if self._descriptor is None:
            self._descriptor = _open(self._path, os.O_RDONLY | os.O_CREAT)
        descriptor = self._descriptor
        try:
            _wait(self._path, lambda: fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB))
            self._is_taken = True
            yield
        finally:
            self._is_taken = False
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        _close(self._descriptor)
        self._descriptor = None


def _wait(path: Path, attempt: Callable[[], None]) -> None:
    for tries in count():
        try:
            attempt()
            return
        except (BlockingIOError, PermissionError):
            if not pause(tries):
                raise _locked_out(path) from None


def _locked_out(path: Path) -> StorageFailure:
    return StorageFailure(f"cannot use the home {path.parent}: another program keeps it locked")


def _set(descriptor: int, kind: int, span: tuple[int, int]) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, *span, 0))


def _open(path: Path, flags: int) -> int:
    try:
        _descriptors.add(descriptor := os.open(path, flags, 0o600))
    except OSError as error:
        raise StorageFailure(f"cannot use the home {path.parent}: {cause_of(error)}") from error
    return descriptor


def _close(descriptor: int | None) -> None:
    if descriptor is not None:
        _descriptors.remove(descriptor)
        os.close(descriptor)


def _forget_in_child() -> None:
    """Or else a child would keep the locks of a parent that has died."""
    global _guard
    _guard = threading.RLock()
    _covers.clear()
    while _descriptors:
        os.close(_descriptors.pop())


os.register_at_fork(after_in_child=_forget_in_child)
