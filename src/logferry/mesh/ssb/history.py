"""`createHistoryStream`, the older way to replicate: one stream for each feed, in each direction."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from logferry.errors import Violation
from logferry.formats.ssb import canonical, ids, messages
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.intake import Intake
from logferry.mesh.ssb.supply import Parcel
from logferry.mesh.ssb.swarm import Swarm
from logferry.protocols.ssb import calls
from logferry.protocols.ssb.muxrpc import MAX_OPEN_CALLS, Call

_AT_ONCE = 64  # streams that will end


@dataclass(slots=True)
class _Cursor:
    request: calls.History
    next: int
    last: int


class HistoryServer:
    """A stream costs only its cursor until the socket has room for its messages."""

    def __init__(self, link: Context, swarm: Swarm) -> None:
        self.stated: dict[bytes, int] = {}  # what the peer's calls show it to hold, of the feeds held here
        self._link = link
        self._swarm = swarm
        self._cursors: dict[int, _Cursor] = {}
        self._live: defaultdict[bytes, dict[int, None]] = defaultdict(dict)
        self._ready: OrderedDict[int, None] = OrderedDict()  # in turn

    @property
    def is_idle(self) -> bool:
        return not self._ready

    def open(self, call: Call) -> None:
        if (request := calls.decode_history(call.args)) is None:
            self._link.rpc.end(call.id, "createHistoryStream needs a feed's id, and whole numbers")
            return
        height = self._swarm.height(request.feed)
        first = request.first if request.wants_old else max(request.first, height + 1)
        last = messages.MAX_SEQ if request.is_live else height
        if request.limit is not None:
            last = min(last, first + request.limit - 1)
        if height:
            self.stated[request.feed] = request.first - 1
        if first > last or self._swarm.hides(request.feed, self._link.peer):
            self._link.rpc.end(call.id)
            return
        self._cursors[call.id] = _Cursor(request, first, last)
        self._live[request.feed][call.id] = None
        if first <= height:
            self._ready[call.id] = None

    def forget(self, stream: int) -> None:
        if cursor := self._cursors.pop(stream, None):
            self._ready.pop(stream, None)
            del self._live[feed := cursor.request.feed][stream]
            if not self._live[feed]:
                del self._live[feed]

    def feeds_grew(self, feeds: list[bytes]) -> None:
        for feed in feeds:
            self._ready.update(self._live.get(feed, {}))

    def came_from_peer(self, feed: bytes, seq: int) -> None:
        """So it is not sent back, and the peer is known to hold it."""
        self.stated[feed] = max(seq, self.stated.get(feed, 0))
        for stream in self._live.get(feed, ()):
            if (cursor := self._cursors[stream]).next == seq < cursor.last:
                cursor.next += 1

    def take_due(self, limit: int) -> Parcel | None:
        while self._ready:
            del self._ready[stream := next(iter(self._ready))]
            cursor = self._cursors[stream]
            request, first = cursor.request, cursor.next
            height = self._swarm.height(request.feed)
            if self._swarm.hides(request.feed, self._link.peer) or (not request.is_live and first > height):
                self.forget(stream)
                self._link.rpc.end(stream)
            elif first <= (last := min(cursor.last, height, first + limit - 1)):
                cursor.next = last + 1
                if is_final := last == cursor.last:
                    self.forget(stream)
                elif last < height:
                    self._ready[stream] = None
                return Parcel(
                    stream, request.feed, first, last, is_final, request.wants_keys, request.wants_values
                )
        return None


class HistoryClient:
    def __init__(
        self, link: Context, swarm: Swarm, intake: Intake, server: HistoryServer, is_live: bool
    ) -> None:
        self.streams: dict[int, bytes] = {}
        self.ended = 0
        self._link = link
        self._swarm = swarm
        self._intake = intake
        self._server = server
        self._is_live = is_live
        # Never empty, and old peers wait for a first call.
        self._waiting = OrderedDict.fromkeys(swarm.graph.wanted)
        self._has_warned = False

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self.streams)

    def advance(self) -> None:
        while self._waiting and len(self.streams) < (MAX_OPEN_CALLS if self._is_live else _AT_ONCE):
            del self._waiting[feed := next(iter(self._waiting))]
            if self._is_wanted(feed):
                options = calls.history_options(feed, self._swarm.height(feed) + 1, is_live=self._is_live)
                self.streams[self._link.rpc.call(calls.HISTORY, "source", options)] = feed
        if self._waiting and self._is_live and not self._has_warned:
            self._has_warned = True
            self._link.problem(
                f"this peer lacks EBT, so only {MAX_OPEN_CALLS} feeds come live; `sync` gets all"
            )

    def review(self, newly_wanted: Iterable[bytes] = ()) -> None:
        for stream in [stream for stream, feed in self.streams.items() if not self._is_wanted(feed)]:
            self._link.rpc.end(stream)
            del self.streams[stream]
        self._waiting |= dict.fromkeys(newly_wanted)

    def receive(self, stream: int, body: bytes) -> None:
        value, feed = canonical.parse(body), self.streams[stream]
        if (position := messages.claimed_position(value)) is None or position[0] != feed:
            raise Violation(
                "history-wrong-feed", f"the peer's history of {ids.feed_id(feed)} holds something else"
            )
        self._server.came_from_peer(*position)
        if not 0 < position[1] <= self._swarm.height(feed):
            self._intake.take(*position, value, len(body))

    def end(self, stream: int, error: str | None) -> None:
        feed = self.streams.pop(stream)
        self.ended += 1
        if error:
            self._link.problem(f"the peer would not give {ids.feed_id(feed)}: {error}")

    def stop(self) -> None:
        for stream in self.streams:
            self._link.rpc.end(stream)

    def _is_wanted(self, feed: bytes) -> bool:
        return self._swarm.shares(feed, self._link.peer) and feed not in self._intake.spoiled
