"""Offering our strands, and sending what the peer lacks of them."""

from collections import deque
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from logferry.errors import Violation
from logferry.formats import bamboo
from logferry.formats.scopes import covers
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh.companions import is_offered
from logferry.mesh.context import HEARSAY, NOTES, Context
from logferry.mesh.messages import Interests
from logferry.mesh.strands.notes import MAX_OFFERED, Answer, Delivery, Offer, Reply
from logferry.replica import Arrival, Piece, strands
from logferry.replica.strands import HASH_BYTES, Strand, Word
from logferry.store import Store
from logferry.store.files import read_piece

_LOGS_AT_ONCE = 64
_DELIVERY_BYTES = 128 << 10


class _Stage(Enum):
    IDLE = auto()
    OFFERED = auto()
    SENDING = auto()
    OFFERED_AGAIN = auto()  # for the receipt


class _Offered(NamedTuple):
    name: LogName
    strand: Strand
    word: Word


class _Owed(NamedTuple):
    name: LogName
    part: Strand
    max_size: int
    offset: int = 0  # into the first payload


class Giver:
    def __init__(self, link: Context) -> None:
        self._link = link
        self._stage = _Stage.IDLE
        self._has_news = True
        self._is_busy = False  # with a job
        self._through = 0  # the arrival number up to which changes have been looked at
        self._waiting: deque[_Offered] = deque()
        self._offered: list[_Offered] = []
        self._owed: deque[_Owed] = deque()

    @property
    def is_idle(self) -> bool:
        return self._stage is _Stage.IDLE and not (self._has_news or self._is_busy or self._waiting)

    def wake(self) -> None:
        self._has_news = True

    def restart(self) -> None:
        self._has_news, self._through = True, 0

    def advance(self) -> None:
        link = self._link
        if self._is_busy or link.session.mux.queued(NOTES):
            return
        if self._stage is _Stage.SENDING and self._owed:
            self._is_busy = True
            link.jobs.read(partial(_read_delivery, self._owed.popleft()), self._deliver)
        elif self._stage is _Stage.SENDING:
            self._offer(_Stage.OFFERED_AGAIN)
        elif self._stage is _Stage.IDLE and self._waiting:
            self._offered = [self._waiting.popleft() for _ in range(min(MAX_OFFERED, len(self._waiting)))]
            self._offer(_Stage.OFFERED)
        elif self._stage is _Stage.IDLE and self._has_news:
            self._has_news, self._is_busy = False, True
            work = partial(_read_strands, link.owner, link.peer, link.ours, link.theirs, self._through)
            link.jobs.read(work, partial(self._found, self._through))

    def hear(self, answer: Answer) -> None:
        link, is_awaited = self._link, self._stage in (_Stage.OFFERED, _Stage.OFFERED_AGAIN)
        if self._is_busy or not is_awaited or len(answer.replies) != len(self._offered):
            raise Violation("out-of-turn", "the peer answered an offer that we had not made")
        link.report.sent += answer.stored
        if answer.problem:
            link.problem(HEARSAY + answer.problem)
        self._is_busy = True
        link.jobs.commit(partial(_record, link.peer, self._offered, answer.replies), self._recorded)

    def _found(self, after: int, page: tuple[list[_Offered], int, bool]) -> None:
        offered, through, has_more = page
        self._is_busy = False
        self._has_news |= has_more
        if after == self._through:  # else it was restarted meanwhile
            self._through = through
        self._waiting += (each for each in offered if each.name.author not in self._link.hidden)

    def _offer(self, stage: _Stage) -> None:
        self._stage = stage
        self._link.send(Offer([(name, word) for name, _, word in self._offered]))

    def _recorded(self, owed: list[_Owed]) -> None:
        self._is_busy = False
        self._owed = deque(owed if self._stage is _Stage.OFFERED else ())
        self._stage = _Stage.SENDING if self._owed else _Stage.IDLE

    def _deliver(self, read: tuple[Delivery, _Owed | None]) -> None:
        delivery, rest = read
        self._is_busy = False
        if delivery.name.author not in self._link.hidden:
            self._link.send(delivery)
            self._owed.extendleft([rest] if rest else [])


def _read_strands(
    owner: bytes, peer: bytes, ours: Interests, theirs: Interests, after: int, store: Store
) -> tuple[list[_Offered], int, bool]:
    def is_due(name: LogName) -> bool:
        if not is_offered(ours, name):
            return False
        if covers(theirs.wants, name) or name.topic != STATEMENTS:
            return covers(theirs.wants, name)
        others = store.logs.by_author(name.author)
        return name.author in (owner, peer) or any(covers(theirs.wants, other.name) for other in others)

    logs = store.logs.branched_after(after, _LOGS_AT_ONCE)
    offered = [
        _Offered(log.name, strand, Word(strand.first, strand.last, tip.hash[:HASH_BYTES]))
        for log in logs
        if is_due(log.name)
        for strand in strands.strands_of(store, owner, log)
        if (tip := store.entries.get(strand.branch, strand.last))
    ]
    return offered, logs[-1].changed if logs else after, len(logs) == _LOGS_AT_ONCE


def _record(
    peer: bytes, offered: list[_Offered], replies: list[Reply], store: Store, now: float
) -> list[_Owed]:
    store.peers.introduce(peer, round(now * 1e6))
    for each in offered:
        strands.unsay(store, peer, each.strand)
    offsets = {}
    for index, (each, reply) in enumerate(zip(offered, replies, strict=True)):
        if trunk := store.logs.get(each.name.key):
            for word in strands.note(store, peer, trunk, reply.words):
                offsets.update({(index, first): word.offset for first, _ in word.missed[:1]})
    owed = []
    for index, ((name, strand, _), reply) in enumerate(zip(offered, replies, strict=True)):
        wanted = strand._replace(first=max(strand.first, reply.first), last=min(strand.last, reply.last))
        if wanted.first <= wanted.last:
            parts = strands.owed(store, wanted, store.branches.of_peer(peer, strand.branch))
            owed += [_Owed(name, part, reply.max_size, offsets.get((index, part.first), 0)) for part in parts]
    return owed


def _read_delivery(owed: _Owed, store: Store) -> tuple[Delivery, _Owed | None]:
    """With what is left for the next. A payload in a file goes a piece at a time, and ends its delivery."""
    name, part, max_size, offset = owed
    arrivals, following = [], part.last + 1
    for row in store.entries.page(*part, _DELIVERY_BYTES):
        entry, payload = bamboo.decode(row.encoded), row.payload if row.size <= max_size else None
        offset, following = offset if row.seq == part.first and offset < row.size else 0, row.seq + 1
        if payload is None or isinstance(payload, bytes):
            arrivals.append(Arrival(entry, payload))
            offset = 0
            continue
        data = read_piece(payload, offset, min(_DELIVERY_BYTES, row.size - offset))
        arrivals.append(Arrival(entry, Piece(offset, data) if data else None))
        offset += len(data) if data else row.size
        following, offset = (row.seq, offset) if offset < row.size else (following, 0)
        break
    rest = owed._replace(part=part._replace(first=following), offset=offset)
    return Delivery(name, arrivals), rest if following <= part.last else None
