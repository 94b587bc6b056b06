"""Checking the signatures that `verify = "chain"` has left for later."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from logferry.formats import bamboo
from logferry.replica.heights import settle
from logferry.store import Store

_PAGE_BYTES = 512 << 10

logger = logging.getLogger("logferry")

Opening = Callable[[], AbstractContextManager[Store]]


def check_pages(reading: Opening, writing: Opening) -> Iterator[None]:
    """Yields after each page, until no entry is provisional but those from a wrong signature on."""
    while True:
        with reading() as store:
            if (log := store.logs.next_unchecked()) is None or (first := log.unchecked) is None:
                return
            rows = store.entries.page(log.id, first, log.top, _PAGE_BYTES)
        wrong = next((row.seq for row in rows if not bamboo.decode(row.encoded).is_signed()), None)
        with writing() as store:
            log = store.logs.by_id(log.id)
            if log.unchecked == first:  # else another process was quicker
                following = wrong or (rows[-1].seq if rows else log.top) + 1
                log.unchecked, log.missigned = following if following <= log.top else None, bool(wrong)
                settle(store, log)
        if wrong:
            logger.warning(
                "%s: entry %d has a wrong signature, so from there on nothing is passed on", log.name, wrong
            )
        yield
