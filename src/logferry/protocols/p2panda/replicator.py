"""Replication with one peer, a message at a time: announcements, requests, and their sessions."""

from collections import deque
from collections.abc import Iterable

from logferry.errors import UsageError
from logferry.formats.p2panda.ids import in_wire_order
from logferry.formats.varu64 import Malformed
from logferry.protocols.p2panda import events
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.codec import MAX_MESSAGE_BYTES, MAX_SCHEMA_IDS
from logferry.protocols.p2panda.requests import ANSWER_SECONDS, Request
from logferry.protocols.p2panda.session import STALL_SECONDS, Session, Snapshot

MAX_SESSIONS = 64  # that each side may have asked for at one time


class Replicator:
    """After any call, drain `next_event` and `next_message`, and call `wake` at `deadline`.

    The ids are the two peers' public keys; they settle crossing requests. `live` and `mode` say what
    we do with the peer's requests, and are the defaults for our own. A `Violation` ends the connection.
    """

    def __init__(
        self,
        our_id: bytes,
        their_id: bytes,
        snapshot: Snapshot,
        *,
        live: bool = False,
        mode: m.Mode = m.Mode.SET_RECONCILIATION,
    ) -> None:
        if our_id == their_id:
            raise UsageError("a node cannot replicate with itself")
        self.mode = mode  # of our requests; it drops to log height once the peer has answered only that
        self.ours = m.Announce(-1, ())
        self.theirs = m.Announce(-1, ())
        self._yields = our_id < their_id
        self._snapshot = snapshot
        self._live = live
        self._best_mode = mode
        self._has_announced = True
        self._requests: list[Request] = []
        self._sessions: dict[int, Session] = {}
        self._next_id = 0
        self._events: deque[events.Event] = deque()

    @property
    def shared(self) -> tuple[str, ...]:
        """The schemas that both sides announce."""
        return in_wire_order(set(self.ours.schema_ids).intersection(self.theirs.schema_ids))

    @property
    def sessions(self) -> list[Session]:
        return list(self._sessions.values())

    @property
    def is_idle(self) -> bool:
        return self._has_announced and not (self._requests or self._sessions)

    @property
    def deadline(self) -> float | None:
        deadlines = [each.deadline for each in self._requests] + [each.deadline for each in self.sessions]
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def announce(self, schema_ids: Iterable[str], unix_time: float) -> None:
        """Replace our interests. Sessions of a withdrawn schema finish what they are sending, and end."""
        announcement = m.Announce(max(int(unix_time), self.ours.timestamp + 1), _checked(schema_ids))
        self._withdraw(self.ours, announcement)
        self.ours, self._has_announced = announcement, False

    def request(
        self, schema_ids: Iterable[str], *, live: bool | None = None, mode: m.Mode | None = None
    ) -> None:
        """Sync schemas that the peer has announced. Does nothing if this very set is under way already."""
        wanted = _checked(schema_ids)
        if not wanted or not set(wanted) <= set(self.theirs.schema_ids):
            raise UsageError("a sync request names one or more schemas, all of which the peer has announced")
        if wanted in [each.schema_ids for each in self._requests] or self._is_syncing(wanted):
            return
        if len(self._requests) + sum(not session.is_acceptor for session in self.sessions) >= MAX_SESSIONS:
            raise UsageError(f"at most {MAX_SESSIONS} sync requests to one peer can be open at once")
        self._ask(wanted, self._live if live is None else live, self.mode if mode is None else mode)

    def changed(self) -> None:
        """Our snapshots may have gained something. Live sessions work out what, and ask for it."""
        for session in self.sessions:
            session.changed()

    def receive(self, message: m.Message, now: float) -> None:
        if isinstance(message, m.Announce):
            self._on_announce(message)
        elif isinstance(message, m.SyncRequest):
            self._on_request(message, now)
        elif session := self._sessions.get(message.session) or self._on_answer(message, now):
            session.receive(message, now)
            self._forget_if_ended(session)
        else:
            self._ignore(f"a message for session {message.session}, which is not open")

    def keep_waiting(self, now: float) -> None:
        """A long message is under way, in either direction, and holds up every session behind it."""
        for request in self._requests:
            if request.deadline is not None:
                request.deadline = max(request.deadline, now + ANSWER_SECONDS)
        for session in self._sessions.values():
            session.active_at = now

    def next_event(self) -> events.Event | None:
        return self._events.popleft() if self._events else None

    def next_message(self, now: float) -> m.Message | None:
        """Ask only while the transport has room: large answers are worked out as they are taken."""
        if not self._has_announced:
            self._has_announced = True
            return self.ours
        for request in self._requests:
            if unsent := request.unsent:
                patience = STALL_SECONDS if unsent.mode == m.Mode.LOG_HEIGHT else ANSWER_SECONDS
                request.unsent, request.deadline = None, now + patience
                return unsent
        for session in self._sessions.values():
            if message := session.next_message(now):
                self._sessions[session.id] = self._sessions.pop(session.id)  # sessions take turns
                self._forget_if_ended(session)
                return message
        return None

    def wake(self, now: float) -> None:
        for request in [
            each for each in self._requests if each.deadline is not None and each.deadline <= now
        ]:
            if m.Mode.LOG_HEIGHT in request.modes.values():
                self._give_up(request, "the peer did not answer")
            else:
                request.ask(self._new_id(), m.Mode.LOG_HEIGHT)
        for session in self.sessions:
            if session.deadline is not None and session.deadline <= now:
                session.expire()
                self._forget_if_ended(session)

    def close(self, reason: str) -> None:
        """The transport is gone. Whatever was under way is reported as failed."""
        for request in list(self._requests):
            self._give_up(request, reason)
        for session in self.sessions:
            session.end(reason)
        self._sessions.clear()

    def _on_announce(self, announcement: m.Announce) -> None:
        if announcement.version != m.VERSION:
            self._ignore(f"an announcement for version {announcement.version} of the protocol")
        elif announcement.timestamp <= self.theirs.timestamp:
            self._ignore("an announcement that is not newer than the last")
        else:
            self._withdraw(self.theirs, announcement)
            self.theirs = announcement
            self._events.append(events.Announced(announcement.schema_ids))

    def _withdraw(self, old: m.Announce, new: m.Announce) -> None:
        withdrawn = set(old.schema_ids).difference(new.schema_ids)
        for request in self._requests:
            request.wants_live &= withdrawn.isdisjoint(request.schema_ids)
        for session in self.sessions:
            if not withdrawn.isdisjoint(session.schema_ids):
                session.leave()

    def _on_request(self, request: m.SyncRequest, now: float) -> None:
        request = m.SyncRequest(request.session, request.mode, in_wire_order(request.schema_ids))
        self._next_id = max(self._next_id, request.session + 1)
        if objection := self._objection(request):
            self._ignore(f"sync request {request.session}: {objection}")
            return
        crossed = [ours for ours in self._requests if ours.crosses(request)]
        if crossed and not self._yields:
            return
        wants_live = self._live
        for ours in crossed:
            self._requests.remove(ours)
            if ours.schema_ids == request.schema_ids:
                wants_live = ours.wants_live
            else:
                self._ask(ours.schema_ids, ours.wants_live, ours.first_mode)
        accepted = m.SyncRequest(request.session, min(request.mode, self._best_mode), request.schema_ids)
        self._open(accepted, now, is_acceptor=True, wants_live=wants_live)

    def _objection(self, request: m.SyncRequest) -> str | None:
        if request.mode not in tuple(m.Mode):
            return f"mode {request.mode} is unknown"
        if not set(request.schema_ids) <= set(self.ours.schema_ids):
            return "it names a schema that we do not announce"
        if request.session in self._sessions or self._is_syncing(request.schema_ids):
            return "its id or its set of schemas is in use"
        if sum(session.is_acceptor for session in self.sessions) >= MAX_SESSIONS:
            return f"the peer has {MAX_SESSIONS} sessions open already"
        return None

    def _on_answer(
        self, message: m.Entry | m.SyncDone | m.Have | m.RangeMessage, now: float
    ) -> Session | None:
        request = next((ours for ours in self._requests if message.session in ours.modes), None)
        if request is None:
            return None
        self._requests.remove(request)
        mode = request.modes[message.session]
        if isinstance(message, m.Have) and request.first_mode is m.Mode.SET_RECONCILIATION:
            mode = self.mode = m.Mode.LOG_HEIGHT
        answered = m.SyncRequest(message.session, mode, request.schema_ids)
        return self._open(answered, now, is_acceptor=False, wants_live=request.wants_live)

    def _open(self, request: m.SyncRequest, now: float, *, is_acceptor: bool, wants_live: bool) -> Session:
        session = self._sessions[request.session] = Session(
            request, self._snapshot, self._events.append, now, is_acceptor=is_acceptor, wants_live=wants_live
        )
        return session

    def _ask(self, schema_ids: tuple[str, ...], wants_live: bool, mode: m.Mode) -> None:
        request = Request(schema_ids, wants_live, mode)
        request.ask(self._new_id(), mode)
        self._requests.append(request)

    def _new_id(self) -> int:
        """Above every id seen, so that a late message is never taken for part of a newer session."""
        while True:
            number = self._next_id % 2**64
            self._next_id = number + 1
            if number not in self._sessions and all(number not in ours.modes for ours in self._requests):
                return number

    def _is_syncing(self, schema_ids: tuple[str, ...]) -> bool:
        return any(session.schema_ids == schema_ids for session in self._sessions.values())

    def _give_up(self, request: Request, problem: str) -> None:
        self._requests.remove(request)
        self._events.append(events.Unanswered(request.schema_ids, problem))

    def _forget_if_ended(self, session: Session) -> None:
        if session.has_ended:
            del self._sessions[session.id]

    def _ignore(self, reason: str) -> None:
        self._events.append(events.Ignored(reason))


def _checked(schema_ids: Iterable[str]) -> tuple[str, ...]:
    try:
        ordered = in_wire_order(schema_ids)
    except Malformed as error:
        raise UsageError(str(error)) from None
    if len(ordered) > MAX_SCHEMA_IDS or sum(len(text) + 3 for text in ordered) > MAX_MESSAGE_BYTES - 32:
        raise UsageError(f"one message can name at most {MAX_SCHEMA_IDS} schemas, in at most 1 MiB")
    return ordered
