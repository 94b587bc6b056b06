"""Whom a home allows and blocks, and the network secrets that it has retired."""

from collections.abc import Iterable
from typing import NamedTuple

from logferry.store.database import Database


class Permit(NamedTuple):
    key: bytes
    name: str | None = None  # only a roster's rows have one
    from_us: int | None = None
    until_us: int | None = None

    def holds_at(self, now_us: int) -> bool:
        has_begun = self.from_us is None or self.from_us <= now_us
        return has_begun and (self.until_us is None or now_us < self.until_us)


class Retired(NamedTuple):
    secret: bytes
    successor: bytes  # the newest secret of its network
    serial: int  # the successor's; a later rotation has a higher one
    since_us: int
    until_us: int  # the end of its grace


class Access:
    """Only `replica` may call `note_statement`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def revision(self) -> int:
        """Rises whenever a rule may have changed."""
        return self._counter("access")

    def note_statement(self, signer: bytes, key: bytes, place: tuple[int, int], is_block: bool) -> None:
        """`place` is the statement's generation and number. Each signer's last word on a key counts.

        Where a fork has put two words in one place, the block does, so that every node agrees.
        """
        self.change(
            """INSERT INTO blocks VALUES (?, ?, ?, ?, ?) ON CONFLICT (signer, key) DO UPDATE
            SET generation = excluded.generation, seq = excluded.seq, is_block = excluded.is_block
            WHERE (excluded.generation, excluded.seq, excluded.is_block) > (generation, seq, is_block)""",
            [(signer, key, *place, is_block)],
        )

    def is_blocked(self, signer: bytes, key: bytes) -> bool:
        query = "SELECT 1 FROM blocks WHERE signer = ? AND key = ? AND is_block"
        return bool(self._db.execute(query, (signer, key)).fetchall())

    def blocks(self) -> list[tuple[bytes, bytes]]:
        """Each signer with a key that it blocks, in order."""
        return self._db.execute("SELECT signer, key FROM blocks WHERE is_block ORDER BY 1, 2").fetchall()

    def has_ever_blocked(self, signer: bytes) -> bool:
        return bool(self._db.execute("SELECT 1 FROM blocks WHERE signer = ? LIMIT 1", (signer,)).fetchall())

    def allowed(self) -> list[Permit] | None:
        """None while the node is open to all. An empty list lets nobody in."""
        if not self._counter("restricted"):
            return None
        return [Permit(*row) for row in self._db.execute("SELECT * FROM allowed ORDER BY key, from_us")]

    def is_off_roster(self, key: bytes) -> bool:
        """Whether the list holds a roster, and this key is nowhere on the list."""
        query = """SELECT EXISTS (SELECT 1 FROM allowed WHERE name IS NOT NULL)
            AND NOT EXISTS (SELECT 1 FROM allowed WHERE key = ?)"""
        return bool(self._db.execute(query, (key,)).fetchone()[0])

    def set_allowed(self, allowed: Iterable[Permit] | None) -> None:
        self._db.execute("INSERT OR REPLACE INTO counters VALUES ('restricted', ?)", (allowed is not None,))
        self._db.execute("DELETE FROM allowed")
        self.change("INSERT INTO allowed VALUES (?, ?, ?, ?)", allowed or ())

    def retired(self) -> list[Retired]:
        """The most recently retired first."""
        return [Retired(*row) for row in self._db.execute("SELECT * FROM retired_secrets ORDER BY rowid")]

    def newest(self, secret: bytes) -> tuple[bytes, int]:
        """The secret that has replaced this one, or else this one, with its serial."""
        rows = (each for each in self.retired() if secret in (each.secret, each.successor))
        return next(((each.successor, each.serial) for each in rows), (secret, 0))

    def set_retired(self, retired: Iterable[Retired]) -> None:
        self._db.execute("DELETE FROM retired_secrets")
        self.change("INSERT INTO retired_secrets VALUES (?, ?, ?, ?, ?)", retired)

    def hub_secrets(self) -> dict[bytes, bytes]:
        """The secret that each joined hub last said it has."""
        return dict(self._db.execute("SELECT * FROM hub_secrets"))

    def set_hub_secret(self, hub: bytes, secret: bytes) -> None:
        self.change("INSERT OR REPLACE INTO hub_secrets VALUES (?, ?)", [(hub, secret)])

    def barred(self) -> list[tuple[bytes, bytes]]:
        """Each joined hub with a key that it has said must not get the new secret."""
        return self._db.execute("SELECT * FROM barred").fetchall()

    def set_barred(self, hub: bytes, keys: Iterable[bytes]) -> None:
        self._db.execute("DELETE FROM barred WHERE hub = ?", (hub,))
        self.change("INSERT OR IGNORE INTO barred VALUES (?, ?)", ((hub, key) for key in keys))

    def unbar(self, key: bytes) -> bool:
        return self.change("DELETE FROM barred WHERE key = ?", [(key,)]) > 0

    def has_linked(self, key: bytes) -> bool:
        return bool(self._db.execute("SELECT 1 FROM first_links WHERE key = ?", (key,)).fetchall())

    def note_link(self, key: bytes, time_us: int) -> None:
        query = "INSERT OR IGNORE INTO first_links VALUES (?, ?)"
        if any(time_us < each.since_us for each in self.retired()):
            self.change(query, [(key, time_us)])
        else:  # it changes no rule until the next rotation
            self._db.execute(query, (key, time_us))

    def backdate_links(self, after_us: int, to_us: int) -> None:
        self.change("UPDATE first_links SET time_us = ? WHERE time_us > ?", [(to_us, after_us)])

    def first_links(self, before_us: int) -> dict[bytes, int]:
        """The keys that had linked to this node by then, each with when it first did."""
        return dict(self._db.execute("SELECT * FROM first_links WHERE time_us < ?", (before_us,)))

    def _counter(self, name: str) -> int:
        row = self._db.execute("SELECT value FROM counters WHERE name = ?", (name,)).fetchone()
        return int(row[0]) if row else 0

    def change(self, query: str, rows: Iterable[tuple[object, ...]]) -> int:
        self._db.execute("INSERT OR REPLACE INTO counters VALUES ('access', ?)", (self.revision() + 1,))
        return sum(self._db.change(query, row) for row in rows)
