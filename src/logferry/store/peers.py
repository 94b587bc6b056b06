"""What each peer has said that it holds."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple


class Holding(NamedTuple):
    log: int
    height: int
    complete: int


class PeerLag(NamedTuple):
    key: bytes
    seen_us: int
    behind: int  # entries of the logs that it has named, which we hold whole and it does not
    ahead: int


class Peers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def record(self, key: bytes, holdings: Iterable[Holding], seen_us: int) -> None:
        """A lower figure than before is believed: the peer may have been restored from a backup."""
        self._db.execute(
            "INSERT INTO peers VALUES (NULL, ?, ?) ON CONFLICT (key) DO UPDATE SET seen_us = ?",
            (key, seen_us, seen_us),
        )
        peer = self._id(key)
        self._db.executemany(
            "INSERT OR REPLACE INTO peer_logs VALUES (?, ?, ?, ?)", ((peer, *h) for h in holdings)
        )

    def clear(self, key: bytes) -> None:
        self._db.execute("DELETE FROM peer_logs WHERE peer = ?", (self._id(key),))

    def holdings(self, key: bytes) -> dict[int, Holding] | None:
        """By log; None for a peer that was never met."""
        if (peer := self._id(key)) is None:
            return None
        rows = self._db.execute("SELECT log, height, complete FROM peer_logs WHERE peer = ?", (peer,))
        return {row[0]: Holding(*row) for row in rows}

    def best_holdings(self) -> dict[int, int]:
        """For each log, the most that any one peer is known to hold whole."""
        return dict(self._db.execute("SELECT log, max(complete) FROM peer_logs GROUP BY log"))

    def lags(self) -> list[PeerLag]:
        rows = self._db.execute(
            """
            SELECT key, seen_us, total(max(0, ours - p.complete)), total(max(0, min(p.complete, cap) - ours))
            FROM peers
            LEFT JOIN peer_logs AS p ON p.peer = peers.id
            LEFT JOIN (
                SELECT id, min(complete, coalesce(fork - 1, complete)) AS ours,
                    coalesce(fork - 1, 1 << 62) AS cap
                FROM logs
            ) AS l ON l.id = p.log
            GROUP BY key ORDER BY key"""
        )
        return [PeerLag(key, seen_us, int(behind), int(ahead)) for key, seen_us, behind, ahead in rows]

    def _id(self, key: bytes) -> int | None:
        row = self._db.execute("SELECT id FROM peers WHERE key = ?", (key,)).fetchone()
        return int(row[0]) if row else None
