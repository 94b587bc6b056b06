"""Bamboo entries: the signed metadata of one record. Payloads live apart."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from logferry.formats import varu64
from logferry.formats.keys import KEY_BYTES, SIGNATURE_BYTES, Claim, KeyPair, is_signed_by
from logferry.formats.lipmaa import lipmaa
from logferry.formats.varu64 import Malformed, Truncated

HASH_PREFIX = b"\x00\x40"  # yamf-hash: function 0 (BLAKE2b-512), 64 bytes
HASH_BYTES = 64
HASH_AND_SIGNATURE_BYTES = len(HASH_PREFIX) + HASH_BYTES + SIGNATURE_BYTES
MAX_ENTRY_BYTES = 322

_PAYLOAD_HASH = slice(-HASH_BYTES - SIGNATURE_BYTES, -SIGNATURE_BYTES)


class LogKey(NamedTuple):
    author: bytes
    log_id: int


class Entry(NamedTuple):
    """Hashes are bare digests, without their prefix. `encoded` is the signed bytes, then the signature."""

    author: bytes
    log_id: int
    seq: int
    is_end: bool
    lipmaa_link: bytes | None  # None where it would repeat the backlink
    backlink: bytes | None
    size: int
    payload_hash: bytes
    encoded: bytes
    hash: bytes

    @property
    def log(self) -> LogKey:
        return LogKey(self.author, self.log_id)

    @property
    def signature(self) -> bytes:
        return self.encoded[-SIGNATURE_BYTES:]

    @property
    def fingerprint(self) -> bytes:
        return self.hash

    def links(self) -> dict[int, bytes]:
        """The hash that this entry claims for each earlier entry that it links to."""
        if self.backlink is None:
            return {}
        if self.lipmaa_link is None:
            return {self.seq - 1: self.backlink}
        return {lipmaa(self.seq): self.lipmaa_link, self.seq - 1: self.backlink}

    def claim(self, network_key: bytes | None = None) -> Claim:
        return self.author, self.encoded[:-SIGNATURE_BYTES], self.encoded[-SIGNATURE_BYTES:]

    def is_signed(self, network_key: bytes | None = None) -> bool:
        return is_signed_by(*self.claim())

    def matches(self, payload: bytes) -> bool:
        return len(payload) == self.size and digest(payload) == self.payload_hash


def digest(data: bytes) -> bytes:
    return blake2b(data).digest()


def hasher() -> blake2b:
    """For payloads too large to hash in one piece."""
    return blake2b()


def measure(pieces: Iterable[bytes]) -> tuple[int, bytes]:
    """The size and the hash of a payload."""
    running, size = hasher(), 0
    for piece in pieces:
        running.update(piece)
        size += len(piece)
    return size, running.digest()


def tail_of(encoded: bytes, size: int) -> bytes:
    """What a native entry has after its links: its payload's size and hash, and its signature."""
    return encoded[-len(varu64.encode(size)) - HASH_AND_SIGNATURE_BYTES :]


def unsigned_tail(payload: bytes) -> bytes:
    return varu64.encode(len(payload)) + HASH_PREFIX + blake2b(payload).digest()


def has_lipmaa_link(seq: int) -> bool:
    return seq > 1 and lipmaa(seq) != seq - 1


