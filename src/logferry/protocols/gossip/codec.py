"""The three datagrams, and their sealed form."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from nacl import bindings
from nacl.exceptions import CryptoError

from logferry.formats.varu64 import Malformed, Truncated

SECRET_BYTES = 32
NONCE_BYTES = 24
SEAL_BYTES = 1 + NONCE_BYTES + 16

_SEALED = b"\x80"


class Kind(IntEnum):
    DIGEST_REQUEST = 1
    DIGEST_RESPONSE = 2
    DELTA = 3


Version = tuple[str, int]
"""A digest's entry: a peer's address, and its version."""

Update = tuple[str, bytes, bytes, int]
"""A delta's entry: a peer's address, a key, its value, and its version."""


class Digest(NamedTuple):
    kind: Kind
    versions: list[Version]


class Delta(NamedTuple):
    updates: list[Update]


def address_bytes(address: str) -> bytes:
    return _sized(address.encode("latin-1"))  # an address is opaque, so every byte must survive


def version_bytes(address: str, version: int) -> bytes:
    return address_bytes(address) + version.to_bytes(8)


def update_bytes(address: str, key: bytes, value: bytes, version: int) -> bytes:
    return address_bytes(address) + _sized(key) + _sized(value) + version.to_bytes(8)


def packet(kind: Kind, entries: Iterable[bytes]) -> bytes:
    return bytes([kind]) + b"".join(entries)


def decode(data: bytes) -> Digest | Delta:
    """All of it, or raises `Malformed`."""
    if not data or not Kind.DIGEST_REQUEST <= data[0] <= Kind.DELTA:
        raise Malformed("a datagram is empty, or of an unknown type")
    try:
        decoded, end = _read_delta(data) if data[0] == Kind.DELTA else _read_digest(data)
    except IndexError:
        end = -1
    if end != len(data):
        raise Truncated("a datagram ends inside an entry")
    return decoded


def seal(data: bytes, secret: bytes, nonce: bytes) -> bytes:
    return _SEALED + nonce + bindings.crypto_aead_xchacha20poly1305_ietf_encrypt(data, None, nonce, secret)


def unseal(data: bytes, secret: bytes) -> bytes:
    if len(data) < SEAL_BYTES or not data.startswith(_SEALED):
        raise Malformed("a datagram is not sealed")
    nonce, box = data[1 : 1 + NONCE_BYTES], data[1 + NONCE_BYTES :]
    try:
        return bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(box, None, nonce, secret)
    except CryptoError:
        raise Malformed("a datagram was sealed with another secret, or damaged") from None


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(1) + data


def _read_digest(data: bytes) -> tuple[Digest, int]:
    text, versions, at = data.decode("latin-1"), [], 1
    while at < len(data):
        number = at + 1 + data[at]
        versions.append((text[at + 1 : number], int.from_bytes(data[number : number + 8])))
        at = number + 8
    return Digest(Kind(data[0]), versions), at


def _read_delta(data: bytes) -> tuple[Delta, int]:
    text, updates, at = data.decode("latin-1"), [], 1
    while at < len(data):
        key = at + 1 + data[at]
        value = key + 1 + data[key]
        number = value + 1 + data[value]
        version = int.from_bytes(data[number : number + 8])
        updates.append((text[at + 1 : key], data[key + 1 : value], data[value + 1 : number], version))
        at = number + 8
    return Delta(updates), at
