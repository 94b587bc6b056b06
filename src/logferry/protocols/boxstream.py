"""The box stream: encrypts and authenticates all that follows the handshake (docs/spec/transport.md)."""

from nacl.bindings import crypto_secretbox_easy, crypto_secretbox_open_easy
from nacl.exceptions import CryptoError

from logferry.errors import UsageError, Violation
from logferry.protocols.handshake import NONCE_BYTES, SessionKeys

MAX_CHUNK = 4096  # what every peer takes

_TAG_BYTES = 16
_HEADER_BYTES = 34
_LENGTH_BYTES = 2
_LAST_LONG = 0xC000  # added to the length in a header, it says that the boxes after this one are short
_GOODBYE = bytes(18)
_NONCE_MASK = (1 << 8 * NONCE_BYTES) - 1


def _nonce(counter: int) -> bytes:
    return (counter & _NONCE_MASK).to_bytes(NONCE_BYTES)


class BoxStream:
    """Both directions of one connection. `ended` says that the peer's goodbye has arrived.

    A native link may go over to short boxes, which cost 18 bytes each and not 34. Scuttlebutt has none.
    """

    def __init__(self, keys: SessionKeys, max_chunk: int = MAX_CHUNK, takes_short: bool = False) -> None:
        self._max_chunk, self._takes_short = max_chunk, takes_short
        self._sends_short = self._receives_short = False
        self.ended = False
        self._keys = keys
        self._send_counter = int.from_bytes(keys.send_nonce)
        self._receive_counter = int.from_bytes(keys.receive_nonce)
        self._said_goodbye = False
        self._incoming = bytearray()
        self._body_size = 0  # of the chunk whose header has been opened; 0 between chunks
        self._body_tag = b""

    def seal(self, data: bytes, chunk_bytes: int = MAX_CHUNK, *, shorten: bool = False) -> bytes:
        """`shorten` says that the peer takes short boxes."""
        if data and self._said_goodbye:
            raise UsageError("nothing can be sent after the goodbye")
        parts = []
        for start in range(0, len(data), chunk_bytes):
            chunk = bytes(data[start : start + chunk_bytes])
            if self._sends_short:
                parts += [len(chunk).to_bytes(_LENGTH_BYTES), self._box(chunk)]
                continue
            box = crypto_secretbox_easy(chunk, _nonce(self._send_counter + 1), self._keys.send_key)
            self._sends_short = shorten and len(chunk) <= MAX_CHUNK
            length = len(chunk) + _LAST_LONG * self._sends_short
            parts += [self._box(length.to_bytes(_LENGTH_BYTES) + box[:_TAG_BYTES]), box[_TAG_BYTES:]]
            self._send_counter += 1
        return b"".join(parts)

    def goodbye(self) -> bytes:
        """The last bytes to send, which let the peer tell a clean end from a cut. Empty if repeated."""
        if self._said_goodbye:
            return b""
        self._said_goodbye = True
        return bytes(_LENGTH_BYTES) + self._box(b"") if self._sends_short else self._box(_GOODBYE)

    def open(self, data: bytes) -> bytes:
        """Return all the plaintext that is now complete. Bytes after the goodbye are ignored."""
        incoming, chunks = self._incoming, []
        incoming += data
        while not self.ended and len(incoming) >= (size := self._body_size or self._next_size()):
            if self._body_size:
                chunks.append(self._unbox(self._body_tag + incoming[:size], "box-bad-body"))
                self._body_size = 0
            elif self._receives_short:
                chunks.append(self._unbox(bytes(incoming[_LENGTH_BYTES:size]), "box-bad-body"))
                self.ended = not chunks[-1]
            else:
                self._read_header(self._unbox(bytes(incoming[:size]), "box-bad-header"))
            self._receive_counter += 1
            del incoming[:size]  # a bytearray drops its front without moving the rest
        if self.ended:
            incoming.clear()
        return b"".join(chunks)

    def _box(self, plain: bytes) -> bytes:
        self._send_counter += 1
        return crypto_secretbox_easy(plain, _nonce(self._send_counter - 1), self._keys.send_key)

    def _next_size(self) -> int:
        if not self._receives_short:
            return _HEADER_BYTES
        size = int.from_bytes(self._incoming[:_LENGTH_BYTES])
        return _LENGTH_BYTES + _TAG_BYTES + (size and self._checked(size))

    def _unbox(self, box: bytes, rule: str) -> bytes:
        try:
            return crypto_secretbox_open_easy(box, _nonce(self._receive_counter), self._keys.receive_key)
        except CryptoError:
            raise Violation(rule, "encrypted data was damaged or altered on its way") from None

    def _read_header(self, header: bytes) -> None:
        size = int.from_bytes(header[:_LENGTH_BYTES])
        if self._takes_short and size > _LAST_LONG:
            size, self._receives_short = size - _LAST_LONG, True
        if header == _GOODBYE:
            self.ended = True
        else:
            self._body_size, self._body_tag = self._checked(size), header[_LENGTH_BYTES:]

    def _checked(self, size: int) -> int:
        if 1 <= size <= self._max_chunk:
            return size
        raise Violation(
            "box-bad-length", f"the peer announced a chunk of {size} bytes, not 1 to {self._max_chunk}"
        )
