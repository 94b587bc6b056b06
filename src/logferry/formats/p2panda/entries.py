"""p2panda's entries are Bamboo's under BLAKE3, with the same fields, links and fork proofs."""

from collections.abc import Callable

from blake3 import blake3

from logferry.formats import bamboo
from logferry.formats.keys import KeyPair
from logferry.formats.p2panda.ids import HASH_PREFIX
from logferry.formats.varu64 import Malformed

HASH_BYTES = 32
MAX_ENTRY_BYTES = 226


class Entry(bamboo.Entry):
    __slots__ = ()

    def matches(self, payload: bytes) -> bool:
        return len(payload) == self.size and digest(payload) == self.payload_hash


def digest(data: bytes) -> bytes:
    return blake3(data).digest()


def id_of(entry_hash: bytes) -> bytes:
    """The id of an entry's operation, from the entry's bare hash."""
    return HASH_PREFIX + entry_hash


_ENCODING = bamboo.Encoding("BLAKE3-256", HASH_PREFIX, digest, Entry)


def sign(
    key: KeyPair, log_id: int, seq: int, hash_of: Callable[[int], bytes], payload: bytes
) -> bamboo.Entry:
    return _ENCODING.sign(key, log_id, seq, hash_of, payload)


def decode(data: bytes) -> bamboo.Entry:
    """Decode exactly one entry. Raises `Malformed`. Checks no signature."""
    entry = _ENCODING.decode(data)
    if entry.is_end:
        raise Malformed("a p2panda entry cannot end its log")
    return entry
