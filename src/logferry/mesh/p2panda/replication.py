"""Drives a `Replicator` over stream 2. The dialler keeps one session going, for all the schemas that are shared."""

from collections import deque
from functools import partial
from math import inf

from logferry.errors import PeerError
from logferry.formats import varu64
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.mesh.context import NOTES, Context
from logferry.mesh.envelopes.notes import Withheld
from logferry.mesh.messages import Carried
from logferry.mesh.p2panda.intake import Intake
from logferry.mesh.p2panda.schemas import HAS_SCHEMAS, TAKES_ANY, SchemaIndexes, Schemas
from logferry.mesh.p2panda.supply import Supply
from logferry.protocols.p2panda import Index, Mode, Replicator, View, events, union
from logferry.protocols.p2panda.index import key_of
from logferry.protocols.p2panda.messages import Message, SyncRequest

_MAX_QUEUED_BYTES = 64 << 10


class Replication:
    """Made once both Hellos are known. It stays silent unless they, or later news, show something to share."""

    def __init__(
        self,
        link: Context,
        indexes: SchemaIndexes,
        schemas: Schemas,
        their_features: tuple[str, ...],
        is_dialler: bool,
    ) -> None:
        self._link = link
        self._source = indexes
        self._schemas = schemas
        self._is_dialler = is_dialler
        # Roles, not keys, settle crossing requests: a copied home has its original's key.
        roles = (b"dialler", b"listener") if is_dialler else (b"listener", b"dialler")
        mode = Mode.SET_RECONCILIATION if link.options.reconciles else Mode.LOG_HEIGHT
        self._replicator = Replicator(*roles, self._snapshot, live=link.options.is_live, mode=mode)
        self._intake = Intake(link)
        self._supplies: list[Supply] = []
        self._inbox: deque[Message] = deque()
        self._indexes: dict[str, Index] = {}
        self._withheld: set[str] = set()
        self._is_reading = self._has_news = False
        ours, theirs = {*schemas.features}, {HAS_SCHEMAS, TAKES_ANY}.intersection(their_features)
        self.is_active = bool(ours and theirs and HAS_SCHEMAS in ours | theirs)
        self._awaits_announcement = self.is_active and (is_dialler or HAS_SCHEMAS in theirs)
        self._must_announce = self.is_active
        self._must_request = False

    @property
    def uncommitted(self) -> int:
        return self._intake.uncommitted

    @property
    def has_input(self) -> bool:
        return bool(self._inbox)

    @property
    def has_room(self) -> bool:
        return self._intake.has_room and not self._inbox

    @property
    def is_at_rest(self) -> bool:
        """Nothing is under way but live sessions that have nothing to send."""
        replicator = self._replicator
        is_pending = self._awaits_announcement or self._must_announce or self._must_request
        is_live = bool(replicator.sessions) and all(session.is_live for session in replicator.sessions)
        is_moving = self._inbox or self._supplies or self._intake.uncommitted
        return (replicator.is_idle or is_live) and not (is_pending or is_moving)

    @property
    def deadline(self) -> float:
        deadline = self._replicator.deadline
        return inf if deadline is None else deadline

    def hear(self, message: Message) -> None:
        self._must_announce |= not self.is_active
        self.is_active = True
        self._inbox.append(message)

    def schemas_changed(self, schemas: Schemas) -> None:
        if schemas != self._schemas:
            self._schemas = schemas
            self.is_active = self._must_announce = True

    def logs_changed(self) -> None:
        self._has_news = self._link.options.is_live

    def keep_waiting(self) -> None:
        self._replicator.keep_waiting(self._link.now)

    def tick(self) -> None:
        link = self._link
        if link.jobs.outstanding or link.session.mux.queued(NOTES):  # the delay is not the peer's silence
            self.keep_waiting()
        self._replicator.wake(link.now)

    def advance(self, is_writable: bool) -> None:
        if not self.is_active:
            return
        self._read_inbox()
        self._intake.flush()
        if self._must_announce and (self._is_dialler or not self._awaits_announcement):
            self._announce()
        if self._must_request and not self._awaits_announcement:
            self._request()
        if self._has_news and self._indexes:
            self._refresh(())
        # Only into an empty queue, which is when the native logs' heads get their turn too.
        may_write = is_writable and not self._link.session.mux.queued(NOTES)
        while self._write(may_write) | self._supply():
            pass
        if self._must_request and not (self._awaits_announcement or self._is_reading):
            self.advance(is_writable)

    def _read_inbox(self) -> None:
        self._handle_events()
        while self._inbox and self._intake.has_room:
            if isinstance(request := self._inbox[0], SyncRequest):
                if self._must_announce:
                    self._announce()
                served = set(request.schema_ids).intersection(self._replicator.ours.schema_ids)
                if not self._has_indexes(tuple(sorted(served))):
                    return
            self._replicator.receive(self._inbox.popleft(), self._link.now)
            self._handle_events()

    def _announce(self) -> None:
        replicator = self._replicator
        self._must_announce, self._must_request = False, self._is_dialler
        schema_ids, left_out = self._schemas.to_announce(replicator.theirs.schema_ids)
        if replicator.ours.timestamp < 0 or set(schema_ids) != set(replicator.ours.schema_ids):
            replicator.announce(schema_ids, 0)  # its timestamps only have to rise within this link
            if left_out:
                self._link.warnings.append(
                    f"{left_out} schemas are left out: one link carries {len(schema_ids)}"
                )
        self._link.report.schemas = replicator.shared

    def _request(self) -> None:
        shared = self._replicator.shared
        if self._has_indexes(shared):
            self._must_request = False
            for session in self._replicator.sessions:
                if session.schema_ids != shared:
                    session.leave()
            if shared:
                self._replicator.request(shared)

    def _write(self, is_writable: bool) -> bool:
        link, has_written = self._link, False
        while is_writable and link.session.mux.queued(NOTES) < _MAX_QUEUED_BYTES:
            if (message := self._replicator.next_message(link.now)) is None:
                break
            link.send(Carried(message))
            has_written = True
        return has_written

    def _supply(self) -> bool:
        """Whether one has finished, after which its session has more to say."""
        self._handle_events()
        for supply in self._supplies:
            supply.advance()
        before, self._supplies = self._supplies, [each for each in self._supplies if not each.is_done]
        return len(before) > len(self._supplies)

    def _handle_events(self) -> None:
        for event in iter(self._replicator.next_event, None):
            match event:
                case events.Arrived(session, record):
                    self._intake.take(session, record)
                case events.Wanted(session, logs):
                    self._supplies.append(Supply(self._link, session, logs))
                case events.Announced():
                    self._awaits_announcement, self._must_announce = False, True
                case events.Live():
                    self._must_request = self._is_dialler
                case events.Ended(session, problem):
                    self._intake.forget(session)
                    self._ended(session.schema_ids, problem)
                case events.Unanswered(schema_ids, problem):
                    self._ended(schema_ids, problem)
                case events.Ignored(reason):
                    self._link.warnings.append(f"ignored {reason}")

    def _ended(self, schema_ids: tuple[str, ...], problem: str | None) -> None:
        if problem and schema_ids == self._replicator.shared:
            raise PeerError(f"p2panda's logs were not synced: {problem}")
        self._must_request |= self._is_dialler and self._link.options.is_live

    def _has_indexes(self, schema_ids: tuple[str, ...]) -> bool:
        if lacking := tuple(each for each in schema_ids if each not in self._indexes):
            self._refresh(lacking)
        return not lacking

    def _refresh(self, more: tuple[str, ...]) -> None:
        if not self._is_reading:
            self._is_reading, self._has_news = True, False
            schema_ids = sorted({*self._indexes, *more})
            self._link.jobs.read(partial(self._source.read, schema_ids), self._refreshed)

    def _refreshed(self, indexes: dict[str, Index]) -> None:
        self._is_reading = False
        self._indexes = indexes
        self._replicator.changed()

    def _in_sight(self, schema_id: str) -> View:
        """A member needs the definitions to write at all."""
        link, index = self._link, self._indexes[schema_id]
        if schema_id in DEFINITIONS or not link.sight.isdisjoint([EVERYTHING, Scope(schema_id)]):
            return index
        authors = sorted(scope.author for scope in link.sight if scope.author and scope.topic is None)
        seen = union(index.by_author(author) for author in authors)
        if len(seen) < len(index) and schema_id not in self._withheld:
            self._withheld.add(schema_id)
            link.report.withholds = True
            link.send(Withheld(schema_id))
        return seen

    def _snapshot(self, schema_ids: tuple[str, ...]) -> View:
        rest, shown = union(map(self._in_sight, schema_ids)), []
        for author in sorted(self._link.hidden):
            before, rest = rest.cut(key_of(author, 0))
            rest = rest.cut(key_of(author, varu64.MAX) + b"\0")[1]
            shown.append(before)
        return union([*shown, rest])
