"""Finding entries across the branches of one native log, and what peers hold of its strands."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from logferry.formats import bamboo
from logferry.formats.bamboo import Entry, LogKey
from logferry.formats.ranges import Ranges
from logferry.store.database import Database

_ACROSS = """logs CROSS JOIN entries ON log = logs.id WHERE author = ? AND log_id = ? AND format = 'bamboo'"""


class PeerSpans(NamedTuple):
    """Of one branch."""

    entries: Ranges
    payloads: Ranges


class Branches:
    def __init__(self, db: Database) -> None:
        self._db = db

    def holding(self, entry: Entry) -> int | None:
        """The branch that has this very entry. There is at most one."""
        query = f"SELECT log FROM {_ACROSS} AND seq = ? AND entry = ?"
        row = self._db.execute(query, (*entry.log, entry.seq, entry.encoded)).fetchone()
        return row[0] if row else None

    def at(self, key: LogKey, seqs: Iterable[int]) -> dict[int, dict[int, Entry]]:
        """By branch and then by number, the trunk first."""
        wanted = sorted(set(seqs))
        query = f"SELECT log, seq, entry FROM {_ACROSS} AND seq IN ({', '.join('?' * len(wanted))}) ORDER BY branch"
        found: dict[int, dict[int, Entry]] = defaultdict(dict)
        for log, seq, encoded in self._db.execute(query, (*key, *wanted)).fetchall():
            found[log][seq] = bamboo.decode(encoded)
        return found

    def find(self, key: LogKey, seq: int, hash_start: bytes) -> tuple[int, Entry] | None:
        """An entry, with its branch, by the start of its hash."""
        rows = self._db.execute(f"SELECT log, entry FROM {_ACROSS} AND seq = ?", (*key, seq)).fetchall()
        found = ((log, encoded) for log, encoded in rows if bamboo.digest(encoded).startswith(hash_start))
        return next(((log, bamboo.decode(encoded)) for log, encoded in found), None)

    def move(self, seq: int, source: int, target: int) -> None:
        """With its payload and its place in the order of arrival."""
        for table in ("entries", "files"):
            self._db.execute(f"UPDATE {table} SET log = ? WHERE log = ? AND seq = ?", (target, source, seq))
        self._db.execute("DELETE FROM peer_strands WHERE log = ?", (source,))

    def of_peer(self, peer: bytes, log: int) -> PeerSpans:
        query = "SELECT entries, payloads FROM peer_strands JOIN peers ON peer = id WHERE log = ? AND key = ?"
        return _spans(*self._db.execute(query, (log, peer)).fetchone() or (b"[]", b"[]"))

    def of_peers(self, log: int) -> list[PeerSpans]:
        query = "SELECT entries, payloads FROM peer_strands WHERE log = ?"
        return [_spans(*row) for row in self._db.execute(query, (log,)).fetchall()]

    def set_of_peer(self, peer: bytes, log: int, spans: PeerSpans) -> None:
        """The peer must be known."""
        query = "INSERT OR REPLACE INTO peer_strands SELECT ?, id, ?, ? FROM peers WHERE key = ?"
        self._db.execute(query, (log, *map(orjson.dumps, spans), peer))

    def clear_peer(self, peer: bytes) -> None:
        self._db.execute(
            "DELETE FROM peer_strands WHERE peer = (SELECT id FROM peers WHERE key = ?)", (peer,)
        )


def _spans(*columns: bytes) -> PeerSpans:
    return PeerSpans._make([(first, last) for first, last in orjson.loads(each)] for each in columns)
