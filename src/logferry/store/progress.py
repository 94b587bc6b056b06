"""How far work outside the home has come. It is saved in the same transaction as what that work stored."""

from contextlib import closing
from typing import NamedTuple

from logferry.store.database import Database
from logferry.store.logs import MAX_SEQ


class Export(NamedTuple):
    serial: int  # the order in which this home wrote its manifests, to whichever lake
    through: int  # the lake then held every arrival up to this one
    manifests: int  # and this many of the hub's manifests


class ProofEntries(NamedTuple):
    """Those entries of a fork proof that no earlier proof has, each with its payload if that was kept."""

    arrival: int
    log: int
    received_us: int
    entries: list[tuple[bytes, bytes | None]]


class Exports:
    """The manifests that this home has made, by their hashes."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, manifest_hash: str) -> Export | None:
        query = "SELECT serial, through, manifests FROM exports WHERE manifest_hash = ?"
        row = self._db.execute(query, (manifest_hash,)).fetchone()
        return Export(*row) if row else None

    def proofs_after(self, arrival: int, limit: int, max_bytes: int) -> list[ProofEntries]:
        """In any format, in the order of arrival, until they pass `max_bytes`."""
        is_new = """NOT EXISTS (SELECT 1 FROM forks AS earlier
            WHERE log = forks.log AND arrival < forks.arrival AND forks.{} IN (first, second))"""
        query = f"""SELECT arrival, log, received_us, first, first_payload, {is_new.format("first")},
            second, second_payload, {is_new.format("second")} FROM forks WHERE arrival > ? ORDER BY arrival LIMIT ?"""
        proofs = []
        with closing(self._db.execute(query, (arrival, limit))) as rows:
            for row in rows:
                entries = [(entry, payload) for entry, payload, is_new in (row[3:6], row[6:]) if is_new]
                proofs.append(ProofEntries._make((*row[:3], entries)))
                if (max_bytes := max_bytes - sum(len(e) + len(p or b"") for e, p in entries)) <= 0:
                    break
        return proofs

    def holds(self, log: int, seq: int, encoded: bytes) -> bool:
        """Whether some branch of the log holds this entry."""
        query = """SELECT 1 FROM logs AS trunk CROSS JOIN logs USING (author, log_id, format) CROSS JOIN entries
            WHERE trunk.id = ? AND log = logs.id AND seq = ? AND entry = ?"""
        return seq <= MAX_SEQ and bool(self._db.execute(query, (log, seq, encoded)).fetchall())

    def last_manifest(self, lake: str) -> str | None:
        """The name of the last one that was made for that place."""
        row = self._db.execute("SELECT manifest FROM lakes WHERE place = ?", (lake,)).fetchone()
        return row[0] if row else None

    def add(self, lake: str, manifest: str, manifest_hash: str, through: int, manifests: int) -> None:
        query = "INSERT OR REPLACE INTO exports VALUES (NULL, ?, ?, ?)"
        self._db.execute(query, (manifest_hash, through, manifests))
        self._db.execute("INSERT OR REPLACE INTO lakes VALUES (?, ?)", (lake, manifest))
