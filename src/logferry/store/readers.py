"""Who reads: the network's founder and reading keys, the readers that have linked, and what this node shares."""

from typing import NamedTuple

from logferry.formats.reading_keys import ReadingKey
from logferry.store.access import Access
from logferry.store.database import Database


class Share(NamedTuple):
    topic: str  # or a schema's id
    peer: bytes  # empty for all members
    has_all_authors: bool


class Readers:
    """Each change to who reads counts as one of access, so that open links hear of it."""

    def __init__(self, db: Database, access: Access) -> None:
        self._db, self._change = db, access.change

    def founder(self) -> tuple[bytes | None, bool]:
        """The one that is pinned, and whether this home had members before there were founders."""
        [(founder, had_members)] = self._db.execute("SELECT founder, had_members FROM own").fetchall()
        return founder, bool(had_members)

    def pin_founder(self, founder: bytes | None) -> None:
        self._change("UPDATE own SET founder = ?, had_members = 0", [(founder,)])

    def keys(self) -> list[tuple[ReadingKey, bytes | None]]:
        """Each with its secret, if that is known."""
        rows = self._db.execute("SELECT * FROM reading_keys").fetchall()
        return [(ReadingKey(*row), secret) for *row, secret in rows]

    def add_key(self, key: ReadingKey, secret: bytes | None = None) -> None:
        self._change(
            """INSERT INTO reading_keys VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (founder, serial) DO UPDATE SET secret = coalesce(secret, excluded.secret)""",
            [(*key, secret)],
        )

    def proven(self) -> dict[bytes, int]:
        """The keys that have shown a reading key's secret, each with when it first did."""
        return dict(self._db.execute("SELECT * FROM readers").fetchall())

    def note_proven(self, key: bytes, time_us: int) -> None:
        self._change("INSERT OR IGNORE INTO readers VALUES (?, ?)", [(key, time_us)])

    def appointed(self, signer: bytes) -> set[bytes]:
        return {
            key for (key,) in self._db.execute("SELECT key FROM appointments WHERE signer = ?", (signer,))
        }

    def note_appointment(self, signer: bytes, key: bytes) -> None:
        """Only `replica` may call this, as it stores the statement."""
        self._change("INSERT OR IGNORE INTO appointments VALUES (?, ?)", [(signer, key)])

    def shares(self) -> list[Share]:
        rows = self._db.execute("SELECT * FROM shares ORDER BY topic, peer").fetchall()
        return [Share(topic, peer, bool(has_all)) for topic, peer, has_all in rows]

    def share(self, share: Share) -> None:
        self._change("INSERT OR REPLACE INTO shares VALUES (?, ?, ?)", [share])

    def unshare(self, topic: str, peer: bytes) -> bool:
        return self._change("DELETE FROM shares WHERE topic = ? AND peer = ?", [(topic, peer)]) > 0

    def withheld(self) -> list[str]:
        return [scope for (scope,) in self._db.execute("SELECT DISTINCT scope FROM withheld ORDER BY scope")]

    def note_withheld(self, peer: bytes, scope: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO withheld VALUES (?, ?)", (peer, scope))

    def clear_withheld(self, peer: bytes) -> None:
        self._db.execute("DELETE FROM withheld WHERE peer = ?", (peer,))
