"""The signed claim under the key `id`: who gossips at this address, since when, and where to dial it."""

from functools import lru_cache
from typing import NamedTuple

from logferry.formats.keys import KeyPair, is_signed_by
from logferry.protocols.gossip.codec import address_bytes

MAX_DIAL_ADDRESS = 150  # what a claim leaves of a value's 255 bytes

_FORMAT = b"\x01"
_CONTEXT = b"logferry-gossip-id"


class Identity(NamedTuple):
    key: bytes
    generation: int
    dial_address: str


def claim(key: KeyPair, address: str, generation: int, dial_address: str) -> bytes:
    who, where = generation.to_bytes(8) + key.public, dial_address.encode("latin-1")
    return _FORMAT + who + key.sign(_CONTEXT + address_bytes(address) + who + where) + where


@lru_cache(maxsize=2048)
def read_claim(address: str, value: bytes) -> Identity | None:
    """None unless it verifies."""
    who, signature, where = value[1:41], value[41:105], value[105:]
    if value.startswith(_FORMAT) and is_signed_by(
        who[8:], _CONTEXT + address_bytes(address) + who + where, signature
    ):
        return Identity(who[8:], int.from_bytes(who[:8]), where.decode("latin-1"))
    return None
