"""muxrpc: calls and streams in both directions over one byte stream."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from logferry.errors import Violation

MAX_FRAME_BYTES = 8 << 20  # a clock of 100,000 feeds has about 6 MB
MAX_CALL_BYTES = 64 << 10
MAX_OPEN_CALLS = 8192  # of the peer's; an old peer opens one for each feed
MAX_STRAY_FRAMES = 1000
MAX_UNSENT_BYTES = 16 << 20

_FRAMES_IN_FLIGHT = 100_000  # after we cancel a source; there is no flow control
_MAX_OVERTAKEN = 1024
_HEADER = struct.Struct(">BIi")
_STREAM, _END, _JSON = 8, 4, 2


class Call(NamedTuple):
    """A call's id is the number in the frames that we send: positive for ours, negative for the peer's."""

    id: int
    name: str  # with dots, as in "ebt.replicate"
    kind: str  # "async", "source", "sink" or "duplex"
    args: list[Any]


class Data(NamedTuple):
    """An item of a stream, or the one answer to an async call."""

    id: int
    body: bytes


class End(NamedTuple):
    id: int
    error: str | None


Event = Call | Data | End


class Rpc:
    """It answers each end frame itself. Writing to a call that is over does nothing."""

    def __init__(self) -> None:
        self.heard_goodbye = False
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._kinds: dict[int, str] = {}  # of the open calls
        self._last_ours = self._last_theirs = self._open_theirs = 0
        self._overtaken: set[int] = set()  # numbers that a peer with threads may yet use
        self._strays_allowed = MAX_STRAY_FRAMES

    def call(self, name: str, kind: str, *args: Any) -> int:
        self._last_ours += 1
        self._kinds[self._last_ours] = kind
        self._frame(self._last_ours, 0, orjson.dumps({"name": name.split("."), "args": args, "type": kind}))
        return self._last_ours

    def is_open(self, id: int) -> bool:
        return id in self._kinds

    def send(self, id: int, *bodies: bytes) -> None:
        """Items of a stream, each as JSON."""
        if id in self._kinds:
            pack = _HEADER.pack
            self._write(b"".join([pack(_STREAM | _JSON, len(body), id) + body for body in bodies]))

    def answer(self, id: int, value: Any) -> None:
        self._frame(id, 0, orjson.dumps(value))
        self._forget(id)

    def end(self, id: int, error: str | None = None) -> None:
        if (kind := self._kinds.get(id)) is None:
            return
        self._frame(id, _END, orjson.dumps(True if error is None else {"name": "Error", "message": error}))
        self._forget(id)
        self._strays_allowed += _FRAMES_IN_FLIGHT if id > 0 else kind != "async"  # the peer's own end is due

    def goodbye(self) -> None:
        self._outgoing += bytes(_HEADER.size)

    @property
    def buffered(self) -> int:
        """The bytes of a frame that is not yet whole."""
        return len(self._incoming)

    def discard_input(self) -> None:
        self._incoming = bytearray()

    def data_to_send(self) -> bytes:
        data, self._outgoing = bytes(self._outgoing), bytearray()
        return data

    def receive(self, data: bytes) -> Iterator[Event]:
        """Deal with each event before taking the next. Raises `Violation`."""
        incoming = self._incoming
        incoming += data
        while len(incoming) >= _HEADER.size and not self.heard_goodbye:
            flags, size, number = _HEADER.unpack_from(incoming)
            if size > MAX_FRAME_BYTES:
                raise Violation(
                    "rpc-frame-size",
                    f"the peer announced a frame of {size} bytes; the limit is {MAX_FRAME_BYTES}",
                )
            if len(incoming) < (end := _HEADER.size + size):
                return
            body = bytes(incoming[_HEADER.size : end])
            del incoming[:end]
            if not size:
                self.heard_goodbye = True
            elif event := self._event(flags, -number, body):
                yield event

    def _event(self, flags: int, id: int, body: bytes) -> Event | None:
        kind = self._kinds.get(id)
        if kind is None:
            return self._open(flags, id, body) if not flags & _END and self._is_new(-id) else self._stray()
        if flags & _END:
            if kind != "async":
                self._frame(id, _END, b"true")
            self._forget(id)
            return End(id, _error_of(body))
        if id < 0 and kind in ("async", "source"):
            return self._stray()
        if kind == "async":
            self._forget(id)
        return Data(id, body)

    def _is_new(self, number: int) -> bool:
        if number > self._last_theirs:
            room = _MAX_OVERTAKEN - len(self._overtaken)
            self._overtaken.update(range(max(self._last_theirs + 1, number - room), number))
            self._last_theirs = number
            return True
        is_new = number in self._overtaken
        self._overtaken.discard(number)
        return is_new

    def _open(self, flags: int, id: int, body: bytes) -> Call | None:
        call = _call_of(id, body, bool(flags & _STREAM))
        self._kinds[id] = call.kind
        self._open_theirs += 1
        if self._open_theirs > MAX_OPEN_CALLS and call.kind != "async":
            self.end(id, f"too many open streams; the limit is {MAX_OPEN_CALLS}")
            return None
        return call

    def _stray(self) -> Event | None:
        self._strays_allowed -= 1
        if self._strays_allowed < 0:
            raise Violation(
                "rpc-stray-frames", f"the peer sent over {MAX_STRAY_FRAMES} frames on streams that had ended"
            )
        return None

    def _forget(self, id: int) -> None:
        del self._kinds[id]
        self._open_theirs -= id < 0

    def _frame(self, id: int, flags: int, body: bytes) -> None:
        flags |= _JSON if self._kinds[id] == "async" else _JSON | _STREAM
        self._write(_HEADER.pack(flags, len(body), id) + body)

    def _write(self, data: bytes) -> None:
        if len(self._outgoing) > MAX_UNSENT_BYTES:
            raise Violation("rpc-unread", "the peer does not read what it asks for")
        self._outgoing += data


def _json(body: bytes) -> Any:
    try:
        return orjson.loads(body) if len(body) <= MAX_CALL_BYTES else None
    except orjson.JSONDecodeError:
        return None


def _call_of(id: int, body: bytes, is_stream: bool) -> Call:
    match _json(body):
        case {"name": str() | list() as name} as request if isinstance(args := request.get("args", []), list):
            kind = request.get("type") if request.get("type") in ("sink", "duplex") else "source"
            dotted = (
                name if isinstance(name, str) else ".".join(p if isinstance(p, str) else "?" for p in name)
            )
            return Call(id, dotted, kind if is_stream else "async", args)
    raise Violation(
        "rpc-bad-call", f"the peer's call is not JSON of up to {MAX_CALL_BYTES} bytes, with a name"
    )


def _error_of(body: bytes) -> str | None:
    match _json(body):
        case True:
            return None
        case {"message": str(message)}:
            return "".join(char if char.isprintable() else "?" for char in message[:200])  # it will be logged
    return "an error without a message"
