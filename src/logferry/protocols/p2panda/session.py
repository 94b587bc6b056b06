"""One accepted sync request: compare, exchange entries, then end or go live."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from logferry.errors import UsageError, Violation
from logferry.formats.p2panda import records
from logferry.formats.p2panda.entries import MAX_ENTRY_BYTES
from logferry.formats.p2panda.operations import MAX_OPERATION_BYTES
from logferry.formats.varu64 import Malformed
from logferry.protocols.p2panda import comparison
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.heights import changed_since
from logferry.protocols.p2panda.index import View
from logferry.protocols.p2panda.reconciler import Difference

STALL_SECONDS = 60.0
LEAVE_SECONDS = 10.0
MAX_REMEMBERED_LOGS = 10_000

Snapshot = Callable[[tuple[str, ...]], View]  # our logs of these schemas, with their heights as values


class Wanted(NamedTuple):
    """Send each log's entries from `theirs + 1` to `ours` with `session.send`, then call `session.sent_all`.

    Where the two are equal the log may have forked: send its newest entry, or both of a known fork's.
    """

    session: "Session"
    logs: Iterator[Difference]


class Arrived(NamedTuple):
    """It decodes, and its schema is one of the session's. Its signature and its place are yet to be judged."""

    session: "Session"
    record: records.SignedOperation


class Live(NamedTuple):
    """Both sides have sent all that they had, and stay to send what they gain."""

    session: "Session"


class Ended(NamedTuple):
    session: "Session"
    problem: str | None


class Ignored(NamedTuple):
    """A message was dropped, as the protocol allows. Worth a line in a log."""

    reason: str


SessionEvent = Wanted | Arrived | Live | Ended | Ignored


