"""An EBT session: one duplex stream, joined to the node's broadcast tree."""

from collections.abc import Mapping
from math import inf

from logferry.formats.ssb import canonical, ids, messages
from logferry.formats.ssb.canonical import Invalid
from logferry.mesh.context import ONE_STALL_SECONDS
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.intake import Intake
from logferry.mesh.ssb.supply import Parcel
from logferry.mesh.ssb.swarm import MAX_FEEDS, Swarm
from logferry.protocols.ebt import Note
from logferry.protocols.ssb import calls


class Session:
    def __init__(
        self, link: Context, swarm: Swarm, intake: Intake, stream: int, saved_clock: Mapping[bytes, int]
    ) -> None:
        self.stream = stream
        self.has_heard = False
        self._link = link
        self._swarm = swarm
        self._tree = swarm.tree
        self._intake = intake
        self._seat = swarm.sit(link.peer, stream > 0, saved_clock, link.now)
        # JavaScript peers note a feed once a session, so what they said is kept in case we want it later.
        self._last_notes: dict[bytes, Note] = {}
        self._stalled_at = -inf

    @property
    def is_settled(self) -> bool:
        return self._tree.is_settled(self._seat)

    def unsettled(self) -> list[bytes]:
        return list(self._tree.unsettled(self._seat) or ())

    def clock(self) -> dict[bytes, int]:
        return self._tree.clock_of(self._seat)

    def receive(self, body: bytes) -> None:
        try:
            item = canonical.parse(body)
        except Invalid as error:
            raise Invalid(error.rule, f"the peer sent a frame that was refused, as {error}") from None
        if calls.is_message(item) and (position := messages.claimed_position(item)):
            feed, seq = position
            if self._tree.receive_message(self._seat, feed, seq, self._link.now) or (
                not seq and self._swarm.shares(feed, self._link.peer)
            ):
                self._intake.take(feed, seq, item, len(body))
        else:
            self._hear(calls.decode_notes(item))

    def send_notes(self) -> None:
        self._note_stall()
        if self._link.is_writable and (notes := self._tree.take_notes(self._seat, MAX_FEEDS)) is not None:
            self._link.rpc.send(self.stream, calls.encode_notes(notes))
            if len(notes) == MAX_FEEDS:
                self._link.wake()

    def take_due(self, limit: int) -> Parcel | None:
        due = self._tree.take_due(self._seat, self._link.now, limit)
        return Parcel(self.stream, *due) if due else None

    def now_wanted(self, feeds: list[bytes]) -> None:
        if notes := {feed: self._last_notes[feed] for feed in feeds if feed in self._last_notes}:
            self._tree.receive_notes(self._seat, notes, self._link.now)

    def confirm(self, feed: bytes, seq: int) -> None:
        self._tree.confirm(self._seat, feed, seq, self._link.now)

    def distrust(self, feed: bytes) -> None:
        self._tree.distrust(self._seat, feed, self._link.now)
        self._swarm.stir()

    def end(self) -> dict[bytes, int]:
        """Returns the clock to save."""
        return self._swarm.rise(self._seat, self._link.now)

    def _note_stall(self) -> None:
        link, feed = self._link, self._tree.take_stall(self._seat)
        if feed and link.now >= self._stalled_at + ONE_STALL_SECONDS:
            self._stalled_at = link.now
            link.report.unrecorded.append(f"the peer stalled on {ids.feed_id(feed)}, so another supplies it")

    def _hear(self, notes: dict[bytes, Note | None]) -> None:
        self.has_heard, report, swarm = True, self._link.report, self._swarm
        owed = sum(abs(n.seq - swarm.height(f)) for f, n in notes.items() if n and f in swarm.graph.wanted)
        report.expected = max(report.expected, owed)
        for feed, note in notes.items():
            if note is None:
                self._last_notes.pop(feed, None)
            elif len(self._last_notes) < MAX_FEEDS or feed in self._last_notes:
                self._last_notes[feed] = note
        self._tree.receive_notes(self._seat, notes, self._link.now)
        self._swarm.stir()
