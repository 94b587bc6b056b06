"""The role of a link that replicates: it answers calls, and chooses between EBT and its fallback."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf

from logferry.errors import Violation
from logferry.formats.ssb import ids
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.finish import Ending
from logferry.mesh.ssb.history import HistoryClient, HistoryServer
from logferry.mesh.ssb.intake import Intake
from logferry.mesh.ssb.session import Session
from logferry.mesh.ssb.supply import Supply
from logferry.mesh.ssb.swarm import Swarm, View
from logferry.protocols.ssb import calls
from logferry.protocols.ssb.muxrpc import Call, Data, End, Event
from logferry.store import Store
from logferry.store.own import Side
from logferry.store.ssb_peers import SavedClock

OFFER_SECONDS = 5.0  # then a server asks for EBT itself
CLIENT_PATIENCE_SECONDS, SERVER_PATIENCE_SECONDS = 10.0, 2.0  # for an answer to our request for EBT
REOPEN_SECONDS = 30.0
MAX_SESSIONS_A_MINUTE = 10  # each costs the whole node a pass over its feeds
FULL_CLOCK_SECONDS = 24 * 3600


class Replication:
    """Unless it is live, it closes the link once both sides are known to hold all that they want of each other."""

    def __init__(self, swarm: Swarm, is_client: bool, is_live: bool, link: Context) -> None:
        self.peer = link.peer
        self.wake: Callable[[], None] = link.wake
        self._link = link
        self._swarm = swarm
        self._is_client = is_client
        self._is_live = is_live
        self._intake = Intake(link, swarm, self._spoiled)
        self._supply = Supply(link, swarm)
        self._server = HistoryServer(link, swarm)
        self._ending = Ending(link, swarm, self._intake, self._supply, self._server, self._confirmed)
        self._session: Session | None = None
        self._client: HistoryClient | None = None
        self._saved = SavedClock({}, 0)
        self._early: list[Event] | None = []  # until the home has been read
        self._is_finished = False
        self._request_at = self._fall_back_at = inf
        self._accepted_at = deque([-inf], MAX_SESSIONS_A_MINUTE)
        swarm.join(self)
        link.jobs.commit(partial(_load, swarm.reader(), link.peer), lambda loaded: self._start(*loaded))

    @property
    def deadline(self) -> float:
        own = min(self._request_at, self._fall_back_at, self._ending.deadline)
        return inf if self._early is not None else min(own, self._swarm.deadline)

    @property
    def wants_input(self) -> bool:
        return self._early is None and self._intake.has_room

    def handle(self, event: Event) -> None:
        if self._early is not None:
            self._early.append(event)
        elif isinstance(event, Data):
            self._on_data(*event)
        elif isinstance(event, End):
            self._on_end(*event)
        else:
            self._on_call(event)

    def advance(self) -> None:
        if self._early is not None:
            return
        now = self._link.now
        self._swarm.tick(now)
        if now >= self._request_at:
            self._request_session()
        if now >= self._fall_back_at:
            self._fall_back()
        self._intake.flush()
        if self._client:
            self._client.advance()
        if self._session:
            self._session.send_notes()
        self._supply.advance(self._server.take_due, *([self._session.take_due] if self._session else []))
        if not self._is_live:
            self._ending.judge(self._session, self._client)

    def finish(self) -> None:
        self._is_finished, self._client = True, None
        self._intake.flush()
        self._swarm.leave(self)
        self._ending.count_deliveries(self._session)
        self._end_session()

    def dismiss(self, reason: str) -> None:
        self._link.close(reason)
        self.wake()

    def feeds_grew(self, feeds: list[bytes]) -> None:
        self._server.feeds_grew(feeds)

    def graph_changed(self, newly_wanted: list[bytes]) -> None:
        try:
            if self._session:
                self._session.now_wanted(newly_wanted)
            if self._client:
                self._client.review(newly_wanted)
        except Violation as error:  # the caller is another link, or the home's watcher
            self.dismiss(str(error))

    def _start(self, view: View, saved: SavedClock, is_restored: bool) -> None:
        self._swarm.apply(view, self._link.now)
        if self._is_finished:
            return
        if not self._is_live:
            is_stranger, height = not saved.clock, self._swarm.height(self._swarm.own)
            seen = saved.clock.pop(self._swarm.own, height)  # that it is there is never taken on trust
            self._ending.checks_own_feed = is_restored or is_stranger or seen != height
        early, self._early, self._saved = self._early or [], None, saved
        if self._is_client:
            self._request_session()
        else:
            self._request_at = self._link.now + OFFER_SECONDS
        for event in early:
            if not self._is_finished:
                self.handle(event)

    def _on_call(self, call: Call) -> None:
        rpc = self._link.rpc
        match call.name, call.kind:
            case calls.REPLICATE, "duplex":
                self._accept_session(call)
            case calls.HISTORY, "source":
                self._server.open(call)
                if not (self._is_client or self._session):
                    self._fall_back()
            case "manifest", "async":
                rpc.answer(call.id, calls.MANIFEST)
            case "whoami", "async":
                rpc.answer(call.id, {"id": ids.feed_id(self._swarm.own)})
            case _:
                rpc.end(call.id, calls.unknown_method(call.name))

    def _on_data(self, stream: int, body: bytes) -> None:
        if self._session and stream == self._session.stream:
            if not self._session.has_heard:
                self._use_ebt()
            self._session.receive(body)
        elif self._client and stream in self._client.streams:
            self._client.receive(stream, body)
        else:
            self._ending.receive(stream, body)

    def _on_end(self, stream: int, error: str | None) -> None:
        if self._session and stream == self._session.stream:
            self._session_ended(self._session, error)
        elif self._client and stream in self._client.streams:
            self._client.end(stream, error)
        else:
            self._ending.end(stream)
            self._server.forget(stream)

    def _request_session(self) -> None:
        self._open_session(self._link.rpc.call(calls.REPLICATE, "duplex", calls.REPLICATE_OPTIONS))
        patience = CLIENT_PATIENCE_SECONDS if self._is_client else SERVER_PATIENCE_SECONDS
        self._fall_back_at = self._link.now + patience

    def _accept_session(self, call: Call) -> None:
        refusal = calls.replicate_refusal(call.args)
        if self._is_client and self._session and not self._session.has_heard and not self._client:
            refusal = refusal or "the client's own request is on its way"  # or each would replace the other
        if refusal:
            self._link.rpc.end(call.id, refusal)
            return
        self._count_session()
        if self._session:
            self._link.rpc.end(self._session.stream, "reconnected to peer")
            self._end_session()
        self._open_session(call.id)
        self._use_ebt()

    def _count_session(self) -> None:
        if self._link.now < self._accepted_at[0] + 60:
            raise Violation(
                "ebt-session-rate", f"the peer opened over {MAX_SESSIONS_A_MINUTE} EBT sessions in a minute"
            )
        self._accepted_at.append(self._link.now)

    def _open_session(self, stream: int) -> None:
        self._request_at = inf
        self._session = Session(self._link, self._swarm, self._intake, stream, self._saved.clock)
        for feed in self._intake.spoiled:
            self._session.distrust(feed)

    def _session_ended(self, session: Session, error: str | None) -> None:
        if error and not session.has_heard:
            self._end_session()
            self._fall_back()
        elif error and self._is_live:
            # Usually another link of this key has replaced it, and to reopen at once would end that one.
            self._end_session()
            self._link.warnings.append(f"the peer ended the EBT session: {error}")
            self._request_at = self._link.now + REOPEN_SECONDS
        elif session.has_heard and self._is_live:
            self._link.close(None)
        else:
            self._link.close(f"the peer ended the EBT session: {error or 'it may block this node'}")

    def _end_session(self) -> None:
        session, self._session = self._session, None
        if session:
            self._saved = saved = self._saved._replace(clock=session.end())
            if session.has_heard:
                self._link.jobs.commit(lambda store, _: store.ssb_peers.save_clock(self.peer, *saved))

    def _use_ebt(self) -> None:
        self._link.report.method, self._fall_back_at, self._ending.receipts.has_clock = "ebt", inf, True
        if self._client:
            self._client.stop()
            self._client = None

    def _fall_back(self) -> None:
        self._link.report.method, self._ending.receipts.has_clock = calls.HISTORY, False
        self._request_at = self._fall_back_at = inf
        self._client = self._client or HistoryClient(
            self._link, self._swarm, self._intake, self._server, self._is_live
        )

    def _spoiled(self, feed: bytes) -> None:
        if self._session:
            self._session.distrust(feed)
        if self._client:
            self._client.review()

    def _confirmed(self, feed: bytes, seq: int) -> None:
        if self._session:
            self._session.confirm(feed, seq)


def _load(
    read_view: Callable[[Store], View], peer: bytes, store: Store, now: float
) -> tuple[View, SavedClock, bool]:
    """Run as a commit, so that it comes after the last link's saving of this clock."""
    saved = store.ssb_peers.clock(peer)
    is_fresh = saved and 0 <= now - saved.full_us / 1e6 < FULL_CLOCK_SECONDS
    clock = saved if saved and is_fresh else SavedClock({}, int(now * 1e6))
    return read_view(store), clock, Side.SSB in store.own.unrecovered()
