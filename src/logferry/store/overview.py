"""Every log at a glance, for the status page."""

from typing import NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.store.logs import TRUNKS, unsigned
from logferry.store.presence import Presence, among
from logferry.store.store import Store

_LOSS = b'{"kind":"loss"'


class LogGlance(NamedTuple):
    """Of one branch. A log that a peer has named, and of which nothing has come, has the id 0."""

    format: str
    author: bytes
    log_id: int
    topic: str
    generation: int
    claimed: int  # the most that any peer has said that it holds whole
    id: int = 0
    branch: int = 0
    held: int = 0
    pruned: int = 0
    height: int = 0
    complete: int = 0
    tail_start: int = 0
    top: int = 0
    fork: int | None = None
    changed: int = 0
    extra: int = 0  # how many more records than entries it has
    rejects: int = 0
    received_us: int | None = None  # of entry `top`


def log_states(store: Store) -> list[LogGlance]:
    """Each trunk comes before its further branches."""
    rows = store.connection.execute(
        """SELECT format, author, log_id, topic, generation, max(coalesce(claimed, 0), coalesce(named, 0)),
            id, branch, held, pruned, height, complete, tail_start, top, fork, changed,
            coalesce(extra, 0), coalesce(rejects, 0),
            (SELECT received_us FROM entries WHERE log = logs.id AND seq = logs.top)
        FROM logs LEFT JOIN (SELECT log, max(complete) AS claimed FROM peer_logs GROUP BY log) AS p ON p.log = id
        LEFT JOIN (SELECT 'bamboo' AS format, author, log_id, max(complete) AS named FROM awaited GROUP BY 2, 3)
            USING (format, author, log_id)
        LEFT JOIN batch_totals AS b ON b.log = id ORDER BY id"""
    ).fetchall()
    rows += store.connection.execute(
        f"""SELECT 'bamboo', author, log_id, topic, generation, max(complete) FROM awaited AS a WHERE NOT EXISTS (
            SELECT 1 FROM logs WHERE (author, log_id) = (a.author, a.log_id) AND {TRUNKS}) GROUP BY 2, 3"""
    )
    return [LogGlance(format, author, unsigned(log_id), *rest) for format, author, log_id, *rest in rows]


def entry_spans(store: Store, log: LogGlance) -> Ranges:
    """With those that were pruned."""
    spans = [span for span in ((1, log.height), (log.tail_start, log.top)) if all(span)]
    if log.tail_start > log.height + 1:
        spans += store.entries.spans(log.id, log.height + 1, log.tail_start - 1, *Presence)
    return ranges.union(spans)


def unfilled_spans(store: Store, log: LogGlance) -> Ranges:
    """Of the entries whose payloads never came, and were not forgotten."""
    spans = store.retention.skipped(log.id) if log.pruned else []
    if spans:
        forgotten = store.connection.execute("SELECT first, last FROM tombstones WHERE log = ?", (log.id,))
        spans = ranges.without(spans, ranges.union(forgotten))
    if log.complete < log.top:
        query = (
            f"SELECT seq FROM entries INDEXED BY absent_payloads WHERE {among(Presence.ABSENT)} AND log = ?"
        )
        absent: Ranges = []
        for (seq,) in store.connection.execute(f"{query} ORDER BY seq", (log.id,)):
            ranges.append(absent, seq)
        spans += absent
    return ranges.union(spans)


def stated_losses(store: Store, log: LogGlance) -> list[bytes]:
    """Those statements of a log that begin as a loss does."""
    query = "SELECT data FROM entries CROSS JOIN payloads USING (arrival) WHERE log = ? AND substr(data, 1, ?) = ?"
    return [data for (data,) in store.connection.execute(query, (log.id, len(_LOSS), _LOSS))]


def entries_held(store: Store) -> int:
    return int(store.connection.execute("SELECT total(held) FROM logs").fetchone()[0])
