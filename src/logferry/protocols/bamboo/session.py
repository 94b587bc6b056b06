"""Bamboo point-2-point over one byte stream: the setup bytes, then both channels in bymux."""

from collections.abc import Mapping

from logferry.errors import LinkBroken, PeerError, Violation
from logferry.formats.varu64 import Truncated
from logferry.protocols import bymux
from logferry.protocols.bamboo.endpoint import Endpoint
from logferry.protocols.bamboo.terms import Setup

CONTROL, DATA = 0, 1
DATA_WINDOW = 1 << 20
PING_SECONDS = 30.0  # of silence, before a ping; as long again, and the peer is taken for dead
_MUTE_SECONDS = 10.0


class Session(Endpoint):
    """Feed it bytes and time; take events and bytes. Call `tick` at `deadline`.

    `more_streams` are further bymux streams that both sides open from the start, with their credit.
    """

    def __init__(
        self,
        proactive: bool,
        now: float,
        setup: Setup | None = None,
        *,
        verify: bool = True,
        more_streams: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(proactive, setup or Setup(), verify=verify)
        self.mux = bymux.Mux(proactive, {CONTROL: bymux.INFINITE, DATA: 0, **(more_streams or {})})
        self.ping_seconds = PING_SECONDS
        self.window = DATA_WINDOW  # how far the peer may run ahead of what is decoded
        self._setup_out = self.setup.encode()
        self._setup_in: bytes | None = b""
        self._their_data_credit = 0
        self._heard_at = now
        self._has_pinged = False
        self._mute_since: float | None = None  # when the first bytes came since we last sent any
        self._awaiting_control_since: float | None = None

    @property
    def deadline(self) -> float:
        return self._heard_at + self.ping_seconds * (1 + self._has_pinged)

    @property
    def owes_word(self) -> bool:
        """Bytes have long been trickling in. The peer's pings wait behind them, so credit must show that we live."""
        return self._mute_since is not None and self._heard_at >= self._mute_since + _MUTE_SECONDS

    @property
    def backlog(self) -> int:
        """Data that is not yet on the wire. Offer more only while this is small."""
        return self.sender.writer.queued + self.mux.queued(DATA)

    def receive(self, data: bytes, now: float) -> list[bymux.Event]:
        """Returns what bymux reports beyond the bytes of the two channels."""
        self._heard_at, self._has_pinged = now, False
        self._mute_since = now if self._mute_since is None else self._mute_since
        self._check_wait_for_control(now)
        others = []
        for event in self.mux.receive(self._after_setup(data)):
            if isinstance(event, bymux.Data) and event.stream == CONTROL:
                self.receive_control(event.data)
            elif isinstance(event, bymux.Data) and event.stream == DATA:
                self._their_data_credit -= len(event.data)
                self.receiver.receive(event.data)
            elif isinstance(event, bymux.Closed | bymux.StoppedReading) and event.stream in (CONTROL, DATA):
                raise PeerError("the peer closed one of Bamboo's two channels")
            else:
                others.append(event)
        return others

    def tick(self, now: float) -> None:
        if now < self.deadline:
            return
        if self._has_pinged:
            raise LinkBroken(f"nothing came from the peer for {2 * self.ping_seconds:.0f} seconds")
        # Counted from the ping, so that our own pause is not taken for the peer's silence.
        self._heard_at, self._has_pinged = now - self.ping_seconds, True
        self.mux.ping()

    def data_to_send(self) -> bytes:
        undecoded = 0 if self.receiver.is_starved else self.receiver.buffered
        room = self.window - self._their_data_credit - undecoded
        if room >= (1 if self.owes_word else self.window // 4):
            self._their_data_credit += room
            self.mux.grant(DATA, room)
        for stream, data in ((CONTROL, self.control_to_send()), (DATA, self.sender.writer.take())):
            if data:
                self.mux.write(stream, data)
        data, self._setup_out = self._setup_out + self.mux.data_to_send(), b""
        if data:
            self._mute_since = None
        return data

    def _after_setup(self, data: bytes) -> bytes:
        if self._setup_in is None:
            return data
        data = self._setup_in = self._setup_in + data
        try:
            peer, end = Setup.read(data)
        except Truncated:
            return b""
        self._setup_in = None
        self.agree(peer)
        return data[end:]

    def _check_wait_for_control(self, now: float) -> None:
        if not self.receiver.awaits_control:
            self._awaiting_control_since = None
        elif self._awaiting_control_since is None:
            self._awaiting_control_since = now
        elif now - self._awaiting_control_since >= PING_SECONDS:
            raise Violation(
                "inactive-request", "data came for a request that the control channel never opened"
            )
