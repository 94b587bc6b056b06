"""Reading verified records out of a home, in short snapshots."""

import heapq
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from operator import attrgetter

from logferry.errors import UsageError
from logferry.formats.varu64 import Malformed
from logferry.node.home.arguments import as_optional_int
from logferry.node.home.bell import Bell
from logferry.node.home.folder import Home
from logferry.node.home.results import Record
from logferry.node.ops.selection import Selection, selection_of, span_of
from logferry.replica.branches import describe_fork, standing
from logferry.replica.items import batch_in, new_items
from logferry.store.entries import PAGE_BYTES, Stored
from logferry.store.logs import MAX_SEQ, LogState
from logferry.store.presence import Presence

_WAIT_SECONDS = 0.5
_SEQ = attrgetter("seq")

logger = logging.getLogger("logferry")


def read_pages(
    home: Home,
    topic: str | None,
    author: str | None,
    first: int,
    last: int | None,
    newest: int | None,
    follow: bool,
) -> Iterator[list[Record]]:
    """What is held, in log order. Then with `follow`, what arrives; an empty page means nothing yet."""
    selection, span = selection_of(topic, author), span_of(first, last)
    if (newest := as_optional_int(newest, "newest")) is not None and not 0 <= newest <= MAX_SEQ:
        raise UsageError("the number of newest records is 0 or more, and below 2**63")
    return _pages(home, selection, *span, newest, follow)


def _pages(
    home: Home, selection: Selection, first: int, last: int, newest: int | None, follow: bool
) -> Iterator[list[Record]]:
    with home.reading() as store:
        logs = [log for log in store.logs_within(selection.scope) if selection.covers(log.name)]
        arrival = store.last_arrival()
    for log in logs:
        start = first if newest is None else max(first, _start_of_newest(home, log, last, newest))
        pages = _held(home, log, start, last, arrival if follow else None)
        yield from pages if newest is None else [list(deque(chain.from_iterable(pages), newest))]
    if follow:
        yield from _arriving(home, selection, range(first, last + 1), arrival)


def _start_of_newest(home: Home, log: LogState, last: int, count: int) -> int:
    with home.reading() as store:
        branches = standing(store, home.key.public, log)
        return min(store.batches.start_of_newest(each.id, min(last, top), count) for each, top in branches)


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
    pruned = min(log.pruned, last)
    unseen, dropped = max(0, agreed + 1 - max(first, pruned + 1)), max(0, pruned + 1 - first)
    for rows in _in_pages(chain.from_iterable(parts)):
        unseen -= sum(
            (row.seq <= agreed) - (row.presence == Presence.ABSENT) for row in rows if row.seq > pruned
        )
        dropped += sum(
            row.presence == Presence.DROPPED if row.seq > pruned else -(row.payload is not None)
            for row in rows
        )
        yield from _records(
            home, log, by_id, [row for row in rows if through is None or row.arrival <= through]
        )
    if unseen:
        logger.warning("%s: %d of the entries in this range are not here, or not whole yet", log.name, unseen)
    if dropped > 0:
        logger.warning(
            "%s: %d of the entries in this range were dropped after delivery; `fetch` asks a peer for them",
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
            for row_id, run in groupby(wanted, attrgetter("log")):
                yield from _records(home, places[row_id][0], by_id, list(run))
            yield []
            if rows:
                arrival = rows[-1].arrival
            else:
                bell.wait(_WAIT_SECONDS)


def _records(
    home: Home, log: LogState, branches: dict[int, LogState], rows: list[Stored]
) -> Iterator[list[Record]]:
    """A page ends with each batch, since one may open to a thousand times its size."""
    name, format, page = log.name, log.name.format, []
    author, key = format.show_author(name.author), name.key
    for row in rows:
        content = row.payload if format.has_payloads else row.encoded
        if content is None or _only_ends(branches[row.log], row):
            continue
        record = partial(
            Record,
            author=author,
            topic=name.topic,
            generation=name.generation,
            seq=row.seq,
            hash=format.show_hash(format.hash_of(row.encoded)),
            disputed=(disputed := log.is_disputed(row.seq)),
            branch=branches[row.log].branch if disputed else 0,
        )
        try:
            batch = batch_in(key, row) if format.is_sparse else None
        except Malformed as error:
            logger.warning("%s: entry %d gives no records, as %s", name, row.seq, error)
            continue
        if batch is None:
            page.append(
                record(size=len(content) if isinstance(content, bytes) else row.size, _content=content)
            )
        elif not batch.is_rejects:
            items = list(enumerate(batch.records))
            if batch.origin:
                with home.reading() as store:
                    items = new_items(store, row, batch, batch.origin)
            yield page + [record(size=len(data), item=item, _content=data) for item, data in items]
            page = []
    yield page


def _only_ends(log: LogState, row: Stored) -> bool:
    return log.ended and row.seq == log.top and row.size == 0
