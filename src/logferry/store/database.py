"""A connection to SQLite. We bring our own, through apsw, since many systems have one that can damage a database."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet, finalize

import apsw

from logferry.errors import UsageError
from logferry.store import failures
from logferry.store.locks import Cover, Turn, pause

DATABASE_NAME = "logferry.db"
SALVAGE_FOLDER = "logferry.db.salvage"  # while it exists, the database is known to be damaged


class Rows(Protocol):
    def __iter__(self) -> Iterator[Any]: ...
    def __next__(self) -> Any: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def close(self) -> None: ...


class Database(apsw.Connection):
    """By itself, a database in memory."""

    is_read_only = False

    if TYPE_CHECKING:  # apsw types each value as any that SQLite has

        def execute(self, query: str, values: Any = None) -> Rows: ...  # type: ignore[override]

    def __init__(self, place: str = ":memory:", flags: int = apsw.SQLITE_OPEN_READWRITE) -> None:
        super().__init__(place, flags, statementcachesize=256)

    def insert(self, query: str, values: Any) -> int:
        """Returns the new row's id."""
        self.execute(query, values)
        return self.last_insert_rowid()

    def change(self, query: str, values: Any) -> int:
        """Returns how many rows it changed."""
        self.execute(query, values)
        return self.changes()

    def rollback(self) -> None:
        if self.in_transaction:  # after some failures, SQLite has done it already
            self.execute("ROLLBACK")

    def turn(self) -> AbstractContextManager[None]:
        """A context in which no other connection of logferry's writes."""
        return nullcontext()

    def unchanged(self) -> AbstractContextManager[None]:
        """A context for a long snapshot, in which no page that it may yet read is overwritten."""
        return nullcontext()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction, which is rolled back unless the caller commits it."""
        try:
            self.execute("BEGIN IMMEDIATE")
            yield
        finally:
            self.rollback()


class HomeDatabase(Database):
    def __init__(self, home: Path, is_read_only: bool = False) -> None:
        """It reads nothing yet, so the file may be damaged."""
        path = (home / DATABASE_NAME).absolute()
        self.home, self.is_read_only = home, is_read_only
        self._turn = Turn(home)
        self.cover = Cover.of(path)
        self._abandon = finalize(self, _release, self._turn, self.cover, os.getpid())
        self._abandon.atexit = False  # threads may still write then
        self.cover.keep_log()
        if is_read_only:
            super().__init__(
                f"{path.as_uri()}?readonly_shm=1", apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            )
        else:
            super().__init__(str(path))
        self.set_busy_handler(pause)
        _open.add(self)

    @staticmethod
    def open(home: Path) -> "HomeDatabase":
        """With no room for the index of its write-ahead log, SQLite can still read, by an index in memory."""
        db = HomeDatabase(home)
        try:
            db.prepare()
        except BaseException as error:
            db.close()
            if not failures.is_full(error, home):
                raise
            db = HomeDatabase(home, is_read_only=True)
        return db

    def prepare(self) -> None:
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA fullfsync = ON")  # macOS does not reach the disk without it
        self.pragma("secure_delete", "FAST")  # which costs no further writes
        self.pragma("journal_size_limit", 16 << 20)
        if self.pragma("journal_mode") != "wal":
            self.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self.pragma("journal_mode", "WAL")
        self.pragma("user_version")
        self.cover.keep_index()

    def turn(self) -> AbstractContextManager[None]:
        return self._turn.taken()

    def unchanged(self) -> AbstractContextManager[None]:
        return self.cover.unchanged()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.turn():
            self.cover.wait_for_writers()
            with super().writing(), self.cover.sole_writer():
                yield

    def close(self, force: bool = True) -> None:
        """Not an inherited one: that would roll back the parent's transaction in their shared memory."""
        if self not in _inherited and self._abandon.detach():
            _open.discard(self)
            self._turn.close()
            self.cover.release(lambda: apsw.Connection.close(self, force))


def _release(turn: Turn, cover: Cover, owner: int) -> None:
    if os.getpid() == owner:
        turn.close()
        cover.release()


_open: WeakSet[HomeDatabase] = WeakSet()
_inherited: set[HomeDatabase] = set()

os.register_at_fork(after_in_child=lambda: _inherited.update(_open))


def refuse_inherited(home: Path) -> None:
    """SQLite in a forked process believes that it holds its parent's locks, even for a new connection."""
    for db in _inherited:
        with suppress(OSError):
            if db.home == home or db.home.samefile(home):
                raise UsageError(
                    f"this process was forked while {home} was open, so it cannot use that home safely; "
                    "close the node first, or use multiprocessing's 'spawn' method"
                )
