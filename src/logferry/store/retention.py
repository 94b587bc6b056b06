"""Payloads that never came, and payloads and entries that are dropped to make room."""

import os
from collections.abc import Iterator, Set
from pathlib import Path
from typing import NamedTuple, cast

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.store.database import Database
from logferry.store.files import PayloadFiles
from logferry.store.presence import WHOLE, Presence, among

_PAGE = 256


class Rule(NamedTuple):
    hub: bytes | None
    lake: str | None
    max_size: int = 0

    @property
    def keeper(self) -> bytes | None:
        """The hub, if its word alone releases payloads."""
        return None if self.lake else self.hub


class Held(NamedTuple):
    arrival: int
    log: int
    seq: int
    size: int


class Retention:
    def __init__(self, db: Database, files: PayloadFiles) -> None:
        self._db = db
        self._files = files

    def rule(self) -> Rule | None:
        return next(map(Rule._make, self._db.execute("SELECT * FROM retention_rule").fetchall()), None)

    def set_rule(self, rule: Rule | None) -> None:
        self._db.execute("DELETE FROM retention_rule")
        self._db.executemany("INSERT INTO retention_rule VALUES (?, ?, ?)", [rule] if rule else [])

    def size(self) -> int:
        """Of the database's pages in use, and of the payload files."""
        query = """SELECT (page_count - freelist_count) * page_size + value
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size, counters WHERE name = 'files' """
        return int(self._db.execute(query).fetchone()[0])

    def capacity(self) -> int | None:
        """The `size` at which the disk would be full. None in memory, or where the system does not say."""
        if not (name := self._db.filename):
            return None
        try:
            disk = os.statvfs(name)
            taken = sum(Path(each).stat().st_size for each in (name, f"{name}-wal"))
        except OSError:
            return None
        [(files,)] = self._db.execute("SELECT value FROM counters WHERE name = 'files'")
        return disk.f_bavail * disk.f_frsize + taken + int(files) if disk.f_blocks else None

    def held(self, log: int, first: int, last: int) -> Iterator[Held]:
        """The whole payloads in a span, in order."""
        query = f"SELECT arrival, log, seq, size FROM entries WHERE {_SPAN} AND {among(*WHOLE)} ORDER BY seq LIMIT ?"
        limit = 1  # of most logs, only the oldest is ever looked at
        while rows := self._db.execute(query, (log, first, last, limit)).fetchall():
            yield from map(Held._make, rows)
            first, limit = rows[-1][2] + 1, min(_PAGE, 4 * limit)

    def drop(self, log: int, first: int, last: int) -> None:
        """The log's head does not change, so no peer has to hear of it."""
        span, held = (log, first, last), f"{_SPAN} AND {among(*WHOLE)}"
        query = f"SELECT seq FROM entries WHERE {_SPAN} AND {among(Presence.FILE)}"
        for (seq,) in self._db.execute(query, span).fetchall():
            self._files.remove(log, seq, seq)
        self._db.execute(
            f"DELETE FROM payloads WHERE arrival IN (SELECT arrival FROM entries WHERE {held})", span
        )
        self._db.execute(f"UPDATE entries SET presence = {Presence.DROPPED} WHERE {held}", span)
        query = f"""UPDATE logs SET dropped = ?3 WHERE id = ?1 AND NOT EXISTS (
            SELECT 1 FROM entries WHERE log = ?1 AND seq > dropped AND seq < ?2 AND {among(*WHOLE)})"""
        self._db.execute(query, span)

    def first(self, log: int, first: int, last: int, *presences: Presence) -> int | None:
        """The first entry in a span with one of these presences. It reads every entry before that."""
        return self._seq(f"entries WHERE {_SPAN} AND {among(*presences)}", log, first, last)

    def count_dropped(self, log: int, first: int, last: int) -> int:
        query = f"SELECT count(*) FROM entries WHERE {_SPAN} AND {among(Presence.DROPPED)}"
        return int(self._db.execute(query, (log, first, last)).fetchone()[0])

    def first_unseen(self, log: int, first: int, last: int) -> int | None:
        """Forgotten before it came, or pruned without ever having come."""
        source = f"entries INDEXED BY unseen_payloads WHERE {among(Presence.UNSEEN)} AND {_SPAN}"
        skipped = (start for start, _ in self.skipped(log) if first <= start <= last)
        return min(filter(None, [self._seq(source, log, first, last), *skipped]), default=None)

    def skipped(self, log: int) -> Ranges:
        return self._db.execute(
            "SELECT first, last FROM skipped WHERE log = ? ORDER BY first", (log,)
        ).fetchall()

    def last_of(self, log: int, first: int, last: int, limit: int) -> int | None:
        """The last of the first `limit` entries in a span."""
        query = f"SELECT max(seq) FROM (SELECT seq FROM entries WHERE {_SPAN} ORDER BY seq LIMIT ?)"
        return cast(int | None, self._db.execute(query, (log, first, last, limit)).fetchone()[0])

    def first_after(self, log: int, last: int, arrival: int) -> int | None:
        """The first entry, up to `last`, that came after that arrival."""
        return self._seq(f"entries WHERE {_SPAN} AND +arrival > ?", log, 1, last, arrival)

    def prune(self, log: int, last: int, kept: Set[int], skipped: Ranges) -> int:
        """Returns how many entries went."""
        count = sum(self.remove(log, *span) for span in ranges.without([(1, last)], ranges.of(kept)))
        self._db.execute("DELETE FROM skipped WHERE log = ?", (log,))
        self._db.executemany("INSERT INTO skipped VALUES (?, ?, ?)", [(log, *span) for span in skipped])
        return count

    def remove(self, log: int, first: int, last: int, after: int = 0) -> int:
        """The entries of a span that came after that arrival, with their payloads. Returns how many."""
        values, chosen = (log, first, last, after), f"entries WHERE {_SPAN} AND +arrival > ?"
        query = f"SELECT DISTINCT seq FROM files WHERE log = {log:d} AND seq IN (SELECT seq FROM {chosen})"
        for (seq,) in self._db.execute(query, values).fetchall():
            self._files.remove(log, seq, seq)
        self._db.execute(f"DELETE FROM payloads WHERE arrival IN (SELECT arrival FROM {chosen})", values)
        return self._db.change(f"DELETE FROM {chosen}", values)

    def _seq(self, source: str, *span: int) -> int | None:
        rows = self._db.execute(f"SELECT seq FROM {source} ORDER BY seq LIMIT 1", span).fetchall()
        return int(rows[0][0]) if rows else None


_SPAN = "log = ? AND seq BETWEEN ? AND ?"
