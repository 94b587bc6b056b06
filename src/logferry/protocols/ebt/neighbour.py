"""What a tree knows of one connected peer, and what it has yet to tell it."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Generic

from logferry.protocols.ebt.suppliers import F

# Notes wait a little, so that a burst needs few. The server waits longer, and so
# usually hears from the client first that its own note is not needed.
_CLIENT_NOTE_DELAY, _SERVER_NOTE_DELAY = 0.35, 0.7


@dataclass(slots=True)
class Channel:
    """One feed between us and one peer."""

    theirs: int | None = None  # only what the peer has stated or sent, never what we sent it
    told: int | None = None  # our last note's number
    has_answered: bool = False  # it has noted this feed on this connection
    is_declined: bool = False  # by its note
    is_eager: bool = False  # it has asked for messages
    awaits_word: bool = False  # its note was ahead of us, so it hears when we have caught up
    sent: int = 0
    sent_at: float = -inf
    moved: int = 0  # messages, both ways


class Neighbour(Generic[F]):
    def __init__(self, saved_clock: Mapping[F, int], is_client: bool) -> None:
        self.is_client = is_client
        self.has_spoken = self.has_heard = False
        self.channels = {feed: Channel(theirs=seq) for feed, seq in saved_clock.items() if seq >= 0}
        self.distrusted: set[F] = set()
        self.unsettled: set[F] = set()
        # Feeds with messages to send, in turn. A plain dict's first key gets slower with each that is deleted.
        self.hungry: OrderedDict[F, None] = OrderedDict()
        self.urgent: dict[F, None] = {}  # feeds to note now
        self.lazy: dict[F, None] = {}  # feeds to note at `deadline`, if that is still news
        self.deadline = inf
        self.stalled_on: F | None = None

    def channel(self, feed: F) -> Channel:
        return self.channels.get(feed) or self.channels.setdefault(feed, Channel())

    def note_soon(self, feed: F, now: float) -> None:
        self.lazy[feed] = None
        self.deadline = min(
            self.deadline, now + (_CLIENT_NOTE_DELAY if self.is_client else _SERVER_NOTE_DELAY)
        )

    def drop(self, feed: F) -> None:
        self.channels.pop(feed, None)
        self.hungry.pop(feed, None)
        self.lazy.pop(feed, None)
        self.unsettled.discard(feed)
