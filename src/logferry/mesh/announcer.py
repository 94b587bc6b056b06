"""Telling the peer our heads: first each shared log that may differ, then each one again when it changes."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.scopes import EVERYTHING, Scope, covers
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh.companions import shared_scopes
from logferry.mesh.context import NOTES, Context, Fetch
from logferry.mesh.messages import MAX_HEADS, MAX_SCOPES, Head, Heads, Interests, Listed
from logferry.mesh.planner import has_pool
from logferry.replica.acknowledgements import missed_spans
from logferry.replica.doubts import may_have_doubts
from logferry.replica.handovers import passed_on
from logferry.replica.strands import first_stranded
from logferry.store import Store
from logferry.store.logs import StoredLog

_LONGEST_MISSED = 1024  # a span is read to its end for each head, and a late follower may lack a million
_QUEUED_BYTES = 1024  # below which heads may join the notes that wait


def read_interests(store: Store, owner: bytes, fetch: Fetch | None) -> Interests:
    if fetch:
        return Interests(frozenset(), frozenset([fetch.scope]), passed_on(store))
    offers = [Scope(None, owner), *store.interests.offers(MAX_SCOPES)]
    wants = [follow.scope for follow in store.interests.follows(MAX_SCOPES + 1)]
    return Interests(_at_most_the_limit(offers), _at_most_the_limit(wants), passed_on(store))


def is_shared(ours: Interests, theirs: Interests, name: LogName) -> bool:
    """Whether the peer should hear our head: it wants the log, or it offers the log and we want it."""
    return covers(ours.offers, name) and (
        covers(theirs.wants, name) or (covers(theirs.offers, name) and covers(ours.wants, name))
    )


class _Page(NamedTuple):
    heads: list[Head]
    through: int
    is_last: bool
    has_strands: bool
    doubtful: list[LogName]


class Announcer:
    """Walks the logs in the order of their last change, so a slow peer costs one number, not a queue."""

    def __init__(self, link: Context, on_strands: Callable[[bool, list[LogName]], None]) -> None:
        self._link = link
        self._on_strands = on_strands
        self._through = 0
        self._differing: Iterator[LogKey] = iter(())
        self._has_news = True
        self._is_reading = False
        self.has_listed = False
        self._restarts = 0

    @property
    def is_idle(self) -> bool:
        return not (self._has_news or self._is_reading)

    def wake(self) -> None:
        self._has_news = True

    def restart(self, differing: Iterable[LogKey] = (), as_of: int = 0) -> None:
        """Name these logs, and then all that have changed since arrival `as_of`."""
        self._differing, self._through, self._has_news = iter(differing), as_of, True
        self._restarts += 1

    def advance(self) -> None:
        link = self._link
        if self._has_news and not self._is_reading and link.session.mux.queued(NOTES) < _QUEUED_BYTES:
            self._has_news, self._is_reading = False, True
            differing = list(islice(self._differing, MAX_HEADS))
            work = partial(
                _read_page, differing, self._through, link.ours, link.theirs, (link.owner, link.peer)
            )
            link.jobs.read(work, partial(self._announce, self._restarts))

    def _announce(self, restarts: int, page: _Page) -> None:
        link = self._link
        self._is_reading = False
        if restarts != self._restarts:
            return
        self._through = page.through
        self._has_news |= not page.is_last
        heads = [_as_understood(head, link) for head in page.heads if link.may_get(head.name)]
        count = MAX_HEADS // 4 if any(len(head.missed) > 1 for head in heads) else MAX_HEADS  # what fits
        for start in range(0, len(heads), count):
            link.send(Heads(heads[start : start + count]))
        self._on_strands(page.has_strands, page.doubtful)
        if not self.has_listed:
            link.report.expected += sum(head.top for head in heads if covers(link.theirs.wants, head.name))
            if page.is_last:
                self.has_listed = True
                link.send(Listed())


def _at_most_the_limit(scopes: list[Scope]) -> frozenset[Scope]:
    """Naming too much is harmless: a node still proposes only what it follows."""
    return frozenset([EVERYTHING] if len(scopes) > MAX_SCOPES or EVERYTHING in scopes else scopes)


def _authors(scopes: frozenset[Scope]) -> list[bytes] | None:
    """None if these scopes reach any author."""
    authors = [scope.author for scope in scopes if scope.author]
    return sorted(set(authors)) if len(authors) == len(scopes) else None


def _read_page(
    differing: list[LogKey],
    after: int,
    ours: Interests,
    theirs: Interests,
    ends: tuple[bytes, bytes],
    store: Store,
) -> _Page:
    authors = _authors(ours.offers)
    if authors is None:
        authors = _authors(theirs.offers | theirs.wants)
    if authors:
        authors = sorted({*authors, *ends})
    room = MAX_HEADS - len(differing)
    changed = store.logs.changed_after(after, room, authors) if room else []
    # One that has changed since has its turn among the changes.
    differ = [log for log in map(store.logs.get, differing) if log]
    logs = [log for log in differ if log.changed <= after] + changed
    # The difference may lie in the author's statements alone.
    for author in dict.fromkeys(log.name.author for log in differ):
        if not covers(shared_scopes(ours, theirs, ends), LogName(author, STATEMENTS)):
            logs += store.logs.statements_of(author)
    told = {each.id: each for log in logs for each in _to_tell(store, log, ours, theirs, ends)}
    heads = [_head(store, log, peer=ends[1]) for log in told.values()]
    doubtful = [log.name for log in told.values() if may_have_doubts(log)]
    has_strands = any(log.branches or first_stranded(store, log) for log in told.values())
    return _Page(heads, changed[-1].changed if changed else after, len(changed) < room, has_strands, doubtful)


def _head(store: Store, log: StoredLog, peer: bytes) -> Head:
    """The peer hears just which payloads never came, so that one which it has lost too holds up no others."""
    head = Head.of(log)
    if head.height < head.top and not has_pool(store, log, head.tail_start):  # it goes as a strand
        head = head._replace(tail_start=min(1, head.height), top=head.height)
    if log.name.author == peer or log.pruned:
        return head._replace(missed=missed_spans(store, log))
    if (
        log.received < head.height
        and (follow := store.interests.follow_of(log.name))
        and follow.max_payload is None
    ):
        return head._replace(missed=missed_spans(store, log, _LONGEST_MISSED))
    return head


def _as_understood(head: Head, link: Context) -> Head:
    """Release 0.1.0 would ask for what is pruned, so it is told of a tail. An author needs its acknowledgement."""
    if not head.pruned or link.has_strands or head.name.author == link.peer:
        return head
    tail_start, top = (max(head.tail_start, head.pruned), head.top) if head.top >= head.pruned else (0, 0)
    return Head(
        head.name, b"", 0, 0, tail_start, top, head.refills, head.fork, max(head.dropped, head.pruned)
    )


def _to_tell(
    store: Store, log: StoredLog, ours: Interests, theirs: Interests, ends: tuple[bytes, bytes]
) -> list[StoredLog]:
    if is_shared(ours, theirs, log.name):
        return [log]
    if log.name.topic != STATEMENTS or not ours.offers:
        return []
    if covers(shared_scopes(ours, theirs, ends), log.name):
        return [log]
    # The log that they accompany goes first, so that the peer can see why it wants them.
    shared = [other for other in store.logs.by_author(log.name.author) if is_shared(ours, theirs, other.name)]
    return [max(shared, key=lambda other: covers(theirs.wants, other.name)), log] if shared else []
