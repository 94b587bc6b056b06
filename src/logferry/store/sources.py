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
        run BLOB NOT NULL,
        number INTEGER NOT NULL,
        record BLOB NOT NULL
    )""",
]
# The files of which some lines were signed with their origins, and so can be read again.
_COLLECTED = """FROM source_places WHERE name GLOB 'file *' AND json_valid(CAST(state AS TEXT))
    AND CAST(state AS TEXT) ->> 'floor' < (CAST(state AS TEXT) ->> 'shift') + (CAST(state AS TEXT) ->> '$.tail[0]')"""


class Sources:
    def __init__(self, db: Database, topic: str) -> None:
        self._db, self._topic = db, topic

    def remembered(self, prefix: str) -> dict[str, bytes]:
        query = "SELECT name, state FROM source_places WHERE topic = ? AND name >= ? AND name < ?"
        return dict(self._db.execute(query, (self._topic, prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1))))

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

    def note_lost(self, log: int, first: int, last: int) -> None:
        """Have the files of these entries read again, from the first line lost; all of them, if that is unknown."""
        if not self._db.execute(f"SELECT 1 {_COLLECTED} AND topic = ? LIMIT 1", (self._topic,)).fetchall():
            return
        query = "SELECT fingerprint, first FROM batches WHERE log = ? AND seq BETWEEN ? AND ?"
        rows = self._db.execute(query, (log, first, last)).fetchall()
        lost = self.remembered("lost ")
        for fingerprint, offset in rows + [(b"", 0)] * (len(rows) <= last - first):
            if fingerprint is not None:
                name = f"lost {fingerprint.hex()}"
                lost[name] = b"%d" % min(offset, int(lost.get(name, offset)))
        self.remember(lost)

    def spool(self, records: Sequence[bytes], is_reject: bool, run: bytes, first: int) -> None:
        """`run` and the records' numbers become their origin, so a copy of this home signs the same records."""
        rows = [(self._topic, is_reject, run, *numbered) for numbered in enumerate(records, first)]
        self._db.executemany("INSERT INTO spool VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def has_spooled(self) -> bool:
        return bool(
            self._db.execute("SELECT 1 FROM spool WHERE topic = ? LIMIT 1", (self._topic,)).fetchall()
        )

    def take_spooled(self) -> dict[tuple[bytes, bool], list[tuple[int, bytes]]]:
        """Numbered records, by their run and by whether they are rejects."""
        query = "DELETE FROM spool WHERE topic = ? RETURNING id, run, is_reject, number, record"
        runs: dict[tuple[bytes, bool], list[tuple[int, bytes]]] = {}
        for _, run, is_reject, number, record in sorted(self._db.execute(query, (self._topic,))):
            runs.setdefault((run, bool(is_reject)), []).append((number, record))
        return runs


def note_all_lost(db: Database) -> None:
    """Nothing shows which of its own entries the home has lost."""
    db.execute(f"INSERT OR REPLACE INTO source_places SELECT DISTINCT topic, 'lost ', x'30' {_COLLECTED}")
