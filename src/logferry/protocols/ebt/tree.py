"""One node's part in the broadcast trees of all its feeds: notes and time in; notes and due messages out."""

from collections.abc import Callable, Mapping
from itertools import islice
from math import inf
from typing import Generic, NamedTuple

from logferry.errors import UsageError, Violation
from logferry.protocols.ebt.neighbour import Channel, Neighbour
from logferry.protocols.ebt.notes import Note
from logferry.protocols.ebt.suppliers import TIMEOUT_SECONDS, F, Suppliers

MAX_UNREAD_REFUSALS = 500_000  # answers about feeds that we do not replicate, which the peer has not taken
_RESEND_SECONDS = 30.0  # after this, what we sent is no longer taken to be on its way


class Due(NamedTuple, Generic[F]):
    feed: F
    first: int
    last: int


class Progress(NamedTuple):
    """Notes to be answered and messages to be moved, on the present connections."""

    start: int
    current: int
    total: int


class Tree(Generic[F]):
    """Peers go by the ids of their own feeds. It never sees a message: the caller stores and sends those."""

    def __init__(
        self, own: F, *, timeout: float = TIMEOUT_SECONDS, is_feed: Callable[[F], bool] = lambda _: True
    ) -> None:
        self.own = own
        self._is_feed = is_feed
        self._clock: dict[F, int] = {}
        self._follows: dict[F, None] = {}
        self._blocks: set[tuple[F, F]] = set()
        self._peers: dict[F, Neighbour[F]] = {}
        self._suppliers: Suppliers[F, F] = Suppliers(timeout)

    @property
    def clock(self) -> Mapping[F, int]:
        return self._clock

    @property
    def deadline(self) -> float:
        return min([self._suppliers.deadline, *(peer.deadline for peer in self._peers.values())])

    def request(self, feed: F, follow: bool, now: float) -> None:
        """Start or stop replicating a feed. Connected peers hear of either at once."""
        if not self._is_feed(feed) or follow == (feed in self._follows):
            return
        if follow:
            self._follows[feed] = None
        else:
            del self._follows[feed]
        for peer in self._peers:
            self._start_anew(peer, feed, now)

    def block(self, feed: F, peer: F, blocked: bool, now: float) -> None:
        """The author of `feed` blocks `peer`, so that feed moves neither to it nor from it."""
        if blocked != ((feed, peer) in self._blocks):
            self._blocks ^= {(feed, peer)}
            if peer in self._peers and feed in self._follows:
                self._start_anew(peer, feed, now)

    def is_blocked(self, peer: F) -> bool:
        """By us. Such a peer gets no feed at all, and the caller should end its connection."""
        return (self.own, peer) in self._blocks

    def appended(self, feed: F, seq: int, now: float) -> None:
        """The feed is on disk up to `seq`. Call it for each feed held, and after every commit."""
        self._clock[feed] = seq
        for peer in self._peers:
            if self._shares(peer, feed):
                self._review(peer, feed, now)

    def connect(
        self, peer: F, now: float, *, is_client: bool, saved_clock: Mapping[F, int] | None = None
    ) -> None:
        """`saved_clock` is from the last `disconnect`. Leave it out if either side may have lost data."""
        if peer in self._peers:
            raise UsageError("this peer is connected already")
        neighbour = self._peers[peer] = Neighbour(saved_clock or {}, is_client)
        for feed in self._follows:
            ours, saved = self._clock.get(feed, 0), neighbour.channels.get(feed)
            if self._shares(peer, feed) and not (ours and saved and saved.theirs == ours):
                self._ask(neighbour, feed)

    def disconnect(self, peer: F, now: float) -> dict[F, int]:
        """Returns the clock to save."""
        clock = self.clock_of(peer)
        for feed in self._peers.pop(peer).channels:
            self._suppliers.leave(peer, feed, now)
        self._switch(now)
        return clock

    def clock_of(self, peer: F) -> dict[F, int]:
        channels = self._peers[peer].channels.items()
        return {feed: channel.theirs for feed, channel in channels if channel.theirs is not None}

    def supplier(self, feed: F) -> F | None:
        return next((peer for peer in self._peers if self._suppliers.supplies(peer, feed)), None)

    def receive_notes(self, peer: F, notes: Mapping[F, Note | None], now: float) -> None:
        neighbour = self._peers[peer]
        neighbour.has_heard = True
        for feed, note in notes.items():
            if not self._shares(peer, feed):
                if note and self._is_feed(feed):
                    neighbour.urgent[feed] = None
            elif note is None:
                neighbour.drop(feed)
                neighbour.channels[feed] = Channel(is_declined=True)
                self._suppliers.leave(peer, feed, now)
            else:
                self._hear(peer, feed, note, now)
        self._switch(now)
        if len(neighbour.urgent) > len(self._follows) + MAX_UNREAD_REFUSALS:
            raise Violation("too-many-notes", "the peer keeps naming feeds, and does not read the answers")

    def receive_message(self, peer: F, feed: F, seq: int, now: float) -> bool:
        """True if the caller should check it and append it. Two peers may both bring one that is not yet stored."""
        neighbour = self._peers[peer]
        if not self._shares(peer, feed):
            return False
        channel = neighbour.channel(feed)
        channel.theirs = max(channel.theirs or 0, seq)
        channel.moved += 1
        if seq <= self._clock.get(feed, 0):
            return False
        neighbour.unsettled.add(feed)
        self._suppliers.delivered(peer, feed, now)
        return True

    def confirm(self, peer: F, feed: F, seq: int, now: float) -> None:
        """The peer has shown, by other means than a note, that it holds this much."""
        channel = self._peers[peer].channels.get(feed)
        if (
            channel
            and not channel.is_declined
            and self._shares(peer, feed)
            and seq <= self._clock.get(feed, 0)
        ):
            channel.theirs = max(channel.theirs or 0, seq)
            self._review(peer, feed, now)

    def distrust(self, peer: F, feed: F, now: float) -> None:
        """The peer sent a bad message of this feed. Until it reconnects, others supply that feed."""
        if peer in self._peers and self._shares(peer, feed):
            self._peers[peer].distrusted.add(feed)
            self._start_anew(peer, feed, now)

    def tick(self, now: float) -> None:
        self._suppliers.tick(now)
        self._switch(now)
        for peer, neighbour in self._peers.items():
            if neighbour.deadline <= now:
                neighbour.urgent |= dict.fromkeys(
                    feed for feed in neighbour.lazy if self._is_news(peer, feed)
                )
                neighbour.lazy, neighbour.deadline = {}, inf

    def take_notes(self, peer: F, limit: int | None = None) -> dict[F, Note | None] | None:
        """Send these, even if empty, before any message. A client says nothing until the server has spoken."""
        neighbour = self._peers[peer]
        if (neighbour.has_spoken and not neighbour.urgent) or (
            neighbour.is_client and not neighbour.has_heard
        ):
            return None
        neighbour.has_spoken = True
        return {feed: self._note(peer, feed) for feed in list(islice(neighbour.urgent, limit))}

    def take_due(self, peer: F, now: float, limit: int = 1) -> Due[F] | None:
        """Up to `limit` messages that the caller must now send, in order. Feeds take turns."""
        neighbour = self._peers[peer]
        while neighbour.hungry:
            feed = next(iter(neighbour.hungry))
            del neighbour.hungry[feed]
            channel, ours = neighbour.channels[feed], self._clock.get(feed, 0)
            held = max(channel.sent, channel.theirs or 0)
            if channel.is_eager and held < ours:
                channel.sent, channel.sent_at = min(ours, held + limit), now
                channel.moved += channel.sent - held
                if channel.sent < ours:
                    neighbour.hungry[feed] = None
                return Due(feed, held + 1, channel.sent)
        return None

    def take_stall(self, peer: F) -> F | None:
        """The last feed that it has lost by stalling, since the previous call."""
        neighbour = self._peers[peer]
        feed, neighbour.stalled_on = neighbour.stalled_on, None
        return feed

    def unsettled(self, peer: F) -> dict[F, int | None] | None:
        """The feeds on which the peer is not known to be level with us, with its number. None until it speaks."""
        neighbour = self._peers[peer]
        feeds = (feed for feed in neighbour.channels if feed in neighbour.unsettled)
        return {feed: neighbour.channels[feed].theirs for feed in feeds} if neighbour.has_heard else None

    def is_settled(self, peer: F) -> bool:
        """Each feed that we both replicate is equal, as far as the peer has said, and it has been told so."""
        neighbour = self._peers[peer]
        return neighbour.has_heard and neighbour.has_spoken and not (neighbour.unsettled or neighbour.urgent)

    def progress(self) -> Progress:
        done = owed = 0
        for peer, neighbour in self._peers.items():
            for feed, channel in neighbour.channels.items():
                ours = self._clock.get(feed, 0)
                done += channel.has_answered + channel.moved
                owed += not channel.has_answered and feed in neighbour.unsettled
                owed += max(0, (channel.theirs or 0) - ours) * self._suppliers.supplies(peer, feed)
                owed += max(0, ours - max(channel.sent, channel.theirs or 0)) * channel.is_eager
        return Progress(0, done, done + owed)

    def _shares(self, peer: F, feed: F) -> bool:
        is_blocked = self._blocks and ((feed, peer) in self._blocks or self.is_blocked(peer))
        return feed in self._follows and not is_blocked and feed not in self._peers[peer].distrusted

    def _ask(self, neighbour: Neighbour[F], feed: F) -> None:
        neighbour.channel(feed)
        neighbour.urgent[feed] = None
        neighbour.unsettled.add(feed)

    def _start_anew(self, peer: F, feed: F, now: float) -> None:
        """Forgets the peer's number too: one that has heard "not replicating" never offers the feed again."""
        neighbour = self._peers[peer]
        neighbour.drop(feed)
        neighbour.urgent[feed] = None
        if self._shares(peer, feed):
            self._ask(neighbour, feed)
        self._suppliers.leave(peer, feed, now)
        self._switch(now)

    def _hear(self, peer: F, feed: F, note: Note, now: float) -> None:
        neighbour = self._peers[peer]
        channel, ours = neighbour.channel(feed), self._clock.get(feed, 0)
        # Some peers drop a whole batch that holds a repeat, so messages on their way are never sent again.
        if note.seq < (channel.theirs or 0) or now >= channel.sent_at + _RESEND_SECONDS:
            channel.sent = 0
        if channel.told is None or (
            channel.has_answered and note == (channel.theirs, False) and note.seq < ours
        ):
            neighbour.urgent[feed] = (
                None  # its first note, or the same one again: it has forgotten our answer
            )
        channel.theirs, channel.is_eager = note
        channel.has_answered, channel.is_declined = True, False
        channel.awaits_word |= note.seq > ours
        self._review(peer, feed, now)

    def _review(self, peer: F, feed: F, now: float) -> None:
        neighbour = self._peers[peer]
        channel, ours = neighbour.channel(feed), self._clock.get(feed, 0)
        if channel.is_declined:
            return
        theirs = channel.theirs
        (neighbour.unsettled.discard if theirs == ours else neighbour.unsettled.add)(feed)
        was_supplier = self._suppliers.supplies(peer, feed)
        if theirs is not None and theirs > ours:
            if channel.has_answered and self._suppliers.ahead(peer, feed, now) and not was_supplier:
                neighbour.urgent[feed] = None
            return
        self._suppliers.level(peer, feed)
        if channel.is_eager and theirs != ours:
            neighbour.hungry[feed] = None
        elif channel.told != ours and (channel.awaits_word if was_supplier else channel.told in (None, 0)):
            neighbour.urgent[feed] = None  # the end of a catch-up, or the start of a tree
        else:
            neighbour.note_soon(feed, now)

    def _is_news(self, peer: F, feed: F) -> bool:
        channel, ours = self._peers[peer].channels[feed], self._clock.get(feed, 0)
        if channel.told == ours:
            return False
        if (channel.theirs or 0) < ours:
            return not channel.is_eager
        return channel.theirs == ours and (channel.awaits_word or self._suppliers.supplies(peer, feed))

    def _note(self, peer: F, feed: F) -> Note | None:
        neighbour = self._peers[peer]
        del neighbour.urgent[feed]
        if not self._shares(peer, feed):
            neighbour.drop(feed)
            return None
        channel = neighbour.channel(feed)
        channel.told = ours = self._clock.get(feed, 0)
        channel.awaits_word &= ours < (channel.theirs or 0)
        return Note(ours, self._suppliers.supplies(peer, feed))

    def _switch(self, now: float) -> None:
        for peer, feed, is_on in self._suppliers.take_switches():
            self._peers[peer].urgent[feed] = None
            if not is_on:
                self._peers[peer].stalled_on = feed
                self._review(peer, feed, now)  # if it is still ahead, it queues behind the others
