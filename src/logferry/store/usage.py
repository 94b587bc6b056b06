"""How many bytes each author has in the home. Triggers keep count, so that a quota costs no scan."""

from typing import NamedTuple

from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.store.database import Database
from logferry.store.presence import Presence, among


def charge(log: str, size: str) -> str:
    return (
        f"UPDATE usage SET bytes = bytes + {size} WHERE author = (SELECT author FROM logs WHERE id = {log})"
    )


def _trigger(name: str, event: str, *statements: str) -> str:
    return f"CREATE TRIGGER {name} AFTER {event} BEGIN {'; '.join(statements)}; END"


def _count(counter: str, size: str) -> str:
    return f"UPDATE counters SET value = value + {size} WHERE name = '{counter}'"


def _inline(row: str) -> str:
    return f"{row}.size * ({among(Presence.INLINE, column=f'{row}.presence')})"


def _proof(row: str) -> str:
    payloads = f"coalesce(length({row}.first_payload) + length({row}.second_payload), 0)"
    return f"(length({row}.first) + length({row}.second) + {payloads})"


# New entries have no trigger, as `Entries.add` counts a whole batch at once.
SCHEMA = [
    # A stranger is an author of whom nothing but statements is held.
    """CREATE TABLE usage (
        author BLOB PRIMARY KEY,
        bytes INTEGER NOT NULL,
        is_stranger INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "INSERT INTO counters VALUES ('strangers', 0), ('files', 0)",
    _trigger(
        "log_added",
        "INSERT ON logs",
        f"""INSERT INTO usage VALUES (new.author, 0, new.topic = '{STATEMENTS}') ON CONFLICT (author)
        DO UPDATE SET is_stranger = 0 WHERE is_stranger AND NOT excluded.is_stranger""",
    ),
    _trigger(
        "stranger_changed",
        "UPDATE ON usage WHEN old.is_stranger",
        _count("strangers", "new.bytes * new.is_stranger - old.bytes"),
    ),
    _trigger(
        "payload_changed",
        "UPDATE OF presence, size ON entries",
        charge("old.log", f"{_inline('new')} - {_inline('old')}"),
    ),
    _trigger(
        "entry_removed", "DELETE ON entries", charge("old.log", f"-length(old.entry) - {_inline('old')}")
    ),
    _trigger("proof_added", "INSERT ON forks", charge("new.log", _proof("new"))),
    _trigger("proof_removed", "DELETE ON forks", charge("old.log", f"-{_proof('old')}")),
    *(
        _trigger(name, f"{event} ON files", charge(log, size), _count("files", size))
        for name, event, log, size in [
            ("file_added", "INSERT", "new.log", "new.length"),
            ("file_changed", "UPDATE OF length", "new.log", "new.length - old.length"),
            ("file_removed", "DELETE", "old.log", "-old.length"),
        ]
    ),
]
OF_ENVELOPES = [
    _trigger(
        "envelope_added",
        "INSERT ON envelopes",
        """INSERT INTO usage VALUES (new.sealer, new.size, 0)
        ON CONFLICT (author) DO UPDATE SET bytes = bytes + new.size, is_stranger = 0""",
    ),
    _trigger(
        "envelope_removed",
        "DELETE ON envelopes",
        "UPDATE usage SET bytes = bytes - old.size WHERE author = old.sealer",
    ),
]
# Authors in the order in which they became known, and what each has drawn since the disk ran short.
SENIORITY = [
    """CREATE TABLE seniority (
        rank INTEGER PRIMARY KEY,
        author BLOB NOT NULL UNIQUE,
        drawn INTEGER NOT NULL DEFAULT 0
    )""",
    "INSERT INTO seniority (author) SELECT author FROM logs GROUP BY author ORDER BY min(id)",
    _trigger(
        "author_added", "INSERT ON usage", "INSERT OR IGNORE INTO seniority (author) VALUES (new.author)"
    ),
    "ALTER TABLE own ADD COLUMN known_before INTEGER",  # how many authors, when it ran short
]


class Standing(NamedTuple):
    rank: int  # 1 for the first author that the home knew
    drawn: int
    known_before: int
    listed: int | None  # how many keys `allow` lists, if it is in use
    is_listed: bool


class Use(NamedTuple):
    # Of its entries, the payloads that are held whole or in part, its fork proofs and its envelopes.
    size: int
    is_stranger: bool


class Usage:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, author: bytes) -> Use:
        row = self._db.execute("SELECT bytes, is_stranger FROM usage WHERE author = ?", (author,)).fetchone()
        return Use(int(row[0]), bool(row[1])) if row else Use(0, True)

    def of_strangers(self) -> int:
        return int(self._db.execute("SELECT value FROM counters WHERE name = 'strangers'").fetchone()[0])

    def standing(self, author: bytes) -> Standing:
        query = """SELECT coalesce(rank, known + 1), coalesce(drawn, 0), coalesce(known_before, known),
            (SELECT (SELECT count(DISTINCT key) FROM allowed) FROM counters WHERE name = 'restricted' AND value),
            ?1 IN (SELECT key FROM allowed)
            FROM own, (SELECT coalesce(max(rank), 0) AS known FROM seniority) LEFT JOIN seniority ON author = ?1"""
        return Standing(*self._db.execute(query, (author,)).fetchone())

    def draw(self, author: bytes, size: int) -> None:
        """On the reserve of the disk."""
        self._db.execute(
            """UPDATE own SET known_before = (SELECT coalesce(max(rank), 0) FROM seniority)
            WHERE known_before IS NULL;
            INSERT INTO seniority (author, drawn) VALUES (?, ?)
            ON CONFLICT (author) DO UPDATE SET drawn = drawn + excluded.drawn""",
            (author, size),
        )

    def end_shortage(self) -> None:
        if self._db.change("UPDATE own SET known_before = NULL WHERE known_before NOT NULL", ()):
            self._db.execute("UPDATE seniority SET drawn = 0 WHERE drawn")

    def largest(self, but_for: bytes) -> int:
        query = "SELECT coalesce(max(bytes), 0) FROM usage WHERE author != ?"
        return int(self._db.execute(query, (but_for,)).fetchone()[0])
