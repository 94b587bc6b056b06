"""The bytes that each peer's links have carried, both ways, in each month."""

from collections.abc import Mapping
from datetime import UTC, datetime

from logferry.store.database import Database


def month_of(time: float) -> int:
    """Months since the year 0, in UTC."""
    day = datetime.fromtimestamp(time, UTC)
    return 12 * day.year + day.month - 1


def start_of(month: int) -> float:
    return datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC).timestamp()


class LinkBytes:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, month: int, counts: Mapping[bytes, int]) -> None:
        """A key that the home does not otherwise know gets no row, so strangers cannot make it grow."""
        self._db.executemany(
            """INSERT INTO link_bytes SELECT ?1, ?2, ?3 WHERE EXISTS (SELECT 1 FROM peers WHERE key = ?2)
                OR EXISTS (SELECT 1 FROM first_links WHERE key = ?2) OR EXISTS (SELECT 1 FROM logs WHERE author = ?2)
            ON CONFLICT (month, key) DO UPDATE SET bytes = bytes + ?3""",
            ((month, *each) for each in counts.items()),
        )
        self._db.execute("DELETE FROM link_bytes WHERE month < ? - 1", (month,))

    def of(self, month: int) -> dict[bytes, int]:
        return dict(self._db.execute("SELECT key, bytes FROM link_bytes WHERE month = ?", (month,)))
