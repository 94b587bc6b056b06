"""A network's reading key: an X25519 pair, whose public half counts under the founder's signature."""

from hashlib import blake2b
from typing import NamedTuple, Self

from nacl import bindings
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from logferry.formats import varu64
from logferry.formats.keys import KEY_BYTES, SIGNATURE_BYTES, KeyPair, is_signed_by
from logferry.formats.varu64 import Malformed

PROOF_BYTES = 16
MAX_SERIAL = 2**62

_CONTEXT = b"logferry reading key 1\n"  # no entry or message that a key signs begins so


class ReadingKey(NamedTuple):
    founder: bytes
    serial: int  # 0 for the first; a later one's is the time of its making, in microseconds, or more
    public: bytes
    signature: bytes

    @classmethod
    def make(cls, founder: KeyPair, serial: int) -> Self:
        public = public_of(founders_secret(founder, serial))
        return cls(founder.public, serial, public, founder.sign(_signed(serial, public)))

    @classmethod
    def read(cls, data: bytes, at: int = 0) -> tuple[Self, int]:
        """Raises `Malformed`, also where the founder has not signed it."""
        serial, start = varu64.decode(data, at + KEY_BYTES)
        end = start + KEY_BYTES + SIGNATURE_BYTES
        key = cls(
            data[at : at + KEY_BYTES], serial, data[start : start + KEY_BYTES], data[start + KEY_BYTES : end]
        )
        if serial > MAX_SERIAL or not is_signed_by(key.founder, _signed(serial, key.public), key.signature):
            raise Malformed("a reading key is not signed by its founder")
        return key, end

    def encode(self) -> bytes:
        return self.founder + varu64.encode(self.serial) + self.public + self.signature

    def is_opened_by(self, secret: bytes) -> bool:
        return len(secret) == KEY_BYTES and public_of(secret) == self.public


class Grant(NamedTuple):
    """What a ticket says of its network's readers."""

    key: ReadingKey
    secret: bytes | None = None  # in a reader's ticket
    is_issuer_reader: bool = True

    def __repr__(self) -> str:
        return f"Grant({self.key.founder.hex()[:12]})"


def founders_secret(founder: KeyPair, serial: int) -> bytes:
    """Derived, so that a founder which is restored from its key alone still opens every envelope."""
    return blake2b(
        serial.to_bytes(8), key=founder.seed, digest_size=KEY_BYTES, person=b"logferry reading"
    ).digest()


def members_secret(network_secret: bytes) -> bytes:
    """Of the pair to which what is shared with all members is sealed."""
    return blake2b(key=network_secret, digest_size=KEY_BYTES, person=b"logferry members").digest()


def public_of(secret: bytes) -> bytes:
    return bytes(PrivateKey(secret).public_key)


def box_secret(key: KeyPair) -> bytes:
    return bindings.crypto_sign_ed25519_sk_to_curve25519(key.secret)


def box_public(node: bytes) -> bytes | None:
    """None for 32 bytes that are no node's key."""
    try:
        return bindings.crypto_sign_ed25519_pk_to_curve25519(node)
    except CryptoError:
        return None


def prove(secret: bytes, prover: bytes, hearer: bytes) -> bytes:
    """An empty box from the reading key to the hearer. Its nonce names the prover, so nobody else can show it."""
    public = box_public(hearer)
    return _empty_box(secret, public, prover) if public else b""


def is_proof(proof: bytes, key: ReadingKey, prover: bytes, hearer: KeyPair) -> bool:
    try:
        return bindings.sodium_memcmp(proof, _empty_box(box_secret(hearer), key.public, prover))
    except CryptoError:
        return False


def _empty_box(secret: bytes, public: bytes, prover: bytes) -> bytes:
    nonce = blake2b(prover, digest_size=Box.NONCE_SIZE, person=b"logferry reader").digest()
    return Box(PrivateKey(secret), PublicKey(public)).encrypt(b"", nonce).ciphertext


def _signed(serial: int, public: bytes) -> bytes:
    return _CONTEXT + serial.to_bytes(8) + public
