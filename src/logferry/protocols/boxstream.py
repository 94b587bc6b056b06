"""The box stream: encrypts and authenticates all that follows the handshake (docs/spec/transport.md)."""

from nacl.bindings import crypto_secretbox_easy, crypto_secretbox_open_easy
from nacl.exceptions import CryptoError

from logferry.errors import UsageError, Violation
from logferry.protocols.handshake import NONCE_BYTES, SessionKeys

MAX_CHUNK = 4096  # what every peer takes

_TAG_BYTES = 16
_HEADER_BYTES = 34
_GOODBYE = bytes(18)
_NONCE_MASK = (1 << 8 * NONCE_BYTES) - 1


def _nonce(counter: int) -> bytes:
    return (counter & _NONCE_MASK).to_bytes(NONCE_BYTES)


class BoxStream:
    """Both directions of one connection. `ended` says that the peer's goodbye has arrived."""

    def __init__(self, keys: SessionKeys, max_chunk: int = MAX_CHUNK) -> None:
        self._max_chunk = max_chunk
        self.ended = False
        self._keys = keys
        self._send_counter = int.from_bytes(keys.send_nonce)
        self._receive_counter = int.from_bytes(keys.receive_nonce)
        self._said_goodbye = False
        self._incoming = bytearray()
        self._body_size = 0  # of the chunk whose header has been opened; 0 between chunks
        self._body_tag = b""

    def seal(self, data: bytes, chunk_bytes: int = MAX_CHUNK) -> bytes:
        if data and self._said_goodbye:
            raise UsageError("nothing can be sent after the goodbye")
        key, parts = self._keys.send_key, []
        for start in range(0, len(data), chunk_bytes):
            chunk = bytes(data[start : start + chunk_bytes])
            box = crypto_secretbox_easy(chunk, _nonce(self._send_counter + 1), key)
            header = len(chunk).to_bytes(2) + box[:_TAG_BYTES]
            parts += [crypto_secretbox_easy(header, _nonce(self._send_counter), key), box[_TAG_BYTES:]]
            self._send_counter += 2
        return b"".join(parts)

    def goodbye(self) -> bytes:
        """The last bytes to send, which let the peer tell a clean end from a cut. Empty if repeated."""
        if self._said_goodbye:
            return b""
        self._said_goodbye = True
        return crypto_secretbox_easy(_GOODBYE, _nonce(self._send_counter), self._keys.send_key)

    def open(self, data: bytes) -> bytes:
        """Return all the plaintext that is now complete. Bytes after the goodbye are ignored."""
        incoming, chunks = self._incoming, []
        incoming += data
        while not self.ended and len(incoming) >= (size := self._body_size or _HEADER_BYTES):
            if self._body_size:
                chunks.append(self._unbox(self._body_tag + incoming[:size], "box-bad-body"))
                self._body_size = 0
            else:
                self._read_header(self._unbox(bytes(incoming[:size]), "box-bad-header"))
            self._receive_counter += 1
            del incoming[:size]  # a bytearray drops its front without moving the rest
        if self.ended:
            incoming.clear()
        return b"".join(chunks)

    def _unbox(self, box: bytes, rule: str) -> bytes:
        try:
            return crypto_secretbox_open_easy(box, _nonce(self._receive_counter), self._keys.receive_key)
        except CryptoError:
            raise Violation(rule, "encrypted data was damaged or altered on its way") from None

    def _read_header(self, header: bytes) -> None:
        size = int.from_bytes(header[:2])
        if header == _GOODBYE:
            self.ended = True
        elif 1 <= size <= self._max_chunk:
            self._body_size, self._body_tag = size, header[2:]
        else:
            raise Violation(
                "box-bad-length", f"the peer announced a chunk of {size} bytes, not 1 to {self._max_chunk}"
            )