class Session:
    """Callers use `send`, `sent_all`, `leave` and the plain attributes. The rest is the replicator's."""

    def __init__(
        self,
        request: m.SyncRequest,
        snapshot: Snapshot,
        emit: Callable[[SessionEvent], None],
        now: float,
        *,
        is_acceptor: bool,
        wants_live: bool,
    ) -> None:
        self.id = request.session
        self.schema_ids = request.schema_ids
        self.mode = m.Mode(request.mode)
        self.is_acceptor = is_acceptor
        self.is_live = False
        self.has_ended = False
        self.queued_bytes = 0
        self._snapshot = snapshot
        self._emit = emit
        self._wants_live = wants_live
        self._told = snapshot(self.schema_ids)  # the peer has all of this, once what is wanted has been sent
        self._comparison: comparison.Comparison | None = comparison.begin(
            self.mode, self._told, is_acceptor=is_acceptor, session=self.id
        )
        self._has_compared = False
        self._is_supplying = False
        self._has_news = False
        self._entries: deque[tuple[bytes, bytes]] = deque()
        self._heard: OrderedDict[m.Bound, int] = OrderedDict()  # heights that the peer has shown us
        self._our_done: bool | None = None  # the flag in each side's last SyncDone
        self._their_done: bool | None = None
        self.active_at = now

    def send(self, entry: bytes, operation: bytes) -> None:
        """Queue an entry in answer to `Wanted`. Pause while `queued_bytes` is high."""
        if self.has_ended:
            return
        if not self._is_supplying:
            raise UsageError("entries are sent between a Wanted event and sent_all()")
        if len(entry) > MAX_ENTRY_BYTES or len(operation) > MAX_OPERATION_BYTES:
            raise UsageError("the entry or its operation is too large for a p2panda message")
        self._entries.append((entry, operation))
        self.queued_bytes += len(entry) + len(operation)

    def sent_all(self) -> None:
        self._is_supplying = False
        self._look_for_news()

    def leave(self) -> None:
        """Exit live mode, or stay out of it, after sending what is already wanted."""
        self._wants_live = False

    @property
    def deadline(self) -> float | None:
        if self._is_supplying or self._entries or self._owes_done() or (self.is_live and self._our_done):
            return None
        return self.active_at + (LEAVE_SECONDS if self.is_live else STALL_SECONDS)

    def expire(self) -> None:
        # The specification has no answer to an exit, so a peer need not give one.
        self.end(None if self.is_live else f"the peer said nothing for {STALL_SECONDS:.0f} seconds")

    def end(self, problem: str | None) -> None:
        self.has_ended, self.is_live = True, False
        self._entries.clear()
        self.queued_bytes = 0
        self._emit(Ended(self, problem))

    def changed(self) -> None:
        self._has_news = True
        self._look_for_news()

    def receive(self, message: m.Entry | m.SyncDone | m.Have | m.RangeMessage, now: float) -> None:
        self.active_at = now
        if isinstance(message, m.Entry):
            self._on_entry(message)
        elif isinstance(message, m.SyncDone):
            self._on_done(message.live)
        elif self._comparison is None:
            raise Violation("out-of-turn", "the peer went on comparing logs in live mode")
        else:
            comparison.feed(self._comparison, message)
            self._conclude()

    def next_message(self, now: float) -> m.Message | None:
        message: m.Message | None = self._comparison.next_message() if self._comparison else None
        if message:
            self._conclude()
        elif self._entries:
            entry, operation = self._entries.popleft()
            self.queued_bytes -= len(entry) + len(operation)
            message = m.Entry(self.id, entry, operation)
        elif self._owes_done():
            self._our_done = self._wants_live
            message = m.SyncDone(self.id, self._wants_live)
            self._settle()
        if message:
            self.active_at = now
        return message

    def _owes_done(self) -> bool:
        if self._is_supplying or not self._has_compared:
            return False
        return self._our_done is None or (self.is_live and self._our_done and not self._wants_live)

    def _conclude(self) -> None:
        if self._comparison and self._comparison.is_finished and not self._has_compared:
            self._has_compared = True
            self._want(log for log in self._comparison.differences() if log.ours >= log.theirs)

    def _want(self, logs: Iterator[Difference]) -> None:
        self._is_supplying = True
        self._emit(Wanted(self, logs))

    def _on_entry(self, message: m.Entry) -> None:
        try:
            if message.operation is None:
                raise Malformed("it came without its operation")
            record = records.decode(message.entry, message.operation)
            if record.operation.schema_id not in self.schema_ids:
                raise Malformed("its schema is not one of the session's")
        except Malformed as error:
            self._emit(Ignored(f"an entry in session {self.id}: {error}"))
            return
        if self._wants_live:
            log = record.entry.log
            self._heard[log] = max(record.entry.seq, self._heard.pop(log, 0))
            if len(self._heard) > MAX_REMEMBERED_LOGS:
                self._heard.popitem(last=False)
        self._emit(Arrived(self, record))

    def _on_done(self, live: bool) -> None:
        if self._comparison and self._comparison.expects_more:
            raise Violation("early-sync-done", "the peer was done before the logs had been compared")
        self._their_done = live and self._their_done is not False
        self._wants_live &= live
        self._settle()

    def _settle(self) -> None:
        flags = self._our_done, self._their_done
        if flags == (True, True):
            if not self.is_live:
                self.is_live = True
                self._comparison = None  # or its snapshot would stay for as long as the session
                self._emit(Live(self))
                self.changed()
        elif flags == (False, False) or not (None in flags or self.is_live):
            self.end(None)

    def _look_for_news(self) -> None:
        if self._has_news and self.is_live and self._wants_live and not self._is_supplying:
            earlier, self._told = self._told, self._snapshot(self.schema_ids)
            self._has_news = False
            if self._told.fingerprint() != earlier.fingerprint():
                self._want(self._unheard(changed_since(self._told, earlier)))

    def _unheard(self, logs: Iterator[Difference]) -> Iterator[Difference]:
        """Without what the peer itself has sent."""
        for log in logs:
            heard = self._heard.get(log[:2], 0)
            if log.ours <= log.theirs:  # it has not grown, so a fork has come to light
                yield log._replace(theirs=log.ours)
            elif log.ours > heard:
                yield log._replace(theirs=max(log.theirs, heard))
