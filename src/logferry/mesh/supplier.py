"""Answering the peer's proposals, and feeding them from the store as fast as the peer takes the data."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

from logferry.formats import bamboo
from logferry.formats.bamboo import LogKey
from logferry.formats.topics import LogName
from logferry.mesh.companions import is_offered
from logferry.mesh.context import Context
from logferry.mesh.intake import Intake
from logferry.mesh.pages import PAGE_BYTES, Answer, Page, PageQuery, read_answers, read_pages
from logferry.protocols.bamboo import NOTIFY, Interest, Reason, Request, events

_FAST_LINK_BYTES_PER_SECOND = 8e6  # near the most that our compressor can do, so it would only slow us
_RATE_SECONDS = 1.0
_FEEDS_PER_READ = 64


@dataclass(eq=False)
class _Feed:
    request: Request
    log: int
    name: LogName
    acknowledged: int = 0  # entries
    part: int | None = None  # the unverified part that we have forwarded bytes of
    # It has had all there was, so what comes next was just written, and is in memory.
    is_current: bool = False


class Supplier:
    def __init__(self, link: Context, intake: Intake) -> None:
        self._link = link
        self._intake = intake
        self._unanswered: list[Request] = []
        self._is_answering = False
        self._feeds: dict[LogKey, dict[Request, _Feed]] = {}
        self._hungry: dict[Request, _Feed] = {}  # in turn: one that was just fed goes to the back
        self._is_reading = False
        self._rate_mark = (link.now, 0)
        link.session.sender.writer.compress = link.options.compression != "off"

    def handle(self, event: events.Event) -> None:
        request = event.request
        if isinstance(event, events.Proposed):
            self._unanswered.append(request)
        elif feed := self._feeds.get(request.log, {}).get(request):
            match event:
                case events.Notified() | events.PayloadSkipped() if (
                    request.their_interest.eagerness != NOTIFY
                ):
                    acknowledged = request.items.entries_before(min(request.theirs.index, request.ours.index))
                    self._link.report.sent += acknowledged - feed.acknowledged
                    feed.acknowledged = acknowledged
                case events.Adjusted():
                    self._hungry[request] = feed
                case events.Cancelled(proof=proof) if proof:
                    self._intake.keep_proof(feed.name, proof)
                case events.Released():
                    del self._feeds[request.log][request]
                    if not self._feeds[request.log]:
                        del self._feeds[request.log]

    def wake(self, log: LogKey) -> None:
        self._hungry.update(self._feeds.get(log, {}))

    def advance(self, is_writable: bool) -> None:
        link = self._link
        if self._unanswered and not self._is_answering:
            requests, self._unanswered = [r for r in self._unanswered if not r.is_answered], []
            self._is_answering = True
            work = partial(read_answers, [(request.log, request.span) for request in requests])
            link.jobs.read(work, partial(self._answer, requests))
        if (
            self._hungry
            and is_writable
            and not self._is_reading
            and link.session.backlog < 2 * self._page_bytes
        ):
            taken = [self._hungry.pop(request) for request in list(islice(self._hungry, _FEEDS_PER_READ))]
            feeds = [feed for feed in taken if feed.request.is_open]
            self._is_reading = True
            read = partial(read_pages, [self._query(feed) for feed in feeds])
            link.jobs.read(read, partial(self._feed, feeds), all(feed.is_current for feed in feeds))

    @property
    def _page_bytes(self) -> int:
        return min(PAGE_BYTES, self._link.budget.window // 2)

    def _answer(self, requests: list[Request], answers: list[Answer | None]) -> None:
        self._is_answering = False
        session = self._link.session
        for request, answer in zip(requests, answers, strict=True):
            if request.is_answered:
                continue
            self._link.trace(
                "was asked for", request.span, "of", answer.log.name if answer else "a log not held"
            )
            if (
                answer is None
                or not self._link.may_get(answer.log.name)
                or not is_offered(self._link.ours, answer.log.name)
            ):
                session.cancel(request, Reason.REFUSED)
                continue
            # Kept also where `accept` cancels: the peer may answer that with a fork proof.
            feed = self._feeds.setdefault(request.log, {})[request] = _Feed(
                request, answer.log.id, answer.log.name
            )
            end = answer.end and min(answer.end, request.span.end or answer.end)
            if session.accept(request, Interest(NOTIFY), answer.held, end=end):
                self._hungry[request] = feed

    def _query(self, feed: _Feed) -> PageQuery:
        request, cursor = feed.request, feed.request.ours
        is_greedy = self._link.session.sender.is_greedy and cursor.apologized_at < 0
        runs = request.items.runs_from(cursor.index)
        return PageQuery(
            feed.log, runs, cursor.offset, request.their_interest, is_greedy, feed.part, self._page_bytes
        )

    def _feed(self, feeds: list[_Feed], pages: list[Page]) -> None:
        self._is_reading = False
        self._hungry = {feed.request: feed for feed in feeds[len(pages) :]} | self._hungry
        self._choose_compression()
        for feed, page in zip(feeds, pages, strict=False):
            if not feed.request.is_open:
                continue
            feed.is_current = not page.has_more
            if not self._link.may_get(feed.name):
                self._link.session.cancel(feed.request, Reason.REFUSED)
            elif page.proof and page.proof.position <= feed.request.items.last_seq:
                self._link.session.cancel(feed.request, page.proof)
            elif self._send(feed, page):
                self._hungry[feed.request] = feed
            elif feed.request.is_open:
                self._link.session.sender.idle(feed.request)

    def _send(self, feed: _Feed, page: Page) -> bool:
        """True if there is more to send at once."""
        request, session = feed.request, self._link.session
        if page.part_was_discarded:
            session.sender.apologize(request)
            feed.part = None
            return True
        rows, at = page.rows, 0
        while at < len(rows):
            if sent := session.sender.offer_run(request, map(rows.__getitem__, range(at, len(rows)))):
                at, feed.part = at + sent, None
                continue
            seq, _, encoded, payload = rows[at]
            item = request.next_to_send
            if item is None or item.seq != seq:
                return item is not None  # the peer has changed the range since we read
            if session.sender.offer(request, bamboo.decode(encoded), payload):
                at, feed.part = at + 1, None
                continue
            if payload is None and page.top > seq:
                session.cancel(request, Reason.PAYLOAD_MISSING)
            elif payload and page.part and seq == page.top:
                feed.part = page.part
            return bool(payload)
        return page.has_more

    def _choose_compression(self) -> None:
        link, (since, bytes_then) = self._link, self._rate_mark
        writer = link.session.sender.writer
        if link.options.compression == "auto" and link.now >= since + _RATE_SECONDS:
            writer.compress = (writer.payload_bytes - bytes_then) / (
                link.now - since
            ) < _FAST_LINK_BYTES_PER_SECOND
            self._rate_mark = (link.now, writer.payload_bytes)
