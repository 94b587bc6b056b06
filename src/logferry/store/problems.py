"""Stalls, broken links and refusals, kept for `status`."""

from typing import NamedTuple

from logferry.store.database import Database

MAX_KEPT = 100
MAX_CAUSE_CHARS = 500


class Problem(NamedTuple):
    peer: bytes
    cause: str
    time_us: int


class Problems:
    def __init__(self, db: Database) -> None:
        self._db = db

    def record(self, peer: bytes, cause: str, time_us: int) -> None:
        """A key that has never synced gets no row of its own, so strangers cannot make the home grow."""
        cause = "".join(char if char.isprintable() else "?" for char in cause[:MAX_CAUSE_CHARS])
        values = (cause, time_us, peer)
        self._db.execute(
            """UPDATE peers SET stalls = stalls + 1, problem = ?1, problem_us = ?2, seen_us = min(seen_us, ?2)
            WHERE key = ?3""",
            values,
        )
        newest = self._db.insert("INSERT INTO problems VALUES (NULL, ?, ?, ?)", values)
        self._db.execute("DELETE FROM problems WHERE id <= ? - ?", (newest, MAX_KEPT))

    def renew(self, peer: bytes, time_us: int) -> None:
        """Its latest problem still stands."""
        self._db.execute("UPDATE peers SET problem_us = ? WHERE key = ? AND stalls", (time_us, peer))

    def newest(self) -> list[Problem]:
        """The newest first."""
        rows = self._db.execute("SELECT peer, cause, time_us FROM problems ORDER BY id DESC")
        return list(map(Problem._make, rows))

    def by_peer(self) -> dict[bytes, tuple[int, Problem]]:
        """How many each peer has had, and its latest."""
        rows = self._db.execute("SELECT stalls, key, problem, problem_us FROM peers WHERE stalls")
        return {row[1]: (row[0], Problem(*row[1:])) for row in rows}
