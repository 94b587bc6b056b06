"""Range-based set reconciliation: which of our logs the peer lacks, or holds with another value."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from logferry.errors import Violation
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.index import END, START, Item, View
from logferry.protocols.p2panda.rounds import IncomingRound, OpenRange, bound_of

BRANCHING = 16
LIST_UP_TO = 4


class Difference(NamedTuple):
    """One of our logs. Equal values mean that the lifts differ, for this log or one of a few beside it."""

    author: bytes
    log_id: int
    ours: int
    theirs: int  # 0 if the peer lacks the log


class _Reply(NamedTuple):
    """What to say of one range, worked out only when it is sent."""

    upper: bytes
    differing: View | None = None  # our items, where the fingerprints disagreed
    answer: list[Item] | None = None  # to the peer's list. With neither, the reply is Done


class Reconciler:
    """One side of one reconciliation. Pass each message to `receive`; send what `next_message` gives.

    The acceptor speaks first. Each side learns about the logs that it holds, and not about those it lacks.
    After a `Violation` it is of no further use.
    """

    def __init__(self, items: View, *, is_acceptor: bool, session: int = 0) -> None:
        self._items = items
        self._session = session
        self._changed: list[Difference] = []
        self._missing: list[View] = []
        self._open = deque([OpenRange(START, END, items, is_listed=False)])
        self._ranges_sent = 0
        self._incoming: IncomingRound | None = None
        self._replies: deque[_Reply] = deque()
        self._is_asked = False
        self._has_heard = False
        self._has_spoken = is_acceptor
        self._has_ended = is_acceptor and not items
        self._next: m.RangeMessage | None = None
        self._outgoing: Iterator[m.RangeMessage] = iter(())
        if self._has_ended:
            self._say([m.EmptySet(session, True)])
        elif is_acceptor:
            whole = m.Fingerprint(session, items.fingerprint(), m.ZERO)
            self._say([m.LowerBound(session), whole, m.Terminal(session)])

    @property
    def is_finished(self) -> bool:
        """The differences are complete, and nothing is left to send."""
        return self._has_ended and self._next is None

    @property
    def expects_more(self) -> bool:
        """Whether the peer still owes us a round."""
        return not self._has_ended

    @property
    def has_output(self) -> bool:
        return self._next is not None

    @property
    def missing_count(self) -> int:
        return sum(map(len, self._missing))

    def changed(self) -> list[Difference]:
        """The logs that both sides hold, and that differ, in order."""
        return sorted(self._changed)

    def missing(self) -> Iterator[Difference]:
        """The logs that the peer lacks, in order. They cost nothing until they are read."""
        for view in sorted(self._missing, key=lambda view: view.key_at(0)):
            for author, log_id, value, _ in view:
                yield Difference(author, log_id, value, 0)

    def differences(self) -> Iterator[Difference]:
        return heapq.merge(self.changed(), self.missing())

    def next_message(self) -> m.RangeMessage | None:
        message, self._next = self._next, next(self._outgoing, None)
        return message

    def receive(self, message: m.RangeMessage) -> None:
        is_first, self._has_heard = not self._has_heard, True
        if self._next is not None:
            raise Violation("out-of-turn", "the peer answered a round before its end")
        if isinstance(message, m.EmptySet) and is_first:
            self._on_empty_set(message)
        elif self._has_ended:
            raise Violation("out-of-turn", "the peer went on after reconciliation had ended")
        elif self._incoming is not None:
            self._on_range(self._incoming, message)
        elif isinstance(message, m.LowerBound) and message.bound == m.ZERO:
            self._incoming = IncomingRound(self._open, self._ranges_sent)
            self._open, self._ranges_sent, self._is_asked = deque(), 0, False
        else:
            raise Violation("round-incomplete", "the peer's round did not begin at the start of the set")

    def _on_empty_set(self, message: m.EmptySet) -> None:
        self._lacks(self._items)
        if message.can_respond and not (self._items or self._has_spoken):
            self._say([m.EmptySet(self._session, False)])
        self._has_ended = True

    def _on_range(self, incoming: IncomingRound, message: m.RangeMessage) -> None:
        differing = answer = None
        match message:
            case m.Fingerprint(_, fingerprint, upper):
                ours = incoming.take(upper, asks=True)
                self._is_asked = True
                differing = None if ours.fingerprint() == fingerprint else ours
            case m.Payload(_, item, can_respond, upper):
                incoming.add_item(item)
                if upper is None:
                    return
                named = self._compare(*incoming.take_listed(upper, asks=can_respond))
                self._is_asked |= can_respond
                answer = named if can_respond else None
            case m.EmptyPayload(_, upper):
                self._lacks(incoming.take(upper, asks=False))
            case m.Done(_, upper):
                incoming.skip(upper)
            case m.Terminal():
                incoming.finish()
                self._end_round()
                return
            case _:
                raise Violation("out-of-turn", "the peer began again in the middle of a round")
        self._queue(_Reply(incoming.position, differing, answer))

    def _queue(self, reply: _Reply) -> None:
        if self._replies and self._replies[-1][1:] == reply[1:] == (None, None):
            self._replies.pop()
        self._replies.append(reply)

    def _compare(self, ours: View, theirs: dict[bytes, int]) -> list[Item]:
        """Record how a range differs. Returns our items for the logs named, and the first other one."""
        both: list[Difference] = []
        named: list[Item] = []
        unnamed: list[View] = []
        for key, value in theirs.items():
            before, ours = ours.cut(key)
            same, ours = ours.cut(key + b"\0")
            unnamed.append(before)
            for item in same:
                named.append(item)
                both.append(Difference(item.author, item.log_id, item.value, value))
        unnamed = [view for view in (*unnamed, ours) if view]
        changed = [log for log in both if log.ours != log.theirs]
        lists_are_equal = len(both) == len(theirs) and not (changed or unnamed)
        self._changed += both if lists_are_equal else changed
        self._missing += unnamed
        # The extra item keeps the peer from taking the two lists for equal.
        return sorted([*named, next(iter(unnamed[0]))]) if unnamed else named

    def _lacks(self, ours: View) -> None:
        if ours:
            self._missing.append(ours)

    def _end_round(self) -> None:
        replies, self._replies, self._incoming = self._replies, deque(), None
        if not self._is_asked:
            self._has_ended = True
        elif self._items:
            self._say(self._round(replies))
        else:
            self._say([m.EmptySet(self._session, False)])
            self._has_ended = True

    def _say(self, messages: Iterable[m.RangeMessage]) -> None:
        self._has_spoken = True
        self._outgoing = iter(messages)
        self._next = next(self._outgoing)

    def _round(self, replies: deque[_Reply]) -> Iterator[m.RangeMessage]:
        yield m.LowerBound(self._session)
        lower = START
        while replies:
            upper, differing, answer = replies.popleft()
            self._ranges_sent += 1
            if differing is None and answer is None:
                yield m.Done(self._session, bound_of(upper))
            elif not differing:
                yield from self._list(answer or [], upper, can_respond=False)
            elif len(differing) <= LIST_UP_TO:
                self._open.append(OpenRange(lower, upper, differing, is_listed=True))
                yield from self._list(list(differing), upper, can_respond=True)
            else:
                yield from self._split(differing, lower, upper)
            lower = upper
        self._has_ended = not self._open
        yield m.Terminal(self._session)

    def _list(self, items: list[Item], upper: bytes, *, can_respond: bool) -> Iterator[m.RangeMessage]:
        if not items:
            yield m.EmptyPayload(self._session, bound_of(upper))
            return
        for item in items[:-1]:
            yield m.Payload(self._session, item[:3])
        yield m.Payload(self._session, items[-1][:3], can_respond, bound_of(upper))

    def _split(self, ours: View, lower: bytes, upper: bytes) -> Iterator[m.RangeMessage]:
        count = len(ours)
        pieces = min(BRANCHING, -(-count // LIST_UP_TO))
        for piece in range(1, pieces + 1):
            size = count * piece // pieces - count * (piece - 1) // pieces
            cut = ours.key_at(size) if piece < pieces else upper
            part, ours = ours.cut(cut)
            self._open.append(OpenRange(lower, cut, part, is_listed=False))
            yield m.Fingerprint(self._session, part.fingerprint(), bound_of(cut))
            lower = cut
