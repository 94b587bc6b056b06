"""Reading verified records out of a home, in short snapshots."""

import logging
from collections.abc import Iterator
from contextlib import closing

from logferry.formats import bamboo
from logferry.formats.scopes import Scope, covers
from logferry.formats.topics import LogName
from logferry.node.home.bell import Bell
from logferry.node.home.folder import Home
from logferry.node.home.results import Record
from logferry.node.ssb import messages as ssb_messages
from logferry.store.entries import Stored
from logferry.store.logs import StoredLog
from logferry.store.presence import Presence

_WAIT_SECONDS = 0.5

logger = logging.getLogger("logferry")


def read_pages(
    home: Home, scope: Scope | bytes, first: int, last: int, follow: bool
) -> Iterator[list[Record]]:
    """What is held, in log order. Then with `follow`, what arrives; an empty page means nothing yet.

    In place of a scope, a key means that SSB feed. The scope of everything includes all SSB feeds.
    """
    with home.reading() as store:
        logs = store.logs.within(scope) if isinstance(scope, Scope) else []
        feeds, arrival = ssb_messages.feeds_within(store, scope), store.last_arrival()
    for log in logs:
        yield from _held(home, log, first, min(last, log.top), arrival if follow else None)
    for feed in feeds:
        yield from ssb_messages.held(home, feed, first, last)
    if follow:
        yield from _arriving(home, scope, range(first, last + 1), arrival)


def _held(home: Home, log: StoredLog, first: int, last: int, through: int | None) -> Iterator[list[Record]]:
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


def _arriving(home: Home, scope: Scope | bytes, span: range, arrival: int) -> Iterator[list[Record]]:
    scopes = frozenset([scope] if isinstance(scope, Scope) else [])
    with closing(Bell(home.path)) as bell:
        while True:
            with home.reading() as store:
                rows = store.entries.page_after(arrival)
                names = {log_id: store.logs.name_of(log_id) for log_id in {row.log for row in rows}}
                logs = {
                    log_id: store.logs.by_id(log_id)
                    for log_id, name in names.items()
                    if isinstance(name, LogName) and covers(scopes, name)
                }
                messages = ssb_messages.among(store, scope, names, [row for row in rows if row.seq in span])
            wanted = [row for row in rows if row.seq in span and row.log in logs]
            if dropped := sum(row.presence == Presence.DROPPED for row in wanted):
                logger.warning(
                    "%d new records were dropped after delivery, before they could be read", dropped
                )
            yield [record for row in wanted for record in _records(logs[row.log], [row])] + messages
            if rows:
                arrival = rows[-1].arrival
            else:
                bell.wait(_WAIT_SECONDS)


def _records(log: StoredLog, rows: list[Stored]) -> list[Record]:
    author, topic, generation = log.name.author.hex(), log.name.topic, log.name.generation
    return [
        Record(
            author=author,
            topic=topic,
            generation=generation,
            seq=row.seq,
            hash=bamboo.digest(row.encoded).hex(),
            size=row.size,
            _content=row.payload,
        )
        for row in rows
        if row.payload is not None and row.seq == log.served(row.seq) and not _only_ends(log, row)
    ]


def _only_ends(log: StoredLog, row: Stored) -> bool:
    return log.ended and row.seq == log.top and row.size == 0
