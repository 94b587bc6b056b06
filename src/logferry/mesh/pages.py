"""What the supplier reads from the store, off the link's thread."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from logferry.formats import bamboo
from logferry.formats.bamboo import LogKey
from logferry.formats.forks import ForkProof
from logferry.protocols.bamboo import Held, Interest, Range
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.files import read_piece
from logferry.store.logs import StoredLog

PAGE_BYTES = 256 << 10


class Answer(NamedTuple):
    log: StoredLog
    held: Held
    end: int | None  # a lower end for the range


class PageQuery(NamedTuple):
    log: int
    runs: list[tuple[int, int]]
    offset: int  # into the first entry's payload
    interest: Interest
    is_greedy: bool
    part: int | None  # the unverified part that the first entry's payload has been coming from
    page_bytes: int


class Row(NamedTuple):
    seq: int
    size: int
    encoded: bytes
    payload: bytes | None  # as `Sender.offer` takes it


class Page(NamedTuple):
    rows: list[Row]
    has_more: bool
    top: int
    proof: ForkProof | None
    part_was_discarded: bool = False
    part: int | None = None  # where the last row's bytes come from, if they are not verified yet


def read_answers(proposals: list[tuple[LogKey, Range]], store: Store) -> list[Answer | None]:
    return [_answer(store, key, span) for key, span in proposals]


def read_pages(queries: list[PageQuery], store: Store) -> list[Page]:
    """Answers the first queries only, if they fill a page."""
    pages, room = [], queries[0].page_bytes if queries else 0
    for query in queries:
        page, room = _page(store, query, room)
        pages.append(page)
        if room <= 0:
            break
    return pages


def _answer(store: Store, key: LogKey, span: Range) -> Answer | None:
    log = store.logs.get(key)
    if log is None:
        return None
    anchor = store.entries.get(log.id, span.anchor)
    end = None
    if span.payloads_only:  # both sides must know every size
        if store.entries.get(log.id, span.start) is None:
            return None
        run_end = (
            log.height
            if log.pruned <= span.start <= log.height
            else store.entries.run_end(log.id, span.start)
        )
        end = run_end if not span.sparse and (span.end is None or run_end < span.end) else None
    known = {anchor.seq: anchor} if anchor else {}
    return Answer(log, Held(known.get, store.logs.proof(log), log.top if log.ended else None), end)


def _page(store: Store, query: PageQuery, room: int) -> tuple[Page, int]:
    log = store.logs.by_id(query.log)
    page = Page([], False, log.top, store.logs.proof(log))
    if query.part and query.part not in (part.id for part in store.files.parts(log.id, query.runs[0][0])):
        return page._replace(part_was_discarded=True), room
    for stored in _unbroken(store, log, query.runs, room):
        offset, data = 0 if page.rows else query.offset, stored.payload
        if isinstance(data, bytes):
            data, room = data[offset:], room - stored.size
        else:
            data, part = _from_file(
                store, log, stored, offset, query._replace(part=None) if page.rows else query
            )
            page, room = page._replace(part=part), room - len(data or b"")
        page.rows.append(Row(stored.seq, stored.size, stored.encoded, data))
        room -= len(stored.encoded)
        if page.part and not data:
            break  # nothing more until the part grows
        if room <= 0 or (data and offset + len(data) < stored.size):
            return page._replace(has_more=True), room
    return page, room


def _unbroken(store: Store, log: StoredLog, runs: list[tuple[int, int]], room: int) -> Iterator[Stored]:
    """The entries of `runs`, up to the first that is missing, withheld, or provisional and wrongly signed."""
    for first, last in runs:
        while first <= last:
            rows = store.entries.page(log.id, first, log.served(last), room)
            if not rows:
                return
            for stored in rows:
                if stored.seq != first:
                    return
                if log.unchecked and first >= log.unchecked and not bamboo.decode(stored.encoded).is_signed():
                    return
                yield stored
                first += 1


def _from_file(
    store: Store, log: StoredLog, stored: Stored, offset: int, query: PageQuery
) -> tuple[bytes | None, int | None]:
    """The next bytes of a payload that is not in the database, and the unverified part that they are from."""
    size, payload, interest = stored.size, stored.payload, query.interest
    if not interest.min_size <= size <= min(interest.max_size, interest.eagerness):
        return None if payload is None else b"", None
    if isinstance(payload, Path):
        return read_piece(payload, offset, min(query.page_bytes, size - offset)), None
    # A part is forwarded only at the top of its log, where waiting for the rest holds nothing else back.
    parts = store.files.parts(log.id, stored.seq) if query.is_greedy and stored.seq == log.top else []
    part = next((part for part in parts if query.part in (None, part.id)), None)
    if part is None or offset == size:
        return None, None
    return read_piece(part.path, offset, max(0, min(query.page_bytes, part.length - offset))), part.id
