"""Reading verified records out of a home, in short snapshots."""

import logging
from collections.abc import Iterator
from contextlib import closing

from logferry.node.home.bell import Bell
from logferry.node.home.folder import Home
from logferry.node.home.results import Record
from logferry.node.ops.selection import Selection
from logferry.store.entries import Stored
from logferry.store.logs import LogState
from logferry.store.presence import Presence

_WAIT_SECONDS = 0.5

logger = logging.getLogger("logferry")


def read_pages(
    home: Home, selection: Selection, first: int, last: int, follow: bool
) -> Iterator[list[Record]]:
    """What is held, in log order. Then with `follow`, what arrives; an empty page means nothing yet."""
    with home.reading() as store:
        logs = [log for log in store.logs_within(selection.scope) if selection.covers(log.name)]
        arrival = store.last_arrival()
    for log in logs:
        yield from _held(home, log, first, last, arrival if follow else None)
    if follow:
        yield from _arriving(home, selection, range(first, last + 1), arrival)


def _held(home: Home, log: LogState, first: int, last: int, through: int | None) -> Iterator[list[Record]]:
    last = min(last, log.top)
    unseen, dropped, seq = max(0, log.served(last) + 1 - first), 0, first
    while True:
        with home.reading() as store:
            rows = store.entries.page(log.id, seq, log.served(last))
        if not rows:
            break
        seq = rows[-1].seq + 1
        unseen -= sum(row.presence != Presence.ABSENT for row in rows)
        dropped += sum(row.presence == Presence.DROPPED for row in rows)
        yield _records(log, [row for row in rows if through is None or row.arrival <= through])
    if unseen:
        logger.warning("%s: %d of the records in this range are not here, or not whole yet", log.name, unseen)
    if dropped:
        logger.warning(
            "%s: %d of the records in this range were dropped after delivery; `fetch` asks a peer for them",
            log.name,
            dropped,
        )
    if log.served(last) < last:
        logger.warning("%s has forked, so its entries from %d on are withheld", log.name, log.fork)


def _arriving(home: Home, selection: Selection, span: range, arrival: int) -> Iterator[list[Record]]:
    with closing(Bell(home.path)) as bell:
        while True:
            with home.reading() as store:
                rows = store.entries.page_after(arrival)
                names = filter(selection.covers, map(store.logs.name_of, {row.log for row in rows}))
                logs = {log.id: log for log in map(store.log_named, names) if log}
            wanted = [row for row in rows if row.seq in span and row.log in logs]
            if dropped := sum(row.presence == Presence.DROPPED for row in wanted):
                logger.warning(
                    "%d new records were dropped after delivery, before they could be read", dropped
                )
            yield [record for row in wanted for record in _records(logs[row.log], [row])]
            if rows:
                arrival = rows[-1].arrival
            else:
                bell.wait(_WAIT_SECONDS)


def _records(log: LogState, rows: list[Stored]) -> list[Record]:
    name, format = log.name, log.name.format
    author, topic, generation = format.show_author(name.author), name.topic, name.generation
    if not format.has_payloads:
        rows = [row._replace(payload=row.encoded, size=len(row.encoded)) for row in rows]
    return [
        Record(
            author=author,
            topic=topic,
            generation=generation,
            seq=row.seq,
            hash=format.show_hash(format.hash_of(row.encoded)),
            size=row.size,
            _content=row.payload,
        )
        for row in rows
        if row.payload is not None and row.seq == log.served(row.seq) and not _only_ends(log, row)
    ]


def _only_ends(log: LogState, row: Stored) -> bool:
    return log.ended and row.seq == log.top and row.size == 0
