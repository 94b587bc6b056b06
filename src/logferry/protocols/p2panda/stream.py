"""Replication over a byte stream, as the reference node frames it: CBOR arrays back to back."""

from collections.abc import Iterator

from logferry.errors import Violation
from logferry.formats.p2panda import cbor
from logferry.formats.varu64 import Malformed, Truncated
from logferry.protocols.p2panda import codec
from logferry.protocols.p2panda.have import MAX_HAVE_BYTES
from logferry.protocols.p2panda.messages import Message
from logferry.protocols.p2panda.replicator import Replicator

_UNTIL_BREAK = -1


class MessageReader:
    """Finds where each message ends. It looks at no byte twice, and refuses a size before it waits for it."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = 0
        self._items_left = [1]  # for the message itself, and each container that is open within it
        self._limit = 0

    @property
    def is_between_messages(self) -> bool:
        return not self._buffer

    def receive(self, data: bytes) -> Iterator[Message]:
        self._buffer += data
        return iter(self._next, None)

    def _next(self) -> Message | None:
        try:
            if not self._limit:
                self._limit = (
                    MAX_HAVE_BYTES if codec.type_of(self._buffer) == codec.HAVE else codec.MAX_MESSAGE_BYTES
                )
            while self._items_left:
                self._scan_item()
        except Truncated:
            return None
        except Malformed as error:
            raise Violation("malformed-message", f"the peer sent a malformed message: {error}") from None
        if self._scanned > len(self._buffer):
            return None
        data = bytes(self._buffer[: self._scanned])
        del self._buffer[: self._scanned]
        self._scanned, self._items_left, self._limit = 0, [1], 0
        return codec.decode(data)

    def _scan_item(self) -> None:
        left = self._items_left
        major, number, self._scanned = cbor.read_head(self._buffer, self._scanned)
        if major in (cbor.MAP, cbor.TAG):
            raise Malformed("no message has a map or a tag")
        if major == cbor.SIMPLE and number is None:
            if left.pop() != _UNTIL_BREAK:
                raise Malformed("its CBOR ends an array that has a length")
        elif left[-1] != _UNTIL_BREAK:
            left[-1] -= 1

        promised = 0
        if major in (cbor.BYTES, cbor.TEXT) and number is not None:
            self._scanned += number
        elif major in (cbor.BYTES, cbor.TEXT, cbor.ARRAY):
            promised = number or 0
            left.append(_UNTIL_BREAK if number is None else number)
            if len(left) > cbor.MAX_DEPTH + 1:
                raise Malformed(f"it is nested more than {cbor.MAX_DEPTH} deep")
        if self._scanned + promised > self._limit:
            raise Violation("message-too-large", f"the peer sent a message of more than {self._limit} bytes")
        while left and not left[-1]:
            left.pop()


class Stream:
    """A replicator's bytes, for any reliable, ordered transport."""

    def __init__(self, replicator: Replicator) -> None:
        self._replicator = replicator
        self._reader = MessageReader()

    def receive(self, data: bytes, now: float) -> None:
        """Empty `data` means that the peer has closed the stream."""
        if not data:
            where = "" if self._reader.is_between_messages else " in the middle of a message"
            self._replicator.close(f"the peer closed the stream{where}")
        for message in self._reader.receive(data):
            self._replicator.receive(message, now)
        if not self._reader.is_between_messages:
            self._replicator.keep_waiting(now)

    def take(self, now: float, budget: int = 64 << 10) -> bytes:
        """Whole messages, until `budget` bytes are reached. Empty when there is nothing to send."""
        output = bytearray()
        while len(output) < budget and (message := self._replicator.next_message(now)):
            output += codec.encode(message)
        return bytes(output)
