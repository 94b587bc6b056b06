"""What a native link and an SSB link share: the handshake, the close, and the way that a driver uses them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from logferry.errors import PeerError
from logferry.mesh.context import Report
from logferry.mesh.jobs import Jobs
from logferry.protocols.handshake import ClientHandshake, ServerHandshake, SessionKeys

HANDSHAKE_SECONDS = 15.0
HUNG_UP = "the peer closed the connection"


class Channel(ABC):
    """After each call, its driver takes `data_to_send()`, `jobs.take()` and `warnings`, and reads `deadline`.

    No method raises for what a peer does: the link closes, and `failure` says why.
    """

    jobs: Jobs
    report: Report
    warnings: list[str]

    def __init__(self, handshake: ClientHandshake | ServerHandshake, now: float) -> None:
        self.peer: bytes | None = None  # once the handshake has shown it
        self.is_closed = False
        self.failure: str | None = None
        self.on_wake: Callable[[], None] = lambda: None  # asks the driver to call `tick` soon
        self._handshake, self._handshake_deadline = handshake, now + HANDSHAKE_SECONDS
        self._last_words = b""

    @property
    def knows_secret(self) -> bool:
        """Of one who has dialled us."""
        return isinstance(self._handshake, ServerHandshake) and self._handshake.knows_network

    @property
    def is_finished(self) -> bool:
        """Closed, with all that it had received committed."""
        return self.is_closed and not self.jobs.outstanding

    def receive(self, data: bytes, now: float) -> None:
        self.report.bytes_in += len(data)
        if self.peer is None and not self.is_closed:
            try:
                data = self._handshake.receive(data)
            except PeerError as error:
                self.close(str(error))
            if self._handshake.keys and not self.is_closed:
                self._secure(self._handshake.keys, now)
        self._receive_boxes(data, now)

    def tick(self, now: float) -> None:
        if self.peer is None and now >= self._handshake_deadline:
            self.close(f"the handshake took over {HANDSHAKE_SECONDS:.0f} seconds", may_pass=True)

    def job_failed(self, error: Exception) -> None:
        self.jobs.outstanding -= 1
        self.close(str(error))

    def connection_lost(self) -> None:
        self.close(HUNG_UP if self.peer else self._handshake.explain_close(), may_pass=True)

    @abstractmethod
    def close(self, failure: str | None = None, may_pass: bool = False) -> None: ...

    @abstractmethod
    def _secure(self, keys: SessionKeys, now: float) -> None: ...

    @abstractmethod
    def _receive_boxes(self, data: bytes, now: float) -> None: ...
