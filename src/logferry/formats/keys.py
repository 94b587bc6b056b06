"""Ed25519 keys. libsodium refuses non-canonical signatures, so no stranger can turn one entry into two."""

import re
from collections.abc import Callable, Sequence

from nacl import bindings
from nacl.exceptions import BadSignatureError

from logferry.errors import UsageError

KEY_BYTES = 32
SIGNATURE_BYTES = 64

Claim = tuple[bytes, bytes, bytes]  # a key, a message, and what should be that key's signature of it
Verify = Callable[[Sequence[Claim]], Sequence[bool]]


class KeyPair:
    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        self.public, self.secret = bindings.crypto_sign_seed_keypair(seed)

    def sign(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self.secret)[:SIGNATURE_BYTES]


def is_signed_by(public: bytes, message: bytes, signature: bytes) -> bool:
    """Releases the GIL, so it scales over threads."""
    if len(public) != KEY_BYTES or len(signature) != SIGNATURE_BYTES:
        return False
    try:
        bindings.crypto_sign_open(signature + message, public)
    except BadSignatureError:
        return False
    return True


def are_signed(claims: Sequence[Claim]) -> Sequence[bool]:
    return [is_signed_by(*claim) for claim in claims]


def parse_public_key(text: str) -> bytes:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        raise UsageError(f"{text[:80]!r} is not a key: a key is 64 hex digits, as `logferry id` prints it")
    return bytes.fromhex(text)
