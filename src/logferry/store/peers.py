"""What each peer is known to hold: what it has said, and what a reconciliation found equal to ours."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import orjson

from logferry.formats.bamboo import LogKey
from logferry.formats.scopes import Scope
from logferry.formats.topics import LogName
from logferry.store.database import Database
from logferry.store.logs import SERVED, TRUNKS

MAX_AWAITED = 1000  # logs of one peer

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


Spans = tuple[tuple[int, int], ...]


class Holding(NamedTuple):
    log: int
    height: int
    complete: int
    delivered: int = 0  # when this was heard, it had had every payload that we held up to here
    hash: bytes = b""  # the start of the hash of entry `height`; empty if that was found equal to ours
    earlier: int = 0  # it has pruned its log this far, and was once seen to hold ours
    missed: Spans = ()  # up to `height`, it has had the payloads outside these


class Contact(NamedTuple):
    seen_us: int = 0  # on a link or by a receipt
    linked_us: int = 0
    receipt_serial: int = 0


class PeerLag(NamedTuple):
    key: bytes
    seen_us: int
    behind: int  # entries of others' logs that we share with it, which we hold whole and it does not
    ahead: int  # entries only: a payload that we lack may be unwanted here, or dropped there


class Peers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def record(
        self,
        key: bytes,
        holdings: Iterable[Holding],
        seen_us: int,
        passed_on: Iterable[str] = (),
        serial: int = 0,
    ) -> None:
        """On a link, or by the receipt `serial`. A lower figure than before is believed: it may have been restored."""
        # Whether a stall still stands is told by its time, which a clock that ran ahead must not keep in front.
        column = "receipt_serial" if serial else "linked_us"
        self._db.execute(
            f"""INSERT INTO peers (key, seen_us, passed_on, {column}) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (key) DO UPDATE SET seen_us = ?2, passed_on = ?3, {column} = ?4,
            problem_us = CASE WHEN ?5 AND problem_us > ?2 THEN ?2 - 1 ELSE problem_us END""",
            (key, seen_us, " ".join(passed_on), serial or seen_us, not serial),
        )
        peer = self._id(key)
        rows = ((peer, *each[:-1], orjson.dumps(each.missed) if each.missed else None) for each in holdings)
        self._db.executemany("INSERT OR REPLACE INTO peer_logs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def record_awaited(self, key: bytes, logs: Iterable[tuple[LogName, int]]) -> None:
        """After `record`: logs of which nothing is here yet, each with how much this peer holds whole."""
        peer = self._id(key)
        self._db.execute(
            f"""DELETE FROM awaited WHERE peer = ?1 AND EXISTS (
                SELECT 1 FROM logs CROSS JOIN peer_logs ON peer_logs.peer = ?1 AND log = logs.id
                WHERE (logs.author, logs.log_id) = (awaited.author, awaited.log_id) AND {TRUNKS})""",
            (peer,),
        )
        if rows := [(peer, *name.key, *name[1:], whole) for name, whole in islice(logs, MAX_AWAITED)]:
            [(count,)] = self._db.execute("SELECT count(*) FROM awaited WHERE peer = ?", (peer,))
            query = "INSERT OR REPLACE INTO awaited VALUES (?, ?, ?, ?, ?, ?)"
            self._db.executemany(query, rows[: MAX_AWAITED - count])

    def introduce(self, key: bytes, seen_us: int) -> None:
        self._db.execute("INSERT OR IGNORE INTO peers (key, seen_us) VALUES (?, ?)", (key, seen_us))

    def record_equal(self, key: bytes, scopes: list[Scope], as_of: int, but_for: Iterable[LogKey]) -> None:
        """At arrival `as_of`, this known peer held these scopes as we did. It costs only the exceptions."""
        peer = self._id(key)
        self._db.executemany(
            "INSERT OR REPLACE INTO peer_scopes VALUES (?, ?, ?, ?)",
            ((peer, topic or "", author or b"", as_of) for topic, author in scopes),
        )
        self._db.executemany(
            """INSERT OR IGNORE INTO peer_logs SELECT ?, id, 0, 0, 0, x'', 0, NULL FROM logs
            WHERE author = ? AND log_id = ? AND format = 'bamboo' AND branch = 0""",
            ((peer, *log) for log in but_for),
        )

    def clear(self, key: bytes) -> None:
        for table in ("peer_logs", "peer_scopes", "awaited"):
            self._db.execute(f"DELETE FROM {table} WHERE peer = ?", (self._id(key),))

    def holdings(self, key: bytes, author: bytes | None = None) -> dict[int, Holding] | None:
        """By log; None for a peer that was never met."""
        if (peer := self._id(key)) is None:
            return None
        known = _known("s.peer = :peer" + (" AND logs.author = :author" if author else ""))
        return {each.log: each for each in self._holdings(known, peer=peer, author=author)}

    def holdings_of(self, author: bytes) -> list[Holding]:
        """Every peer's, of this author's logs."""
        return self._holdings(_known("logs.author = :author"), author=author)

    def lags(self) -> list[PeerLag]:
        ours = SERVED.format("logs.complete")
        rows = self._db.execute(
            f"""
            SELECT key, seen_us, coalesce(behind, 0), coalesce(ahead, 0) + (
                SELECT total(max(0, a.complete - coalesce(height, 0))) FROM awaited AS a LEFT JOIN logs
                ON (logs.author, logs.log_id) = (a.author, a.log_id) AND {TRUNKS} WHERE a.peer = peers.id
            ) FROM peers LEFT JOIN (
                SELECT peer, total(max(0, {ours} - max(k.complete, k.delivered)) * (author != key)) AS behind,
                    total(max(0, {SERVED.format("k.complete")} - logs.height)) AS ahead
                FROM ({_known("1")}) AS k JOIN logs ON logs.id = k.log JOIN peers ON peers.id = peer
                GROUP BY peer
            ) ON peer = peers.id ORDER BY key"""
        )
        return [PeerLag(key, seen_us, int(behind), int(ahead)) for key, seen_us, behind, ahead in rows]

    def contact(self, key: bytes) -> Contact:
        query = "SELECT seen_us, linked_us, receipt_serial FROM peers WHERE key = ?"
        return Contact(*self._db.execute(query, (key,)).fetchone() or ())

    def witnessed(self, key: bytes, log: int) -> int:
        row = self._db.execute("SELECT seq FROM witnessed WHERE log = ? AND key = ?", (log, key)).fetchone()
        return int(row[0]) if row else 0

    def set_witnessed(self, key: bytes, log: int, seq: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO witnessed VALUES (?, ?, ?)", (log, key, seq))

    def passed_on(self, key: bytes) -> set[str]:
        """The topics that it has said it hands over to others."""
        row = self._db.execute("SELECT passed_on FROM peers WHERE key = ?", (key,)).fetchone()
        return set(row[0].split()) if row else set()

    def _holdings(self, known: str, **values: object) -> list[Holding]:
        return [
            Holding._make((*row, tuple(map(tuple, orjson.loads(missed))) if missed else ()))
            for _, *row, missed in self._db.execute(known, values)
        ]

    def _id(self, key: bytes) -> int | None:
        row = self._db.execute("SELECT id FROM peers WHERE key = ?", (key,)).fetchone()
        return int(row[0]) if row else None


def _known(condition: str) -> str:
    """A query for a peer and a `Holding`. `condition` may name `s.peer` and the columns of `logs`."""
    said = f"""SELECT peer, log, s.height AS height, s.complete AS complete, delivered, hash, earlier, missed
        FROM peer_logs AS s JOIN logs ON logs.id = log WHERE {condition}"""
    found_equal = (
        f"""SELECT peer, id, {", ".join([_HELD_THEN] * 3)}, x'', 0, NULL FROM peer_scopes AS s CROSS JOIN logs
        WHERE {kind} AND {condition} AND {TRUNKS}
        AND NOT EXISTS (SELECT 1 FROM peer_logs WHERE peer = s.peer AND log = logs.id)"""
        for kind in _SCOPE_KINDS
    )
    return " UNION ".join([said, *found_equal])
