"""What a replicator tells its caller."""

from typing import NamedTuple

from logferry.protocols.p2panda.session import Arrived, Ended, Ignored, Live, SessionEvent, Wanted

__all__ = ["Announced", "Arrived", "Ended", "Event", "Ignored", "Live", "Unanswered", "Wanted"]


class Announced(NamedTuple):
    """The peer's interests are now exactly these."""

    schema_ids: tuple[str, ...]


class Unanswered(NamedTuple):
    """One of our requests never became a session."""

    schema_ids: tuple[str, ...]
    problem: str


Event = Announced | Unanswered | SessionEvent
