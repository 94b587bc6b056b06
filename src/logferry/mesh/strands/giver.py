"""Offering our strands, and sending what the peer lacks of them."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from logferry.formats import bamboo
from logferry.formats.scopes import covers
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.mesh.companions import is_offered
from logferry.mesh.context import HEARSAY, Context
from logferry.mesh.messages import Head, Interests
from logferry.mesh.rounds import Rounds
from logferry.mesh.strands.notes import MAX_OFFERED, Answer, Delivery, Offer, Reply
from logferry.replica import Arrival, Piece, strands
from logferry.replica.acknowledgements import MAX_MISSED, Acknowledgement
from logferry.replica.doubts import doubted
from logferry.replica.strands import HASH_BYTES, Strand, Word
from logferry.store import Store
from logferry.store.files import read_piece

_LOGS_AT_ONCE = 64
_DELIVERY_BYTES = 128 << 10
_MAX_REMEMBERED = 100_000  # heads; the rest wait for another link
_NOTHING = Acknowledgement(b"", 0, 0, ())


class _Offered(NamedTuple):
    name: LogName
    strand: Strand
    word: Word


class _Owed(NamedTuple):
    name: LogName
    part: Strand
    max_size: int
    offset: int = 0  # into the first payload


class Giver(Rounds[_Offered, _Owed]):
    def __init__(self, link: Context) -> None:
        super().__init__(link, MAX_OFFERED)
        self._through = 0  # the arrival number up to which changes have been looked at
        self._early: (
            dict[LogName, Acknowledgement] | None
        ) = {}  # the peer's heads, until both sides have listed
        self._doubtful: set[LogName] = set()  # whatever the peer holds
        self._unexamined: dict[LogName, Acknowledgement] = {}

    def told(self, has_strands: bool, doubtful: list[LogName]) -> None:
        """Of the heads that we have just sent."""
        self._has_news |= has_strands
        self._doubtful.update(doubtful)
        if self._early is not None:
            self._unexamined |= {name: self._early.get(name, _NOTHING) for name in doubtful}

    def hear_head(self, head: Head) -> None:
        said = head.acknowledgement
        if self._early is not None and len(self._early) < _MAX_REMEMBERED:
            self._early[head.name] = said
        is_doubtful = head.pruned or len(head.missed) == MAX_MISSED or head.name in self._doubtful
        if is_doubtful and self._link.has_strands and len(self._unexamined) < _MAX_REMEMBERED:
            self._unexamined[head.name] = said

    def examine_heads(self) -> None:
        """Once both sides have listed their logs."""
        self._early = None
        self._has_news |= bool(self._unexamined)

    def restart(self) -> None:
        self._through = 0
        self.wake()

    def hear(self, answer: Answer) -> None:
        link, offered = self._link, self._answered(len(answer.replies))
        link.report.sent += answer.stored
        if answer.problem:
            link.problem(HEARSAY + answer.problem)
        link.jobs.commit(partial(_record, link.peer, offered, answer.replies), self._recorded)

    def _find(self) -> None:
        link, after = self._link, self._through
        names = list(islice(self._unexamined, _LOGS_AT_ONCE if self._early is None else 0))
        heads = [(name, self._unexamined.pop(name)) for name in names]

        def found(page: tuple[list[_Offered], int, bool]) -> None:
            offered, through, has_more = page
            if after == self._through:  # else it was restarted meanwhile
                self._through = through
            self._found((each for each in offered if link.may_get(each.name)), has_more)

        link.jobs.read(
            partial(_read_strands, link.owner, link.peer, link.ours, link.theirs, after, heads), found
        )

    def _offer(self, offered: list[_Offered]) -> None:
        self._link.send(Offer([(name, word) for name, _, word in offered]))

    def _read(self, owed: _Owed, then: Callable[[_Owed | None], None]) -> None:
        def deliver(read: tuple[Delivery, _Owed | None]) -> None:
            if may_get := self._link.may_get(owed.name):
                self._link.send(read[0])
            then(read[1] if may_get else None)

        self._link.jobs.read(partial(_read_delivery, owed), deliver)


def _read_strands(
    owner: bytes,
    peer: bytes,
    ours: Interests,
    theirs: Interests,
    after: int,
    heads: list[tuple[LogName, Acknowledgement]],
    store: Store,
) -> tuple[list[_Offered], int, bool]:
    def is_due(name: LogName) -> bool:
        if not is_offered(ours, name):
            return False
        if covers(theirs.wants, name) or name.topic != STATEMENTS:
            return covers(theirs.wants, name)
        others = store.logs.by_author(name.author)
        return name.author in (owner, peer) or any(covers(theirs.wants, other.name) for other in others)

    logs = store.logs.branched_after(after, _LOGS_AT_ONCE)
    found = [(log.name, strands.strands_of(store, owner, log)) for log in logs if is_due(log.name)]
    for name, said in heads:
        if is_due(name) and (log := store.logs.get(name.key)):
            found.append((name, doubted(store, owner, log, peer, said)))
    offered = [
        _Offered(name, strand, Word(strand.first, strand.last, tip.hash[:HASH_BYTES]))
        for name, some in found
        for strand in some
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
