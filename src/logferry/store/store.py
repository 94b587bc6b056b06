"""One connection to a home's database, and its transactions."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import apsw

from logferry.errors import HomeError
from logferry.formats.foreign import AnyName
from logferry.formats.interface import LogFormat
from logferry.formats.native import NATIVE
from logferry.formats.registry import foreign_formats
from logferry.formats.scopes import Scope
from logferry.formats.varu64 import Malformed
from logferry.store import failures, remnants, schema
from logferry.store.access import Access
from logferry.store.batches import Batches
from logferry.store.branches import Branches
from logferry.store.damage import Marks
from logferry.store.database import DATABASE_NAME, Database, HomeDatabase, refuse_inherited
from logferry.store.early_messages import Waiting
from logferry.store.entries import Entries
from logferry.store.envelopes import Envelopes
from logferry.store.files import PayloadFiles
from logferry.store.foreign import ForeignLogs
from logferry.store.handovers import Handovers
from logferry.store.interests import Interests
from logferry.store.link_bytes import LinkBytes
from logferry.store.locks import BUSY_SECONDS
from logferry.store.logs import Logs, LogState
from logferry.store.own import Own
from logferry.store.peers import Peers
from logferry.store.problems import Problems
from logferry.store.progress import Exports
from logferry.store.readers import Readers
from logferry.store.retention import Retention
from logferry.store.ssb_peers import SsbPeers
from logferry.store.usage import Usage

if TYPE_CHECKING:
    from logferry.formats.bamboo import Entry
    from logferry.store.documents import Documents
    from logferry.store.feeds import Feeds


class Store:
    """Use it from one thread at a time. Any number of stores, in any processes, may share a home."""

    def __init__(self, home: Path, image: bytes | None = None, files_in: Path | None = None) -> None:
        """With an `image`, even an empty one, the database lives in memory. The simulator's do."""
        self._home, self._was_refused = home, False
        with self._explained():
            self._db = HomeDatabase.open(home) if image is None else Database()
            if image:
                self._db.deserialize("main", image)
        self.logs = Logs(self._db)
        self.files = PayloadFiles(self._db, (files_in or home) / "payloads")
        self.entries = Entries(self._db, self.files)
        self.batches = Batches(self._db)
        self.interests = Interests(self._db, NATIVE.name)
        self.peers = Peers(self._db)
        self.link_bytes = LinkBytes(self._db)
        self.branches = Branches(self._db)
        self.problems = Problems(self._db)
        self.retention = Retention(self._db, self.files)
        self.handovers = Handovers(self._db)
        self.own = Own(self._db)
        self.exports = Exports(self._db)
        self.usage = Usage(self._db)
        self.access = Access(self._db)
        self.readers = Readers(self._db, self.access)
        self.envelopes = Envelopes(self._db)
        self.damage = Marks(self._db)
        self.ssb_peers = SsbPeers(self._db)
        self.ssb_waiting = Waiting(self._db)
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    # `logs` and `interests` see native logs only. The other formats load on first use, which an append never makes.

    @cached_property
    def p2panda(self) -> "ForeignLogs[Entry]":
        from logferry.formats.p2panda.format import P2PANDA

        return ForeignLogs(self._db, self.entries, self.reserve_arrivals, P2PANDA)

    @cached_property
    def documents(self) -> "Documents":
        from logferry.store.documents import Documents

        return Documents(self._db, self.p2panda)

    @cached_property
    def ssb(self) -> "Feeds":
        from logferry.store.feeds import Feeds

        return Feeds(self._db, self.entries, self.reserve_arrivals)

    @property
    def foreign(self) -> dict[LogFormat[Any], ForeignLogs[Any]]:
        plain = {
            each: ForeignLogs(self._db, self.entries, self.reserve_arrivals, each)
            for each in foreign_formats()
        }
        return plain | {self.ssb.format: self.ssb}  # which keeps its follow graph in step

    def logs_within(self, scope: Scope) -> list[LogState]:
        """In all formats, the native logs first."""
        return [
            *self.logs.within(scope),
            *(log for logs in self.foreign.values() for log in logs.within(scope)),
        ]

    def log_named(self, name: AnyName) -> LogState | None:
        return (self.logs if name.format.is_sparse else self.foreign[name.format]).get(name.key)

    @property
    def home(self) -> Path:
        return self._home

    @property
    def is_read_only(self) -> bool:
        """It was opened on a full disk; only a new store can write."""
        return self._db.is_read_only or self._was_refused

    def image(self) -> bytes:
        return self._db.serialize("main")

    @property
    def connection(self) -> Database:
        """For this package's modules that are loaded only when they are needed."""
        return self._db

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads inside see one state of the home. Keep it short: the write-ahead log grows meanwhile."""
        with self._explained():
            self._db.execute("BEGIN")
            try:
                yield
            finally:
                self._db.rollback()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written inside is on disk when this returns, or none of it is."""
        with self._explained(), self._db.turn():
            try:
                with self._db.writing():
                    try:
                        yield
                        self.files.before_commit()
                        self._db.execute("COMMIT")
                    except BaseException:
                        self.files.before_rollback()
                        raise
            except apsw.Error as error:
                if failures.is_full(error, self._home):
                    self._shrink_log()
                raise
        self.files.after_commit()

    def last_arrival(self) -> int:
        return int(self._db.execute("SELECT value FROM counters WHERE name = 'arrival'").fetchone()[0])

    def reserve_arrivals(self, count: int = 1) -> int:
        """Return the first of `count` new arrival numbers."""
        first = self.last_arrival() + 1
        self._db.execute("UPDATE counters SET value = value + ? WHERE name = 'arrival'", (count,))
        return first

    def free_pages(self) -> None:
        """Outside a transaction. It moves only as many pages as are free."""
        with self._explained(), self._db.turn():
            self._db.execute("PRAGMA incremental_vacuum").fetchall()
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def scrub(self) -> None:
        """Leave no copy of an erased payload in any file."""
        with self.transaction():
            self.files.sweep()
        (self._home / f"{DATABASE_NAME}.damaged").unlink(missing_ok=True)  # which a salvage may have kept
        with self._explained(), self._db.turn():
            remnants.remove(self._db)
            # SQLite waits for readers here, but fails at once while another program's checkpoint runs.
            deadline = time.monotonic() + BUSY_SECONDS
            while self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise HomeError(
                        f"another program keeps {self._home} open for reading; try again after it"
                    )
                time.sleep(0.05)

    def _shrink_log(self) -> None:
        from logferry.store import wal

        with suppress(apsw.Error, OSError), self._db.writing():
            wal.cut_after_last_commit(self._home / f"{DATABASE_NAME}-wal")

    def _prepare(self) -> None:
        with self._explained():
            version, application = map(self._db.pragma, ("user_version", "application_id"))
        if version and application != schema.APPLICATION_ID:
            raise HomeError(f"{self._home / DATABASE_NAME} is not a logferry database")
        if version > schema.VERSION:
            raise HomeError(f"{self._home} has format {version}, from a newer logferry; upgrade to open it")
        if version < schema.VERSION:
            with self.transaction():
                schema.upgrade(self._db)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        refuse_inherited(self._home)
        try:
            yield
        except apsw.Error as error:
            if not failures.is_the_homes(error):
                raise
            self._was_refused |= failures.is_read_only(error)
            raise failures.explain(error, self._home) from error
        except Malformed as error:
            raise HomeError(f"the home {self._home} is damaged: {error}; {failures.RUN_CHECK}") from error
