"""What each batch that has come says of itself, so that records are counted without opening any."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from logferry.errors import HomeError
from logferry.formats import batches
from logferry.formats.bamboo import LogKey
from logferry.formats.varu64 import Malformed
from logferry.store.database import Database
from logferry.store.files import read_piece
from logferry.store.presence import WHOLE, Presence, among

# `extra` is how many more records than one an entry has: -1 for a batch of rejects.
SCHEMA = [
    """CREATE TABLE batches (
        log INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        extra INTEGER NOT NULL,
        rejects INTEGER NOT NULL,
        fingerprint BLOB,
        first INTEGER,
        last INTEGER,
        PRIMARY KEY (log, seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX batches_by_origin ON batches (fingerprint, last) WHERE fingerprint IS NOT NULL",
    "CREATE TABLE batch_totals (log INTEGER PRIMARY KEY, extra INTEGER NOT NULL, rejects INTEGER NOT NULL)",
    """CREATE TRIGGER batch_added AFTER INSERT ON batches BEGIN
        INSERT INTO batch_totals VALUES (new.log, new.extra, new.rejects) ON CONFLICT (log)
        DO UPDATE SET extra = extra + excluded.extra, rejects = rejects + excluded.rejects; END""",
    """CREATE TRIGGER batch_removed AFTER DELETE ON batches BEGIN
        UPDATE batch_totals SET extra = extra - old.extra WHERE log = old.log; END""",
    """CREATE TRIGGER batch_entry_removed AFTER DELETE ON entries BEGIN
        DELETE FROM batches WHERE log = old.log AND seq = old.seq; END""",
]


class Totals(NamedTuple):
    extra: int = 0
    rejects: int = 0  # also of entries that retention has dropped


class Overlap(NamedTuple):
    log: int
    seq: int
    first: int
    last: int


class Batches:
    def __init__(self, db: Database) -> None:
        self._db = db

    def note(self, log: int, seq: int, payload: bytes | Path) -> None:
        """Of any payload that has just come whole."""
        start = payload if isinstance(payload, bytes) else read_piece(payload, 0, batches.SPAN_BYTES) or b""
        if not start.startswith(batches.MAGIC):
            return
        query = "SELECT author, log_id FROM logs WHERE id = ? AND format = 'bamboo'"
        for key in self._db.execute(query, (log,)).fetchall():
            try:
                if (head := batches.head_of(LogKey(*key), seq, start)) is None:
                    return
                span = batches.span_of(start) or (None,) * 3
            except Malformed:
                head, span = batches.Head(0, False), (None,) * 3
            counts = (-1, head.records) if head.is_rejects else (head.records - 1, 0)
            self._db.execute(
                "INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?, ?, ?, ?)", (log, seq, *counts, *span)
            )

    def note_all(self, folder: Path | None) -> None:
        """An older release may have carried batches. `folder` has the payload files."""
        query = """SELECT log, seq, substr(data, 1, ?) FROM payloads CROSS JOIN entries USING (arrival)
            WHERE substr(data, 1, 2) = ?"""
        for row in self._db.execute(query, (batches.SPAN_BYTES, batches.MAGIC)):
            self.note(*row)
        query = "SELECT log, seq, id FROM files CROSS JOIN entries USING (log, seq) WHERE length = size"
        for log, seq, file in self._db.execute(query) if folder else ():
            with suppress(HomeError):
                self.note(log, seq, Path(folder or "", str(file)))

    def totals(self, log: int) -> Totals:
        rows = self._db.execute("SELECT extra, rejects FROM batch_totals WHERE log = ?", (log,))
        return Totals(*rows.fetchone() or ())

    def extra(self, log: int, first: int, last: int, unless_forgotten: bool = False) -> int:
        """How many more records than entries a span has."""
        query = """SELECT total(extra) FROM batches CROSS JOIN entries USING (log, seq)
            WHERE log = ? AND seq BETWEEN ? AND ?"""
        query += f" AND NOT {among(Presence.FORGOTTEN)}" * unless_forgotten
        return int(self._db.execute(query, (log, first, last)).fetchone()[0])

    def start_of_newest(self, log: int, last: int, count: int) -> int:
        """The entry from which on, through `last`, there are so many records."""
        query = f"""SELECT seq, coalesce(extra + 1, size > 0) FROM entries LEFT JOIN batches USING (log, seq)
            WHERE log = ? AND seq <= ? AND {among(*WHOLE)} ORDER BY seq DESC"""
        for seq, records in self._db.execute(query, (log, last)):
            if (count := count - records) < 0:  # one more than enough, as an empty record is not counted
                return int(seq)
        return 1

    def with_origins(self, log: int, first: int, last: int) -> list[int]:
        query = "SELECT seq FROM batches WHERE log = ? AND seq BETWEEN ? AND ? AND fingerprint IS NOT NULL"
        return [seq for (seq,) in self._db.execute(query, (log, first, last))]

    def earlier_overlaps(self, log: int, seq: int, arrival: int) -> list[Overlap]:
        """The batches of its author and topic that came before it, from the same part of the same file."""
        query = """SELECT other.log, other.seq, other.first, other.last FROM batches AS own
            CROSS JOIN batches AS other INDEXED BY batches_by_origin
            CROSS JOIN logs AS theirs ON theirs.id = other.log CROSS JOIN logs AS ours ON ours.id = own.log
            CROSS JOIN entries ON (entries.log, entries.seq) = (other.log, other.seq)
            WHERE own.log = ? AND own.seq = ? AND other.fingerprint = own.fingerprint AND other.last >= own.first
            AND other.first <= own.last AND (other.rejects > 0) = (own.rejects > 0)
            AND arrival < ? AND (theirs.author, theirs.topic) = (ours.author, ours.topic)"""
        return list(map(Overlap._make, self._db.execute(query, (log, seq, arrival))))
