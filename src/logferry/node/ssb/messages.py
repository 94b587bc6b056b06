"""SSB messages as records. The payload is the whole signed message, and the hash is its id."""

import logging
from collections.abc import Iterator, Mapping

from logferry.formats.foreign import AnyName, ForeignName, Format
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.ssb import ids, messages
from logferry.node.home.folder import Home
from logferry.node.home.results import Record
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.foreign import ForeignLog

logger = logging.getLogger("logferry")


def feeds_within(store: Store, scope: Scope | bytes) -> list[ForeignLog]:
    if isinstance(scope, bytes):
        return [feed] if (feed := store.ssb.feed(scope)) else []
    return list(store.ssb.within(scope)) if scope == EVERYTHING else []


def held(home: Home, feed: ForeignLog, first: int, last: int) -> Iterator[list[Record]]:
    while True:
        with home.reading() as store:
            rows = store.entries.page(feed.id, first, min(last, feed.served))
        if not rows:
            break
        first = rows[-1].seq + 1
        yield [_record(row) for row in rows]
    if feed.fork is not None and last >= feed.fork:
        logger.warning("%s has forked, so its messages from %d on are withheld", feed.name, feed.fork)


def among(
    store: Store, scope: Scope | bytes, names: Mapping[int, AnyName], rows: list[Stored]
) -> list[Record]:
    """Those of `rows`, which may be of any format, that are chosen SSB messages."""
    served = {
        log: store.ssb.by_id(log).served
        for log, name in names.items()
        if isinstance(name, ForeignName) and name.format == Format.SSB and scope in (EVERYTHING, name.author)
    }
    return [_record(row) for row in rows if row.seq <= served.get(row.log, 0)]


def _record(row: Stored) -> Record:
    message = messages.decode(row.encoded)
    author, size = ids.feed_id(message.author), len(row.encoded)
    return Record(
        author=author, topic="", generation=0, seq=row.seq, hash=message.id, size=size, _content=row.encoded
    )
