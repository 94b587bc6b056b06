"""Entries, and the payloads that are small enough to lie in the database."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from logferry.formats import bamboo, ranges
from logferry.formats.bamboo import Entry
from logferry.formats.batches import MAGIC
from logferry.formats.interface import SignedEntry
from logferry.formats.ranges import Ranges
from logferry.store import remnants
from logferry.store.batches import Batches
from logferry.store.database import Database
from logferry.store.files import PayloadFiles
from logferry.store.logs import MAX_SEQ
from logferry.store.presence import WHOLE, Presence, among
from logferry.store.usage import charge

MAX_INLINE_BYTES = 256 << 10
PAGE_BYTES = 1 << 20
PAYLOAD = f"iif({among(Presence.FORGOTTEN)}, nullif(data, x''), data)"  # an erased one may keep its row


class Stored(NamedTuple):
    arrival: int  # renewed when an absent payload comes
    log: int
    seq: int
    size: int
    presence: int
    received_us: int
    encoded: bytes
    payload: bytes | Path | None  # always whole and verified

    @property
    def inline(self) -> bytes:
        """The payload of a foreign entry, which always lies in the database; empty if it has none."""
        return self.payload if isinstance(self.payload, bytes) else b""


class Entries:
    def __init__(self, db: Database, files: PayloadFiles) -> None:
        self._db = db
        self._files = files
        self._batches = Batches(db)

    def get(self, log: int, seq: int) -> Entry | None:
        """Of a native log."""
        encoded = self.encoded(log, seq)
        return None if encoded is None else bamboo.decode(encoded)

    def encoded(self, log: int, seq: int) -> bytes | None:
        if seq > MAX_SEQ:
            return None
        row = self._db.execute("SELECT entry FROM entries WHERE log = ? AND seq = ?", (log, seq)).fetchone()
        return row[0] if row else None

    def presence(self, log: int, seq: int) -> Presence:
        query = "SELECT presence FROM entries WHERE log = ? AND seq = ?"
        return Presence(self._db.execute(query, (log, seq)).fetchone()[0])

    def page(self, log: int, first: int, last: int, max_bytes: int = PAGE_BYTES) -> list[Stored]:
        """The entries held in first..last, in order, until they pass `max_bytes`. Forks are not left out."""
        if first > MAX_SEQ:
            return []
        return self._page(
            "log = ? AND seq BETWEEN ? AND ? ORDER BY seq", max_bytes, log, first, min(last, MAX_SEQ)
        )

    def page_after(
        self, arrival: int, max_bytes: int = PAGE_BYTES, format: str | None = None
    ) -> list[Stored]:
        """Entries of one format, or of all, in the order of arrival, until they pass `max_bytes`."""
        only = f"AND (SELECT format FROM logs WHERE id = log) = '{format}'" if format else ""
        return self._page(f"arrival > ? {only} ORDER BY arrival", max_bytes, arrival)

    def arrivals(self, log: int, first: int, last: int) -> list[int]:
        return [
            n for (n,) in self._db.execute(f"SELECT arrival FROM entries WHERE {_SPAN}", (log, first, last))
        ]

    def page_of(self, arrivals: Sequence[int], max_bytes: int = PAGE_BYTES) -> list[Stored]:
        """These entries in the order of arrival, until they pass `max_bytes`."""
        return self._page(
            f"arrival IN ({', '.join('?' * len(arrivals))}) ORDER BY arrival", max_bytes, *arrivals
        )

    def count_after(self, arrival: int) -> int:
        return self._number("SELECT count(*) FROM entries WHERE arrival > ?", arrival)

    def count(self, log: int, first: int, last: int) -> int:
        return self._number(
            "SELECT count(*) FROM entries WHERE log = ? AND seq BETWEEN ? AND ?", log, first, last
        )

    def count_absent(self, log: int, first: int = 1, last: int = MAX_SEQ, max_size: int = MAX_SEQ) -> int:
        return self._number(f"SELECT count(*) FROM {_ABSENT}", log, first, last, max_size)

    def first_absent(
        self, log: int, first: int = 1, last: int = MAX_SEQ, max_size: int = MAX_SEQ
    ) -> int | None:
        """The first entry that is held and waits for its payload."""
        row = self._db.execute(
            f"SELECT seq FROM {_ABSENT} ORDER BY seq LIMIT 1", (log, first, last, max_size)
        )
        return next((int(seq) for (seq,) in row.fetchall()), None)

    def first_held(self, log: int, first: int) -> int | None:
        return self._number("SELECT min(seq) FROM entries WHERE log = ? AND seq >= ?", log, first) or None

    def run_end(self, log: int, held: int) -> int:
        """The last of the unbroken run of entries that holds `held`."""
        return self._number(_RUN_EDGE.format(onward=">=", step="+", order="ASC"), log, held)

    def run_start(self, log: int, held: int) -> int:
        return self._number(_RUN_EDGE.format(onward="<=", step="-", order="DESC"), log, held)

    def add(
        self,
        log: int,
        rows: Sequence[tuple[SignedEntry, Presence, bytes | None]],
        first_arrival: int,
        received_us: int,
    ) -> None:
        numbered = list(enumerate(rows, first_arrival))
        self._insert(
            "entries",
            [
                (n, log, e.seq, e.size, int(presence), received_us, e.encoded)
                for n, (e, presence, _) in numbered
            ],
        )
        self._insert("payloads", [(n, data) for n, (_, _, data) in numbered if data is not None])
        for entry, _, data in rows:
            if data and data.startswith(MAGIC):
                self._batches.note(log, entry.seq, data)
        self._db.execute(_CHARGE, (sum(len(e.encoded) + len(data or b"") for e, _, data in rows), log))

    def fill(self, log: int, seq: int, data: bytes | None, arrival: int, received_us: int) -> None:
        """Record that an absent payload has come: `data`, or with None, its file."""
        presence = Presence.FILE if data is None else Presence.INLINE
        self._db.execute(
            "UPDATE entries SET arrival = ?, presence = ?, received_us = ? WHERE log = ? AND seq = ?",
            (arrival, presence, received_us, log, seq),
        )
        if data is not None:
            self._insert("payloads", [(arrival, data)])
        self._batches.note(log, seq, self._files.whole(log, seq) if data is None else data)

    def count_payloads(self, log: int, first: int, last: int) -> int:
        return self._number(
            f"SELECT count(*) FROM entries WHERE {_SPAN} AND {among(*WHOLE)}", log, first, last
        )

    def whole_spans(self, log: int, first: int, last: int) -> Ranges:
        """Of the entries whose payloads are here."""
        return self.spans(log, first, last, *WHOLE)

    def spans(self, log: int, first: int, last: int, *presences: Presence) -> Ranges:
        spans: Ranges = []
        query = f"SELECT seq FROM entries WHERE {_SPAN} AND {among(*presences)} ORDER BY seq"
        for (seq,) in self._db.execute(query, (log, first, last)):
            ranges.append(spans, seq)
        return spans

    def drop_payloads(self, log: int, first: int, last: int) -> None:
        span = (log, first, last)
        remnants.erase(self._db, f"SELECT arrival FROM entries WHERE {_SPAN}", span)
        never_came = among(Presence.ABSENT, Presence.UNSEEN)
        presence = f"CASE WHEN {never_came} THEN {Presence.UNSEEN} ELSE {Presence.FORGOTTEN} END"
        self._db.execute(f"UPDATE entries SET presence = {presence} WHERE {_SPAN}", span)
        self._files.remove(*span)

    def _insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        # Many rows a statement: each statement gives up the GIL, and busy threads are slow to return it.
        for start in range(0, len(rows), 128):
            chunk = rows[start : start + 128]
            marks = ", ".join([f"({', '.join('?' * len(chunk[0]))})"] * len(chunk))
            self._db.execute(f"INSERT INTO {table} VALUES {marks}", [value for row in chunk for value in row])

    def _page(self, condition: str, max_bytes: int, *values: int) -> list[Stored]:
        query = (
            f"SELECT entries.*, {PAYLOAD} FROM entries LEFT JOIN payloads USING (arrival) WHERE {condition}"
        )
        page = []
        with closing(self._db.execute(query, values)) as rows:
            for row in rows:
                stored = Stored._make(row)
                if stored.presence == Presence.FILE:
                    stored = stored._replace(payload=self._files.whole(stored.log, stored.seq))
                page.append(stored)
                max_bytes -= len(stored.encoded) + (0 if stored.payload is None else stored.size)
                if max_bytes <= 0:
                    break
        return page

    def _number(self, query: str, *values: int) -> int:
        return int(self._db.execute(query, values).fetchone()[0] or 0)


_CHARGE = charge("?", "?")
_SPAN = "log = ? AND seq BETWEEN ? AND ?"
_ABSENT = f"entries INDEXED BY absent_payloads WHERE {among(Presence.ABSENT)} AND {_SPAN} AND size <= ?"
_RUN_EDGE = """
    SELECT seq FROM entries AS e WHERE log = ? AND seq {onward} ?
    AND NOT EXISTS (SELECT 1 FROM entries WHERE log = e.log AND seq = e.seq {step} 1)
    ORDER BY seq {order} LIMIT 1"""
