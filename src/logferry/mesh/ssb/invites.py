"""The role of a link that redeems a pub's invite code. Its handshake uses the invite's key."""

from logferry.formats.ssb import ids
from logferry.mesh.ssb.context import Context
from logferry.protocols.ssb import calls
from logferry.protocols.ssb.muxrpc import Call, End, Event

ANSWER_SECONDS = 30.0


class Redemption:
    wants_input = True

    def __init__(self, feed: bytes, link: Context) -> None:
        self.deadline = link.now + ANSWER_SECONDS
        self._link = link
        self._call = link.rpc.call("invite.use", "async", {"feed": ids.feed_id(feed)})

    def handle(self, event: Event) -> None:
        if isinstance(event, Call):
            self._link.rpc.end(event.id, calls.unknown_method(event.name))
        elif event.id == self._call:
            error = event.error if isinstance(event, End) else None
            self._link.report.is_complete = is_followed = error in (None, "already following")
            self._link.close(None if is_followed else error)

    def advance(self) -> None:
        if self._link.now >= self.deadline:
            self._link.close(f"no answer in {ANSWER_SECONDS:.0f} seconds")

    def finish(self) -> None:
        """It holds nothing."""
