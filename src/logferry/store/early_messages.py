"""SSB messages that an import met before their predecessors. They are no part of any feed yet."""

from collections.abc import Iterable
from typing import NamedTuple

from logferry.store.database import Database

_JOB = "archive"  # a home runs one import at a time


class Early(NamedTuple):
    author: bytes
    seq: int
    encoded: bytes
    is_optional: bool  # its file does not promise what comes before it


class Waiting:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, messages: Iterable[Early]) -> None:
        query = "INSERT INTO ssb_waiting VALUES (?, ?, ?, ?, ?)"
        self._db.executemany(query, ((_JOB, *message) for message in messages))

    def take(self, limit: int) -> list[Early]:
        """Remove the first few, in the order of their feeds."""
        query = "SELECT rowid, * FROM ssb_waiting WHERE job = ? ORDER BY author, seq, rowid LIMIT ?"
        rows = self._db.execute(query, (_JOB, limit)).fetchall()
        self._db.executemany("DELETE FROM ssb_waiting WHERE rowid = ?", (row[:1] for row in rows))
        return [Early(*row[2:]) for row in rows]

    def account(self) -> bytes | None:
        """What an unfinished import has saved of its counts."""
        row = self._db.execute("SELECT account FROM ssb_imports WHERE job = ?", (_JOB,)).fetchone()
        return row[0] if row else None

    def set_account(self, account: bytes | None) -> None:
        self._db.execute("DELETE FROM ssb_imports WHERE job = ?", (_JOB,))
        self._db.executemany("INSERT INTO ssb_imports VALUES (?, ?)", [(_JOB, account)] if account else [])

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM ssb_waiting WHERE job = ?", (_JOB,)).fetchone()[0])

    def clear(self) -> None:
        self._db.execute("DELETE FROM ssb_waiting WHERE job = ?", (_JOB,))
