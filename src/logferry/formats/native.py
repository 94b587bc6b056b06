"""logferry's own format: Bamboo under BLAKE2b."""

from collections.abc import Iterable

from logferry.formats import bamboo
from logferry.formats.bamboo import Entry
from logferry.formats.forks import find_fork
from logferry.formats.interface import LogFormat


class NativeFormat(LogFormat[Entry]):
    name = "bamboo"
    bundle_kind = 4
    is_sparse = True
    is_chain = False
    decode = staticmethod(bamboo.decode)

    def hash_of(self, encoded: bytes) -> bytes:
        return bamboo.digest(encoded)

    def fork_position(self, one: Entry, other: Entry) -> int | None:
        proof = find_fork(one, other)
        return proof.position if proof else None

    def is_hash_of(self, entry: Entry, pieces: Iterable[bytes]) -> bool:
        return bamboo.measure(pieces)[1] == entry.payload_hash


FORMAT = NATIVE = NativeFormat()
