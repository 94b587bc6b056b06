"""Connections that a forked process has inherited.

SQLite there believes that it holds the parent's locks, even for a new connection to that database. It holds
none, so another process may remove the write-ahead log under it, and with that its commits.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from logferry.errors import UsageError


class Connection(sqlite3.Connection):
    home: Path

    def opened_in(self, home: Path) -> "Connection":
        self.home = home
        _open.add(self)
        return self

    def close(self) -> None:
        """Not an inherited one: that would roll back the parent's transaction in their shared memory."""
        if self not in _inherited:
            _open.discard(self)
            super().close()


_open: WeakSet[Connection] = WeakSet()
_inherited: set[Connection] = set()

os.register_at_fork(after_in_child=lambda: _inherited.update(_open))


def refuse(home: Path) -> None:
    for connection in _inherited:
        with suppress(OSError):
            if connection.home == home or connection.home.samefile(home):
                raise UsageError(
                    f"this process was forked while {home} was open, so it cannot use that home safely; "
                    "close the node first, or use multiprocessing's 'spawn' method"
                )
