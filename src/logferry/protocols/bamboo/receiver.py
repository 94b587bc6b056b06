"""Reading the data channel: framing, and which request each packet belongs to."""

from collections.abc import Callable, Iterator

from logferry.errors import Violation
from logferry.formats import bamboo, varu64
from logferry.formats.keys import SIGNATURE_BYTES
from logferry.formats.varu64 import Malformed, Truncated
from logferry.protocols.bamboo import packets
from logferry.protocols.bamboo.events import Event
from logferry.protocols.bamboo.inbound import Inbound
from logferry.protocols.bamboo.lzfoo import Decompressor
from logferry.protocols.bamboo.request import Ending, Request
from logferry.protocols.bamboo.table import AwaitingControl, RequestTable

_RUN_BYTES = 128 << 10  # a run ends once it has passed this


class Receiver:
    """Decodes only when asked for an event, so an application that is busy holds the sender back."""

    def __init__(self, table: RequestTable, verify: bool) -> None:
        self.is_greedy = False
        self.awaits_control = False
        self.is_starved = True  # all that is buffered is the start of one packet
        self._table = table
        self._verify = verify
        self._decompressor: Decompressor | None = None
        self._buffer = bytearray()
        self._inbound: dict[Request, Inbound] = {}
        self._current_number: int | None = None
        self._current: Inbound | None = None  # looked up at the first data, which needs a confirmation
        self._raw_left = 0
        self._readers: dict[int, Callable[[], Event | None]] = {
            packets.SWITCH: self._read_switch,
            packets.NOTIFY_ONE: lambda: self._consume(1).notified(1),
            packets.NOTIFY_MANY: lambda: self._with_number(Inbound.notified),
            packets.TOO_SMALL: lambda: self._consume(1).skipped(packets.TOO_SMALL),
            packets.TOO_LARGE: lambda: self._consume(1).skipped(packets.TOO_LARGE),
            packets.UNAVAILABLE: lambda: self._consume(1).skipped(packets.UNAVAILABLE),
            packets.SKIP_BYTES: lambda: self._with_number(Inbound.skipped_bytes),
            packets.RAW: self._read_raw_header,
            packets.COMPRESSED: self._read_compressed,
            packets.APOLOGY: lambda: self._consume(1).apologized(),
            packets.CANCELLED: self._read_cancelled,
            packets.METADATA: lambda: self._read_run() or self._read_metadata(),
            packets.END_METADATA: self._read_metadata,
        }

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def set_window(self, window: int) -> None:
        self._decompressor = Decompressor(window) if window else None

    def receive(self, data: bytes) -> None:
        self._buffer += data
        self.is_starved = False

    def reject(self, request: Request) -> None:
        if inbound := self._inbound.get(request):
            inbound.reject()

    def next_event(self) -> Event | None:
        self.awaits_control = False
        try:
            while self._buffer:
                if self._raw_left:
                    event = self._read_raw_body()
                elif read := self._readers.get(self._buffer[0]):
                    event = read()
                else:
                    raise Violation(
                        "unused-data-byte", f"a packet starts with the unused byte {self._buffer[0]}"
                    )
                if event is not None:
                    return event
        except AwaitingControl:
            self.awaits_control = True
            return None
        except Truncated:
            pass
        except Malformed as error:
            raise Violation("malformed-metadata", str(error)) from None
        self.is_starved = True
        return None

    def _consume(self, length: int) -> Inbound:
        if self._current is None:
            self._current = self._look_up_current()
        del self._buffer[:length]
        return self._current

    def _look_up_current(self) -> Inbound:
        if self._current_number is None:
            raise Violation("no-current-request", "data came before a switch to its request")
        request = self._table.for_data(self._current_number)
        if request not in self._inbound:
            self._inbound[request] = Inbound(request, self._verify, self.is_greedy)
        return self._inbound[request]

    def _with_number(self, handle: Callable[[Inbound, int], Event | None]) -> Event | None:
        number, end = varu64.decode(self._buffer, 1)
        return handle(self._consume(end), number)

    def _read_switch(self) -> None:
        number, end = varu64.decode(self._buffer, 1)
        self._table.named_in_data(number)
        self._current_number, self._current = number, None
        del self._buffer[:end]

    def _read_cancelled(self) -> Event | None:
        number, end = varu64.decode(self._buffer, 1)
        request = self._table.named_in_data(number)
        del self._buffer[:end]
        if number == self._current_number:
            self._current_number = self._current = None
        if request is None:
            return None
        self._inbound.pop(request, None)
        return self._table.record(request, Ending.PEER_DATA_ENDED)

    def _read_run(self) -> Event | None:
        """The common case at a third of the cost. Whatever is unusual ends the run, and is judged packet by packet."""
        inbound = self._consume(0)
        count, sizes = inbound.room_for_run()
        return inbound.run(self._whole_entries(count, sizes)) if count else None

    def _whole_entries(self, count: int, sizes: range) -> Iterator[tuple[bytes, bytes]]:
        buffer, room = self._buffer, _RUN_BYTES
        while count and room > 0 and buffer and buffer[0] == packets.METADATA:
            try:
                size, at = varu64.decode(buffer, 1, canonical=True)
                end = at + bamboo.HASH_AND_SIGNATURE_BYTES
                if size not in sizes or not buffer.startswith(bamboo.HASH_PREFIX, at):
                    return
                tail = bytes(buffer[1:end])
                payload = self._take_whole_payload(end, size)
            except Malformed:
                return
            if payload is None:
                return
            yield tail, payload
            count, room = count - 1, room - size - bamboo.MAX_ENTRY_BYTES

    def _take_whole_payload(self, start: int, size: int) -> bytes | None:
        """If one packet at `start` holds all `size` bytes, consume the buffer through that packet."""
        buffer = self._buffer
        length, at = varu64.decode(buffer, start + 1)
        decompressor = self._decompressor if buffer[start] == packets.COMPRESSED else None
        if length != size or not (decompressor or buffer[start] == packets.RAW):
            return None
        if decompressor:
            length, at = varu64.decode(buffer, at)
        if at + length > len(buffer) or max(size, length) > packets.MAX_COMPRESSED_BYTES:
            return None
        data = bytes(buffer[at : at + length])
        del buffer[: at + length]
        return decompressor.decompress(data, size) if decompressor else data

    def _read_metadata(self) -> Event | None:
        buffer, inbound = self._buffer, self._consume(0)
        seq, has_backlink = inbound.expected_metadata()
        backlink, at = bamboo.read_hash(buffer, 1) if has_backlink else (None, 1)
        size, at = varu64.decode(buffer, at, canonical=True)
        payload_hash, at = bamboo.read_hash(buffer, at)
        end = at + SIGNATURE_BYTES
        if end > len(buffer):
            raise Truncated
        is_end, signature = buffer[0] == packets.END_METADATA, bytes(buffer[at:end])
        del buffer[:end]
        return inbound.metadata(seq, is_end, backlink, size, payload_hash, signature)

    def _read_raw_header(self) -> Event | None:
        length, end = varu64.decode(self._buffer, 1)
        inbound = self._consume(end)
        inbound.expect_bytes(length)
        self._raw_left = length
        return None if length else inbound.payload(b"")

    def _read_raw_body(self) -> Event | None:
        data = bytes(self._buffer[: self._raw_left])
        self._raw_left -= len(data)
        return self._consume(len(data)).payload(data)

    def _read_compressed(self) -> Event | None:
        if self._decompressor is None:
            raise Violation(
                "compression-without-window", "a compressed packet came, but the agreed window is 0"
            )
        size, at = varu64.decode(self._buffer, 1)
        length, at = varu64.decode(self._buffer, at)
        if max(size, length) > packets.MAX_COMPRESSED_BYTES:
            raise Violation("packet-too-large", f"a compressed packet declares {max(size, length)} bytes")
        self._consume(0).expect_bytes(size)
        if at + length > len(self._buffer):
            raise Truncated
        data = self._decompressor.decompress(bytes(self._buffer[at : at + length]), size)
        return self._consume(at + length).payload(data)
