"""Marks for what was found damaged or missing. A mark is open until that has come back."""

from typing import NamedTuple

from logferry.store.database import Database
from logferry.store.presence import WHOLE, Presence, among

_COLUMNS = "log, first, last, problem, presence, is_given_up"
_HELD = "(SELECT count(*) FROM entries WHERE log = damage.log AND seq BETWEEN first AND last {})"
_LACKS_ENTRIES = f"{_HELD.format('')} <= last - first"
_LACKS_PAYLOADS = _HELD.format(f"AND {among(Presence.ABSENT, column='entries.presence')}")
_IS_OPEN = f"({_LACKS_ENTRIES} OR ({among(*WHOLE)} AND {_LACKS_PAYLOADS}))"


class Mark(NamedTuple):
    log: int
    first: int
    last: int
    problem: str
    presence: int  # of the payloads, before the damage
    is_given_up: bool = False


class Marks:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, mark: Mark, payload: bytes | None = None) -> None:
        """`payload` is kept meanwhile, since it may be sound, or the only copy."""
        self._db.execute(
            """INSERT INTO damage VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (log, first) DO UPDATE SET
            last = max(last, excluded.last), problem = excluded.problem, is_given_up = 0, is_stated = 0,
            presence = min(presence, excluded.presence), payload = coalesce(excluded.payload, payload)""",
            (*mark, payload),
        )

    def any_in(self, log: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM damage WHERE log = ? LIMIT 1", (log,)).fetchall())

    def covering(self, log: int, seq: int) -> Mark | None:
        return next(iter(self._where("log = ? AND first <= ? AND last >= ?", 1, log, seq, seq)), None)

    def last_hole(self, log: int) -> Mark | None:
        """The highest mark for entries that are still missing."""
        found = self._where(f"log = ? AND {_LACKS_ENTRIES} ORDER BY last DESC", 1, log)
        return found[0] if found else None

    def page(self, after: Mark | None, limit: int) -> list[Mark]:
        """Those that are not given up."""
        condition = "(log, first) > (?, ?) AND NOT is_given_up ORDER BY log, first"
        return self._where(condition, limit, *(after[:2] if after else (0, 0)))

    def is_open(self, mark: Mark) -> bool:
        return bool(self._where(f"log = ? AND first = ? AND {_IS_OPEN}", 1, mark.log, mark.first))

    def take_payload(self, mark: Mark) -> bytes | None:
        place = mark.log, mark.first
        [(payload,)] = self._db.execute("SELECT payload FROM damage WHERE log = ? AND first = ?", place)
        self.erase_payloads(*place, mark.first)
        return None if payload is None else bytes(payload)

    def erase_payloads(self, log: int, first: int, last: int) -> None:
        query = "UPDATE damage SET payload = NULL WHERE log = ? AND first BETWEEN ? AND ?"
        self._db.execute(query, (log, first, last))

    def give_up_one(self, mark: Mark) -> None:
        self._db.execute("UPDATE damage SET is_given_up = 1 WHERE log = ? AND first = ?", mark[:2])

    def remove_closed(self) -> None:
        self._db.execute(f"DELETE FROM damage WHERE NOT {_IS_OPEN}")

    def give_up(self) -> None:
        self._db.execute("UPDATE damage SET is_given_up = 1")

    def are_settled(self, log: int) -> bool:
        """Whether all its marks are given up, and stated."""
        return not self._where("log = ? AND NOT is_stated", 1, log)

    def remove_through(self, log: int, last: int) -> None:
        self._db.execute("DELETE FROM damage WHERE log = ? AND last <= ?", (log, last))

    def count_given_up(self, log: int) -> int:
        """Payloads that are still absent."""
        query = f"SELECT total({_LACKS_PAYLOADS}) FROM damage WHERE log = ? AND is_given_up"
        return int(self._db.execute(query, (log,)).fetchone()[0])

    def take_unstated(self) -> list[Mark]:
        """Those that were given up since the last call."""
        marks = self._where("is_given_up AND NOT is_stated ORDER BY log, first", -1)
        self._db.execute("UPDATE damage SET is_stated = 1 WHERE is_given_up AND NOT is_stated")
        return marks

    def _where(self, condition: str, limit: int, *values: int) -> list[Mark]:
        query = f"SELECT {_COLUMNS} FROM damage WHERE {condition} LIMIT {limit:d}"
        return list(map(Mark._make, self._db.execute(query, values)))
