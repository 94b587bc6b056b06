"""bymux: many byte streams over one connection, each with its own credit (docs/spec/transport.md).

Where a stream id is `None`, the packet is global: it is about creating streams, not about bytes.

A call that contradicts the caller's own earlier call is a UsageError. A call that the peer has made
pointless, such as a write after its StopRead, does nothing: the caller may not have reached that event yet.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from logferry.errors import UsageError, Violation

INFINITE = 2**64 - 1
MAX_WRITE = 16 * 1024

_CREDIT, _WRITE, _PING, _PONG, _CLOSE, _STOP_READ = range(0x00, 0xC0, 0x20)
_TYPE_BITS = 0xE0
_GLOBAL = 0x10
_WIDTH_CODE = (0, 0, 1, 2, 2, 3, 3, 3, 3)  # by the number of bytes that a value needs


@dataclass(frozen=True, slots=True)
class Data:
    stream: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Credit:
    stream: int | None
    amount: int  # INFINITE if the stream's credit has just become so


@dataclass(frozen=True, slots=True)
class Opened:
    stream: int


@dataclass(frozen=True, slots=True)
class Pong:
    stream: int | None


@dataclass(frozen=True, slots=True)
class Closed:
    stream: int | None


@dataclass(frozen=True, slots=True)
class StoppedReading:
    """The peer grants no more. What was queued beyond the credit in hand has been dropped."""

    stream: int | None


Event = Data | Credit | Opened | Pong | Closed | StoppedReading


@dataclass(slots=True)
class _Stream:
    id: int | None
    ours: int = 0  # the credit that we may still spend
    theirs: int = 0
    queue: bytearray = field(default_factory=bytearray)
    caller_closed: bool = False
    caller_stopped: bool = False
    sent_close: bool = False
    sent_stop: bool = False
    got_close: bool = False
    got_stop: bool = False

    def __str__(self) -> str:
        return "the connection" if self.id is None else f"stream {self.id}"

    def breach(self, rule: str, deed: str) -> Violation:
        return Violation(rule, f"on {self}, the peer {deed}")


def _sized(value: int) -> tuple[int, bytes]:
    code = _WIDTH_CODE[(value.bit_length() + 7) // 8]
    return code, value.to_bytes(1 << code)


def _packet(kind: int, stream: int | None, number: int | None = None) -> bytes:
    id_code, id_bytes = (0, b"") if stream is None else _sized(stream)
    number_code, number_bytes = (0, b"") if number is None else _sized(number)
    header = kind | (_GLOBAL if stream is None else id_code << 2) | number_code
    return bytes([header]) + id_bytes + number_bytes


class Mux:
    """`streams` are those open from the start, each with the starting credit of both its directions."""

    def __init__(self, proactive: bool, streams: Mapping[int, int]) -> None:
        if not all(0 <= number <= INFINITE for pair in streams.items() for number in pair):
            raise UsageError("stream ids and credits must be unsigned 64-bit numbers")
        self._global = _Stream(None)
        self._streams = {id_: _Stream(id_, credit, credit) for id_, credit in streams.items()}
        self._just_ended: dict[int, _Stream] = {}  # the caller may name these until the next `receive`
        self._backlog: dict[int, _Stream] = {}
        self._starting_ids = frozenset(streams)
        self._next_id = 0 if proactive else 1
        self._control = bytearray()
        self._partial_header = b""
        self._body_stream = 0
        self._body_left = 0

    def write(self, stream: int, data: bytes) -> None:
        """Queue without limit. `queued` and `credit` tell the caller when to pause."""
        state = self._named(stream)
        if state.caller_closed:
            raise UsageError(f"cannot write to {state} after closing it")
        if data and not state.got_stop:
            state.queue += data
            self._backlog[stream] = state

    def queued(self, stream: int) -> int:
        return len(self._named(stream).queue)

    def credit(self, stream: int | None) -> int:
        """What the peer still lets us write (or create), with nothing taken off for the queue."""
        state = self._named(stream)
        return 0 if state.sent_close else state.ours

    def grant(self, stream: int | None, amount: int) -> None:
        """Let the peer write more bytes, or create more streams. Zero grants nothing."""
        state = self._named(stream)
        if state.caller_stopped:
            raise UsageError(f"cannot grant credit on {state} after stop_reading")
        if amount == 0 or state.sent_stop or (stream is not None and state.theirs == INFINITE):
            return
        unlimited = stream is not None and amount == INFINITE
        total = INFINITE if unlimited else state.theirs + amount
        if amount < 0 or total > INFINITE:
            raise UsageError(f"cannot grant {amount} on {state}, where the peer has {state.theirs}")
        state.theirs = total
        self._control += _packet(_CREDIT, stream, 0 if stream is not None and total == INFINITE else amount)

    def open(self) -> int:
        """Create a stream, with no credit either way. This costs one global credit."""
        if not self.credit(None):
            raise UsageError("cannot open a stream: there is no global credit, or it was closed")
        while self._next_id in self._starting_ids:  # even if ended: one id never names two of our streams
            self._next_id += 2
        stream = self._next_id
        self._next_id += 2
        self._global.ours -= 1
        self._streams[stream] = _Stream(stream)
        self._control += _packet(_WRITE, None, stream)
        return stream

    def ping(self, stream: int | None = None) -> None:
        state = self._named(stream)
        if state.caller_closed and state.caller_stopped:
            raise UsageError(f"cannot ping {state} after both close and stop_reading")
        self._send_heartbeat(_PING, state)

    def close(self, stream: int | None = None) -> None:
        """Write (or create) no more. The Close follows whatever is still queued."""
        state = self._named(stream)
        state.caller_closed = True
        self._close_if_due(state)

    def stop_reading(self, stream: int | None = None) -> None:
        """Grant no more. The peer may still spend the credit that it has."""
        state = self._named(stream)
        state.caller_stopped = True
        self._send_stop(state)

    def data_to_send(self) -> bytes:
        """All that credit allows: control packets, streams with infinite credit, then the others in turn."""
        backlog = [self._backlog[stream] for stream in sorted(self._backlog)]
        parts: list[bytes | bytearray] = [self._take_control()]
        for state in backlog:
            while state.ours == INFINITE and state.queue:
                parts += self._take_write(state)
        ready = backlog
        while ready := [state for state in ready if state.ours and state.queue]:
            for state in ready:
                parts += self._take_write(state)
        self._backlog = {stream: state for stream, state in self._backlog.items() if state.queue}
        for state in backlog:
            self._close_if_due(state)
        parts.append(self._take_control())
        return b"".join(parts)

    def receive(self, data: bytes) -> list[Event]:
        self._just_ended.clear()
        data, at = self._partial_header + data, 0
        events: list[Event] = []
        while at < len(data):
            if self._body_left:
                piece = data[at : at + self._body_left]
                events.append(Data(self._body_stream, piece))
                self._body_left -= len(piece)
                at += len(piece)
                continue
            header = data[at]
            kind = header & _TYPE_BITS
            if kind > _STOP_READ:
                raise Violation("mux-unknown-type", f"the peer sent a packet of unknown type {kind >> 5}")
            id_end = at + 1 + (0 if header & _GLOBAL else 1 << (header >> 2 & 3))
            end = id_end + (1 << (header & 3) if kind <= _WRITE else 0)
            if end > len(data):
                break
            state = self._global if header & _GLOBAL else self._active(int.from_bytes(data[at + 1 : id_end]))
            if event := self._on_packet(kind, state, int.from_bytes(data[id_end:end])):
                events.append(event)
            at = end
        self._partial_header = data[at:]
        return events

    def _named(self, stream: int | None) -> _Stream:
        if stream is None:
            return self._global
        if state := self._streams.get(stream) or self._just_ended.get(stream):
            return state
        raise UsageError(f"stream {stream} is not open")

    def _active(self, stream: int) -> _Stream:
        if state := self._streams.get(stream):
            return state
        raise Violation("mux-inactive-stream", f"the peer used stream {stream}, which is not open")

    def _take_control(self) -> bytearray:
        control, self._control = self._control, bytearray()
        return control

    def _take_write(self, state: _Stream) -> tuple[bytes, bytearray]:
        body = state.queue[: min(state.ours, MAX_WRITE)]
        del state.queue[: len(body)]
        if state.ours != INFINITE:
            state.ours -= len(body)
        return _packet(_WRITE, state.id, len(body)), body

    def _send_heartbeat(self, kind: int, state: _Stream) -> None:
        if not (state.sent_close and state.sent_stop):
            self._control += _packet(kind, state.id)

    def _send_stop(self, state: _Stream) -> None:
        if not state.sent_stop:
            state.sent_stop = True
            self._control += _packet(_STOP_READ, state.id)

    def _close_if_due(self, state: _Stream) -> None:
        if (state.caller_closed or state.got_stop) and not state.queue and not state.sent_close:
            state.sent_close = True
            self._control += _packet(_CLOSE, state.id)
            self._free_if_ended(state)

    def _free_if_ended(self, state: _Stream) -> None:
        # Our StopRead needs no test: the peer's Close is answered at once.
        if state.id is not None and state.got_close and state.got_stop and state.sent_close:
            self._streams.pop(state.id, None)
            self._just_ended[state.id] = state

    def _on_packet(self, kind: int, state: _Stream, number: int) -> Event | None:
        if kind == _WRITE:
            return self._on_write(state, number)
        if kind == _CREDIT:
            return self._on_credit(state, number)
        if kind == _CLOSE:
            return self._on_close(state)
        if kind == _STOP_READ:
            return self._on_stop_read(state)
        return self._on_heartbeat(kind, state)

    def _on_write(self, state: _Stream, number: int) -> Opened | None:
        if state.got_close:
            raise state.breach("mux-write-after-close", "sent a Write after its Close")
        if state.id is None:
            return self._on_create(number)
        if number > state.theirs:
            raise state.breach("mux-write-beyond-credit", f"wrote {number} bytes with credit {state.theirs}")
        if state.theirs != INFINITE:
            state.theirs -= number
        self._body_stream, self._body_left = state.id, number
        return None

    def _on_create(self, stream: int) -> Opened:
        if not self._global.theirs:
            raise Violation("mux-create-beyond-credit", f"the peer created stream {stream} without credit")
        if stream % 2 == self._next_id % 2:
            raise Violation("mux-create-wrong-parity", f"the peer created stream {stream}, one of our ids")
        if stream in self._streams:
            raise Violation("mux-create-active", f"the peer created stream {stream}, which is open already")
        self._global.theirs -= 1
        self._streams[stream] = _Stream(stream)
        return Opened(stream)

    def _on_credit(self, state: _Stream, amount: int) -> Credit | None:
        if state.got_stop:
            raise state.breach("mux-credit-after-stop", "granted credit after its StopRead")
        is_global = state.id is None
        if amount == 0 and (is_global or state.ours == INFINITE):
            return None
        if not is_global and state.ours == INFINITE:
            raise state.breach("mux-credit-on-infinite", "granted more on top of infinite credit")
        total = state.ours + amount if amount else INFINITE
        if total > INFINITE:
            raise state.breach("mux-credit-overflow", "raised our credit above 2^64-1")
        state.ours = total
        return Credit(state.id, INFINITE if total == INFINITE and not is_global else amount)

    def _on_close(self, state: _Stream) -> Closed:
        if state.got_close:
            raise state.breach("mux-close-after-close", "sent a second Close")
        state.got_close = True
        self._send_stop(state)
        self._free_if_ended(state)
        return Closed(state.id)

    def _on_stop_read(self, state: _Stream) -> StoppedReading:
        if state.got_stop:
            raise state.breach("mux-stop-after-stop", "sent a second StopRead")
        state.got_stop = True
        del state.queue[state.ours :]
        self._close_if_due(state)
        self._free_if_ended(state)
        return StoppedReading(state.id)

    def _on_heartbeat(self, kind: int, state: _Stream) -> Pong | None:
        if state.got_close and state.got_stop:
            raise state.breach("mux-heartbeat-after-end", "sent a Ping or Pong after Close and StopRead")
        if kind == _PONG:
            return Pong(state.id)
        self._send_heartbeat(_PONG, state)
        return None
