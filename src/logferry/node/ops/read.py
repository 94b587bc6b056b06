"""Reading verified records out of a home, in short snapshots."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from operator import attrgetter

from logferry.node.home.bell import Bell
from logferry.node.home.folder import Home
from logferry.node.home.results import Record
from logferry.node.ops.selection import Selection
from logferry.replica.branches import describe_fork, standing
from logferry.store.entries import PAGE_BYTES, Stored
from logferry.store.logs import LogState
from logferry.store.presence import Presence

_WAIT_SECONDS = 0.5
_SEQ = attrgetter("seq")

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
    """What no fork disputes comes in order, whichever branch holds it. Then comes each branch's own."""
    with home.reading() as store:
        branches = standing(store, home.key.public, log)
        fork = log.fork is not None and log.fork <= last and describe_fork(store, home.key.public, log)
    agreed = log.served(min(last, max(top for _, top in branches)))
    parts: list[Iterable[Stored]] = [
        heapq.merge(*(_rows(home, each, first, agreed) for each, _ in branches), key=_SEQ)
    ]
    if log.fork is not None:
        parts += [_rows(home, each, max(first, log.fork), min(last, top)) for each, top in branches]
    by_id = {each.id: each for each, _ in branches}
    unseen, dropped = max(0, agreed + 1 - first), 0
    for rows in _in_pages(chain.from_iterable(parts)):
        unseen -= sum((row.seq <= agreed) - (row.presence == Presence.ABSENT) for row in rows)
        dropped += sum(row.presence == Presence.DROPPED for row in rows)
        yield _records(log, by_id, [row for row in rows if through is None or row.arrival <= through])
    if unseen:
        logger.warning("%s: %d of the records in this range are not here, or not whole yet", log.name, unseen)
    if dropped:
        logger.warning(
            "%s: %d of the records in this range were dropped after delivery; `fetch` asks a peer for them",
            log.name,
            dropped,
        )
    if fork:
        logger.warning("%s", fork)


def _rows(home: Home, branch: LogState, first: int, last: int) -> Iterator[Stored]:
    while first <= min(last, branch.top):
        with home.reading() as store:
            rows = store.entries.page(branch.id, first, last)
        yield from rows
        first = rows[-1].seq + 1 if rows else last + 1


def _in_pages(rows: Iterator[Stored]) -> Iterator[list[Stored]]:
    page, size = [], 0
    for row in rows:
        page.append(row)
        if (size := size + len(row.encoded) + row.size) >= PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


def _arriving(home: Home, selection: Selection, span: range, arrival: int) -> Iterator[list[Record]]:
    with closing(Bell(home.path)) as bell:
        while True:
            with home.reading() as store:
                rows = store.entries.page_after(arrival)
                names = filter(selection.covers, map(store.logs.name_of, {row.log for row in rows}))
                logs = [log for log in map(store.log_named, dict.fromkeys(names)) if log]
                places = {
                    branch.id: (log, branch, top)
                    for log in logs
                    for branch, top in standing(store, home.key.public, log)
                }
            wanted = [
                row for row in rows if row.seq in span and row.log in places and row.seq <= places[row.log][2]
            ]
            if dropped := sum(row.presence == Presence.DROPPED for row in wanted):
                logger.warning(
                    "%d new records were dropped after delivery, before they could be read", dropped
                )
            by_id = {branch.id: branch for _, branch, _ in places.values()}
            yield [record for row in wanted for record in _records(places[row.log][0], by_id, [row])]
            if rows:
                arrival = rows[-1].arrival
            else:
                bell.wait(_WAIT_SECONDS)


def _records(log: LogState, branches: dict[int, LogState], rows: list[Stored]) -> list[Record]:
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
            disputed=(disputed := log.is_disputed(row.seq)),
            branch=branches[row.log].branch if disputed else 0,
            _content=row.payload,
        )
        for row in rows
        if row.payload is not None and not _only_ends(branches[row.log], row)
    ]


def _only_ends(log: LogState, row: Stored) -> bool:
    return log.ended and row.seq == log.top and row.size == 0
