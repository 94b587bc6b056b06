"""What `collect` keeps for each topic: its sources' places, and records that wait for their batch to close."""

from collections.abc import Mapping, Sequence

from logferry.store.database import Database

SCHEMA = [
    """CREATE TABLE source_places (
        topic TEXT NOT NULL,
        name TEXT NOT NULL,
        state BLOB NOT NULL,
        PRIMARY KEY (topic, name)
    ) WITHOUT ROWID""",
    """CREATE TABLE spool (
        id INTEGER PRIMARY KEY,
        topic TEXT NOT NULL,
        is_reject INTEGER NOT NULL,
        record BLOB NOT NULL
    )""",
]


class Sources:
    def __init__(self, db: Database, topic: str) -> None:
        self._db, self._topic = db, topic

    def remembered(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT name, state FROM source_places WHERE topic = ?", (self._topic,)))

    def remember(self, changes: Mapping[str, bytes | None]) -> None:
        for name, state in changes.items():
            if state is None:
                self._db.execute(
                    "DELETE FROM source_places WHERE topic = ? AND name = ?", (self._topic, name)
                )
            else:
                self._db.execute(
                    "INSERT OR REPLACE INTO source_places VALUES (?, ?, ?)", (self._topic, name, state)
                )

    def spool(self, records: Sequence[bytes], is_reject: bool) -> None:
        rows = [(self._topic, is_reject, record) for record in records]
        self._db.executemany("INSERT INTO spool VALUES (NULL, ?, ?, ?)", rows)

    def has_spooled(self) -> bool:
        return bool(
            self._db.execute("SELECT 1 FROM spool WHERE topic = ? LIMIT 1", (self._topic,)).fetchall()
        )

    def take_spooled(self, is_reject: bool) -> list[bytes]:
        query = "DELETE FROM spool WHERE topic = ? AND is_reject = ? RETURNING id, record"
        return [record for _, record in sorted(self._db.execute(query, (self._topic, is_reject)))]
