"""What each peer is known to hold: what it has said, and what a reconciliation found equal to ours."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.scopes import Scope
from logferry.store.logs import SERVED

# A log that was equal was whole, so the peer holds the entries that had arrived here by then.
_HELD_THEN = SERVED.format(
    """CASE WHEN changed <= as_of THEN complete ELSE coalesce(
        (SELECT seq FROM entries WHERE log = logs.id AND arrival <= as_of ORDER BY seq DESC LIMIT 1), 0) END"""
)
_SCOPE_KINDS = (  # apart, so that each uses its index
    "s.topic = '' AND s.author = x''",
    "s.topic = logs.topic AND s.author = x''",
    "s.topic = '' AND s.author = logs.author",
    "s.topic = logs.topic AND s.author = logs.author",
)


class Holding(NamedTuple):
    log: int
    height: int
    complete: int
    delivered: int = 0  # it has received every payload up to here, but for those that we have forgotten
    released: int = 0  # and up to here, every one that we still hold


class PeerLag(NamedTuple):
    key: bytes
    seen_us: int
    behind: int  # entries of the logs that we share with it, which we hold whole and it does not
    ahead: int  # entries only: a payload that we lack may be unwanted here, or dropped there


class Peers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def record(self, key: bytes, holdings: Iterable[Holding], seen_us: int) -> None:
        """A lower figure than before is believed: the peer may have been restored from a backup."""
        self._db.execute(
            "INSERT INTO peers (key, seen_us) VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET seen_us = ?",
            (key, seen_us, seen_us),
        )
        peer = self._id(key)
        self._db.executemany(
            "INSERT OR REPLACE INTO peer_logs VALUES (?, ?, ?, ?, ?, ?)", ((peer, *h) for h in holdings)
        )

    def record_equal(self, key: bytes, scopes: list[Scope], as_of: int, but_for: Iterable[LogKey]) -> None:
        """At arrival `as_of`, this known peer held these scopes as we did. It costs only the exceptions."""
        peer = self._id(key)
        self._db.executemany(
            "INSERT OR REPLACE INTO peer_scopes VALUES (?, ?, ?, ?)",
            ((peer, topic or "", author or b"", as_of) for topic, author in scopes),
        )
        self._db.executemany(
            """INSERT OR IGNORE INTO peer_logs SELECT ?, id, 0, 0, 0, 0 FROM logs
            WHERE author = ? AND log_id = ? AND format = 'bamboo'""",
            ((peer, *log) for log in but_for),
        )

    def unrelease(self, log: int) -> None:
        """Dropped payloads have come back, and `released` may have passed over them."""
        self._db.execute(
            "UPDATE peer_logs SET released = delivered WHERE peer IN (SELECT id FROM peers) AND log = ?",
            (log,),
        )

    def clear(self, key: bytes) -> None:
        for table in ("peer_logs", "peer_scopes"):
            self._db.execute(f"DELETE FROM {table} WHERE peer = ?", (self._id(key),))

    def holdings(self, key: bytes, author: bytes | None = None) -> dict[int, Holding] | None:
        """By log; None for a peer that was never met."""
        if (peer := self._id(key)) is None:
            return None
        known = _known("s.peer = :peer" + (" AND logs.author = :author" if author else ""))
        rows = self._db.execute(
            f"SELECT log, height, complete, delivered, released FROM ({known})",
            {"peer": peer, "author": author},
        )
        return {row[0]: Holding(*row) for row in rows}

    def best_holdings(self, author: bytes) -> dict[int, int]:
        """For each of this author's logs, the most that any one peer is known to have received."""
        query = f"SELECT log, max(delivered) FROM ({_known('logs.author = :author')}) GROUP BY log"
        return dict(self._db.execute(query, {"author": author}))

    def lags(self) -> list[PeerLag]:
        ours = SERVED.format("logs.complete")
        rows = self._db.execute(
            f"""
            SELECT key, seen_us, coalesce(behind, 0), coalesce(ahead, 0) FROM peers LEFT JOIN (
                SELECT peer, total(max(0, {ours} - max(k.complete, k.released))) AS behind,
                    total(max(0, {SERVED.format("k.complete")} - logs.height)) AS ahead
                FROM ({_known("1")}) AS k JOIN logs ON logs.id = k.log GROUP BY peer
            ) ON peer = peers.id ORDER BY key"""
        )
        return [PeerLag(key, seen_us, int(behind), int(ahead)) for key, seen_us, behind, ahead in rows]

    def seen_us(self, key: bytes) -> int:
        """0 for a peer that was never met."""
        query = "SELECT coalesce(max(seen_us), 0) FROM peers WHERE key = ?"
        return int(self._db.execute(query, (key,)).fetchone()[0])

    def receipt_serial(self, key: bytes) -> int:
        query = "SELECT coalesce(max(receipt_serial), 0) FROM peers WHERE key = ?"
        return int(self._db.execute(query, (key,)).fetchone()[0])

    def note_receipt(self, key: bytes, serial: int) -> None:
        self._db.execute("UPDATE peers SET receipt_serial = ? WHERE key = ?", (serial, key))

    def _id(self, key: bytes) -> int | None:
        row = self._db.execute("SELECT id FROM peers WHERE key = ?", (key,)).fetchone()
        return int(row[0]) if row else None


def _known(condition: str) -> str:
    """A query for a peer and a `Holding`. `condition` may name `s.peer` and the columns of `logs`."""
    said = f"""SELECT peer, log, s.height AS height, s.complete AS complete, delivered, released
        FROM peer_logs AS s JOIN logs ON logs.id = log WHERE {condition}"""
    found_equal = (
        f"""SELECT peer, id, {", ".join([_HELD_THEN] * 4)} FROM peer_scopes AS s CROSS JOIN logs
        WHERE {kind} AND {condition} AND format = 'bamboo'
        AND NOT EXISTS (SELECT 1 FROM peer_logs WHERE peer = s.peer AND log = logs.id)"""
        for kind in _SCOPE_KINDS
    )
    return " UNION ".join([said, *found_equal])
