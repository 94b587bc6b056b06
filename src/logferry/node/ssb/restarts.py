"""Whether saved clocks can be believed. After a crash, a copy or a restore, peers may know more than the home.

A clean stop leaves a file, and notes in the database when the file system made it. No copy keeps that time.
Each process locks that file while it runs, so that only the last to stop does this.
"""

import fcntl
from contextlib import suppress
from pathlib import Path

from logferry.errors import HomeError
from logferry.node.home.folder import Home

_NAME = "ssb-stopped"


class Run:
    def __init__(self, home: Home) -> None:
        self._home, self._path = home, home.path / _NAME
        with home.writing() as store:
            if store.own.ssb_stop.get() != _stamp(self._path):
                store.ssb_peers.forget_clocks()
            store.own.ssb_stop.set(None)
            try:
                self._lock = self._path.open("ab")
            except OSError as error:
                raise HomeError(f"cannot use the home {home.path}: {error.strerror}") from error
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def stop_cleanly(self) -> None:
        # Without the note, the next start only sends more.
        with self._lock, suppress(OSError, HomeError), self._home.writing() as store:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._path.touch()
            store.own.ssb_stop.set(_stamp(self._path))


def _stamp(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        status = path.stat()
        return b"%d %d" % (status.st_ino, status.st_ctime_ns)
    return b""
