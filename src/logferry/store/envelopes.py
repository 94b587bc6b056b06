"""The envelopes that a home carries, those that are known to be opened, and the cuts that it seals its own by."""

from collections.abc import Iterator
from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.store.database import Database
from logferry.store.own import Cell

MAX_OPENED = 100_000


class Cut(NamedTuple):
    branch: int
    first: int
    last: int
    offset: int = 0  # above 0, it is a further piece of one large payload


class OwnCut(NamedTuple):
    id: int
    cut: Cut
    tag: bytes
    tries: int
    is_carried: bool  # by a carrier's word, which frees nothing
    opened_at: int | None  # the serial of the newest receipt when we heard that it was opened


class Envelopes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.serial: Cell[int] = Cell(db, "envelope_serial")  # rises with each envelope, and each word on one

    def add(
        self, envelope_id: bytes, label: bytes, stream: bytes, place: bytes, data: bytes, is_waiting: bool
    ) -> None:
        """A label begins with its sealer."""
        row = (self._next(), envelope_id, label[:32], stream, place, is_waiting, label, len(data), data)
        self._db.execute("INSERT OR IGNORE INTO envelopes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def label(self, envelope_id: bytes) -> bytes | None:
        return self._one("SELECT label FROM envelopes WHERE id = ?", envelope_id)

    def data(self, envelope_id: bytes) -> bytes | None:
        return self._one("SELECT data FROM envelopes WHERE id = ?", envelope_id)

    def remove(self, envelope_id: bytes) -> None:
        self._db.execute("DELETE FROM envelopes WHERE id = ?", (envelope_id,))

    def labels_after(self, serial: int, limit: int) -> list[tuple[int, bytes]]:
        query = "SELECT serial, label FROM envelopes WHERE serial > ? ORDER BY serial LIMIT ?"
        return self._db.execute(query, (serial, limit)).fetchall()

    def labels(self) -> Iterator[bytes]:
        """Each stream's in order."""
        return (label for (label,) in self._db.execute("SELECT label FROM envelopes ORDER BY stream, place"))

    def first_of(self, stream: bytes, is_waiting: bool) -> bytes | None:
        query = "SELECT label FROM envelopes WHERE stream = ? AND is_waiting = ? ORDER BY place LIMIT 1"
        return self._one(query, stream, is_waiting)

    def totals(self) -> tuple[int, int]:
        """How many, and their bytes."""
        [(count, size)] = self._db.execute("SELECT count(*), total(size) FROM envelopes").fetchall()
        return count, int(size)

    def note_opened(self, envelope_id: bytes, word: bytes | None, revision: int | None = None) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO opened VALUES (?, ?, ?, ?)", (self._next(), envelope_id, word, revision)
        )
        self._db.execute("DELETE FROM opened WHERE serial <= ?", (self.serial.get() - MAX_OPENED,))

    def opened(self, envelope_id: bytes) -> tuple[bytes | None, int | None]:
        query = "SELECT word, revision FROM opened WHERE id = ?"
        return self._db.execute(query, (envelope_id,)).fetchone() or (None, None)

    def words_after(self, serial: int, limit: int) -> list[bytes]:
        """The newest, where there are too many."""
        query = "SELECT word FROM opened WHERE serial > ? AND word NOT NULL ORDER BY serial DESC LIMIT ?"
        return [word for (word,) in self._db.execute(query, (serial, limit))]

    def cuts(self, branch: int, recipient: bytes) -> list[OwnCut]:
        query = """SELECT id, log, first, last, offset, tag, tries, is_carried, opened_at FROM cuts
            WHERE log = ? AND recipient = ? ORDER BY first, offset"""
        return [
            OwnCut(row[0], Cut(*row[1:5]), *row[5:]) for row in self._db.execute(query, (branch, recipient))
        ]

    def carried(self, branch: int) -> Ranges:
        """The entries that some carrier has said it holds for the readers, whole."""
        query = """SELECT first, last FROM cuts WHERE log = ? AND recipient = x''
            GROUP BY first, last HAVING min(is_carried)"""
        return ranges.union(self._db.execute(query, (branch,)))

    def add_cut(self, cut: Cut, recipient: bytes, tag: bytes, tries: int = 1) -> None:
        query = (
            "INSERT INTO cuts (log, first, last, offset, recipient, tag, tries) VALUES (?, ?, ?, ?, ?, ?, ?)"
        )
        self._db.execute(query, (*cut, recipient, tag, tries))

    def remove_cut(self, cut_id: int) -> None:
        self._db.execute("DELETE FROM cuts WHERE id = ?", (cut_id,))

    def mark_cut(self, cut_id: int, opened_at: int | None) -> None:
        query = "UPDATE cuts SET is_carried = 1, opened_at = coalesce(opened_at, ?) WHERE id = ?"
        self._db.execute(query, (opened_at, cut_id))

    def _next(self) -> int:
        self.serial.set(serial := self.serial.get() + 1)
        return serial

    def _one(self, query: str, *values: bytes | int) -> bytes | None:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None