class Encoding:
    """How entries are written under one hash function. p2panda's differ from ours in nothing else."""

    def __init__(
        self, hash_name: str, hash_prefix: bytes, digest: Callable[[bytes], bytes], entry_type: type[Entry]
    ) -> None:
        self._hash_name = hash_name
        self._hash_prefix = hash_prefix  # the function's number, then its digest's length
        self._prefixed_bytes = len(hash_prefix) + hash_prefix[-1]
        self._digest = digest
        self._entry_type = entry_type

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        number = b"(%b)" % varu64.CANONICAL
        digest = b"%b(.{%d})" % (re.escape(self._hash_prefix), self._hash_prefix[-1])
        links = b"(?:(?:%b)?%b)?" % (digest, digest)
        return re.compile(rb"([\0\1])(.{32})" + number * 2 + links + number + digest + b".{64}", re.DOTALL)

    def assemble(
        self,
        log: LogKey,
        seq: int,
        hash_of: Callable[[int], bytes],
        size: int,
        payload_hash: bytes,
        is_end: bool,
        signature_for: Callable[[bytes], bytes],
    ) -> Entry:
        """Build an entry from its parts. `hash_of` gives the hash of an earlier entry."""
        prefix = self._hash_prefix
        lipmaa_link = hash_of(lipmaa(seq)) if has_lipmaa_link(seq) else None
        backlink = hash_of(seq - 1) if seq > 1 else None
        parts = [b"\x01" if is_end else b"\x00", log.author, varu64.encode(log.log_id), varu64.encode(seq)]
        if lipmaa_link is not None:
            parts += (prefix, lipmaa_link)
        if backlink is not None:
            parts += (prefix, backlink)
        parts += (varu64.encode(size), prefix, payload_hash)
        unsigned = b"".join(parts)
        encoded = unsigned + signature_for(unsigned)
        return self._entry_type(
            *log, seq, is_end, lipmaa_link, backlink, size, payload_hash, encoded, self._digest(encoded)
        )

    def sign(
        self,
        key: KeyPair,
        log_id: int,
        seq: int,
        hash_of: Callable[[int], bytes],
        payload: bytes,
        *,
        is_end: bool = False,
    ) -> Entry:
        log = LogKey(key.public, log_id)
        return self.assemble(log, seq, hash_of, len(payload), self._digest(payload), is_end, key.sign)

    def read_hash(self, data: bytes | bytearray, at: int) -> tuple[bytes, int]:
        end = at + self._prefixed_bytes
        if end > len(data):
            raise Truncated("a hash is cut off")
        if data[at : at + 2] != self._hash_prefix:
            raise Malformed(f"a hash is not {self._hash_name}")
        return bytes(data[at + 2 : end]), end

    def read(self, data: bytes | bytearray, start: int = 0) -> tuple[Entry, int]:
        """Return the entry that begins at `start`, and the position after it. Checks no signature."""
        at = start + 1 + KEY_BYTES
        log_id, at = varu64.decode(data, at, canonical=True)
        seq, at = varu64.decode(data, at, canonical=True)
        if data[start] > 1:
            raise Malformed(f"an entry has the unknown tag {data[start]}")
        if seq == 0:
            raise Malformed("an entry has sequence number 0")
        lipmaa_link = backlink = None
        if has_lipmaa_link(seq):
            lipmaa_link, at = self.read_hash(data, at)
        if seq > 1:
            backlink, at = self.read_hash(data, at)
        size, at = varu64.decode(data, at, canonical=True)
        payload_hash, at = self.read_hash(data, at)
        end = at + SIGNATURE_BYTES
        if end > len(data):
            raise Truncated("a signature is cut off")
        encoded = bytes(data[start:end])
        author, is_end, own_hash = encoded[1 : 1 + KEY_BYTES], encoded[0] == 1, self._digest(encoded)
        entry = self._entry_type(
            author, log_id, seq, is_end, lipmaa_link, backlink, size, payload_hash, encoded, own_hash
        )
        return entry, end

    def decode(self, data: bytes) -> Entry:
        """Decode exactly one entry. Raises `Malformed`. Checks no signature."""
        data = bytes(data)
        if found := self._pattern.fullmatch(data):  # twice as quick as `read`, which names what is wrong
            tag, author, log_id, seq, skip, back, size, payload_hash = found.groups()
            seq = int.from_bytes(seq[1:] or seq)
            if seq and (skip is not None) == has_lipmaa_link(seq) and (back is None) == (seq == 1):
                log_id, size = int.from_bytes(log_id[1:] or log_id), int.from_bytes(size[1:] or size)
                is_end, own = tag == b"\1", self._digest(data)
                return self._entry_type(
                    author, log_id, seq, is_end, skip, back, size, payload_hash, data, own
                )
        entry, end = self.read(data)
        if end != len(data):
            raise Malformed("bytes follow the entry's signature")
        return entry


_NATIVE = Encoding("BLAKE2b-512", HASH_PREFIX, digest, Entry)
assemble = _NATIVE.assemble
sign = _NATIVE.sign
read_hash = _NATIVE.read_hash
read = _NATIVE.read
decode = _NATIVE.decode


class LinkTargets:
    """The hashes that later entries can still link to, while a log is walked in order.

    Links nest and never cross, so this holds one lower pool however long the log is.
    """

    def __init__(self, fallback: Callable[[int], bytes]) -> None:
        self._hashes: dict[int, bytes] = {}
        self._fallback = fallback

    def hash_of(self, seq: int) -> bytes:
        return self._hashes.get(seq) or self._fallback(seq)

    def add(self, entry: Entry) -> None:
        hashes, floor = self._hashes, lipmaa(entry.seq)
        while hashes and next(reversed(hashes)) > floor:
            hashes.popitem()
        hashes[entry.seq] = entry.hash

    def extend(
        self,
        log: LogKey,
        seq: int,
        parts: Iterable[tuple[bytes, bytes]],
        sign: Callable[[bytes], bytes] | None = None,
    ) -> list[tuple[Entry, bytes]]:
        """`assemble` and `add` for a run from `seq`, above 1, at half the cost.

        A part is an entry's tail, which with `sign` lacks its signature, and the payload.
        """
        author, log_id = log
        start, hashes, records = b"\x00" + author + varu64.encode(log_id), self._hashes, []
        backlink, link = None, None
        for tail, payload in parts:
            backlink, target = backlink or self.hash_of(seq - 1), lipmaa(seq)
            if target == seq - 1:
                link, encoded = None, b"".join((start, varu64.encode(seq), HASH_PREFIX, backlink, tail))
            else:
                link = self.hash_of(target)
                encoded = b"".join(
                    (start, varu64.encode(seq), HASH_PREFIX, link, HASH_PREFIX, backlink, tail)
                )
                while hashes and next(reversed(hashes)) > target:
                    hashes.popitem()
            if sign:
                encoded += sign(encoded)
            own, payload_hash = blake2b(encoded).digest(), encoded[_PAYLOAD_HASH]
            fields = author, log_id, seq, False, link, backlink, len(payload), payload_hash, encoded, own
            records.append((Entry._make(fields), payload))
            hashes[seq] = backlink = own
            seq += 1
        return records
