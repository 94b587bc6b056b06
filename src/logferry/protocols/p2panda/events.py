"""What a replicator tells its caller."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from logferry.formats.p2panda.records import Record
from logferry.protocols.p2panda.reconciler import Difference

if TYPE_CHECKING:
    from logferry.protocols.p2panda.session import Session


class Announced(NamedTuple):
    """The peer's interests are now exactly these."""

    schema_ids: tuple[str, ...]


class Wanted(NamedTuple):
    """Send each log's entries from `theirs + 1` to `ours` with `session.send`, then call `session.sent_all`.

    Where the two are equal the log may have forked: send its newest entry, or both of a known fork's.
    """

    session: "Session"
    logs: Iterator[Difference]


class Arrived(NamedTuple):
    """It decodes, and its schema is one of the session's. Its signature and its place are yet to be judged."""

    session: "Session"
    record: Record


class Live(NamedTuple):
    """Both sides have sent all that they had, and stay to send what they gain."""

    session: "Session"


class Ended(NamedTuple):
    session: "Session"
    problem: str | None


class Unanswered(NamedTuple):
    """One of our requests never became a session."""

    schema_ids: tuple[str, ...]
    problem: str


class Ignored(NamedTuple):
    """A message was dropped, as the protocol allows. Worth a line in a log."""

    reason: str


Event = Announced | Wanted | Arrived | Live | Ended | Unanswered | Ignored
