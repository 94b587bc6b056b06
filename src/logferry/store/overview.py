"""Every log at a glance, for the status page."""

from typing import NamedTuple

from logferry.store.logs import unsigned
from logferry.store.store import Store


class LogGlance(NamedTuple):
    id: int
    format: str
    author: bytes
    log_id: int
    topic: str
    generation: int
    held: int  # on all its branches
    pruned: int
    complete: int
    top: int
    fork: int | None
    claimed: int  # the most that any peer has said that it holds whole
    received_us: int | None  # of entry `top`


def log_states(store: Store) -> list[LogGlance]:
    rows = store.connection.execute(
        """SELECT id, format, author, log_id, topic, generation,
            (SELECT sum(held) FROM logs AS b
                WHERE (b.author, b.log_id, b.format) = (logs.author, logs.log_id, logs.format)),
            pruned, complete, top, fork, coalesce(claimed, 0),
            (SELECT received_us FROM entries WHERE log = logs.id AND seq = logs.top)
        FROM logs LEFT JOIN (SELECT log, max(complete) AS claimed FROM peer_logs GROUP BY log) ON log = id
        WHERE branch = 0"""
    )
    return [LogGlance(*row[:3], unsigned(row[3]), *row[4:]) for row in rows]  # type: ignore[call-arg]


def entries_held(store: Store) -> int:
    return int(store.connection.execute("SELECT total(held) FROM logs").fetchone()[0])
