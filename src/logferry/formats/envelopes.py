"""Envelopes: a stretch of a bundle, compressed and sealed, under a signed label by which anyone can carry it.

The content is in a secret box under a fresh key, and that key is in a sealed box for each recipient. Both are
libsodium's, as they are.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple, Self

import zstandard
from nacl import utils
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox
from nacl.secret import SecretBox

from logferry.formats import varu64
from logferry.formats.keys import KEY_BYTES, SIGNATURE_BYTES, KeyPair, is_signed_by
from logferry.formats.topics import LogName, is_topic
from logferry.formats.varu64 import Malformed

READERS, MEMBERS = b"", b"*"  # whom an envelope is to, unless that is one key
ID_BYTES = 16
MAX_CONTENT_BYTES = 768 << 10
MAX_RECIPIENTS = 2048
MAX_BYTES = 1000 << 10

# No entry or message that a key signs begins so.
_SEALED, _OPENED = b"logferry envelope 1\n", b"logferry opened 1\n"
_HINT_BYTES = 4
_SLOT_BYTES = _HINT_BYTES + 48 + SecretBox.KEY_SIZE
_MAX_NUMBER = 2**63 - 1


class Label(NamedTuple):
    """All that a carrier learns, beside the size."""

    sealer: bytes
    founder: bytes  # of the network whose readers can open it
    to: bytes
    author: bytes
    topic: str  # empty for logs of other formats
    tag: bytes  # stands for the content; empty on a receipt
    serial: int  # of the reading key
    entries: int
    order: int  # the first entry's number, or a receipt's serial
    offset: int = 0  # into that entry's payload

    @property
    def id(self) -> bytes:
        """It does not depend on the sealing, so that one stretch is one envelope on every route."""
        return blake2b(self.encode(), digest_size=ID_BYTES).digest()

    @property
    def name(self) -> LogName:
        return LogName(self.author, self.topic)

    @property
    def is_receipt(self) -> bool:
        return not self.tag

    def encode(self) -> bytes:
        texts = (self.to, b"" if self.author == self.sealer else self.author, self.topic.encode(), self.tag)
        numbers = map(varu64.encode, (self.serial, self.entries, self.order, self.offset))
        return b"".join([self.sealer, self.founder, *(bytes([len(each)]) + each for each in texts), *numbers])

    @classmethod
    def read(cls, data: bytes) -> tuple[Self, int]:
        at, texts, numbers = 2 * KEY_BYTES, [], []
        for _ in range(4):
            length, at = varu64.decode(data, at)
            texts.append(data[at : at + length])
            at += length
        for _ in range(4):
            number, at = varu64.decode(data, at)
            numbers.append(number)
        sealer, (to, author, topic, tag) = data[:KEY_BYTES], texts
        label = cls(
            sealer,
            data[KEY_BYTES : 2 * KEY_BYTES],
            to,
            author or sealer,
            topic.decode("latin-1"),
            tag,
            *numbers,
        )
        is_sound = (
            (to in (READERS, MEMBERS) or len(to) == KEY_BYTES)
            and len(label.author) == KEY_BYTES
            and (not topic or is_topic(label.topic))
            and len(tag) in (0, ID_BYTES)
            and max(numbers) <= _MAX_NUMBER
            and label.entries <= MAX_CONTENT_BYTES
        )
        if not (is_sound and label.encode() == data[:at]):
            raise Malformed("an envelope's label is not valid")
        return label, at


class Envelope(NamedTuple):
    label: Label
    encoded: bytes

    @classmethod
    def seal(cls, key: KeyPair, label: Label, recipients: Iterable[bytes], content: bytes) -> Self:
        """`recipients` are X25519 keys."""
        secret, publics = utils.random(SecretBox.KEY_SIZE), sorted(set(recipients))
        slots = (each[:_HINT_BYTES] + SealedBox(PublicKey(each)).encrypt(secret) for each in publics)
        body = SecretBox(secret).encrypt(zstandard.compress(content))
        unsigned = b"".join([label.encode(), varu64.encode(len(publics)), *slots, body])
        return cls(label, unsigned + key.sign(_SEALED + blake2b(unsigned).digest()))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises `Malformed`, also where the sealer has not signed it."""
        if len(data) > MAX_BYTES:
            raise Malformed(f"an envelope has over {MAX_BYTES:,} bytes")
        label, _ = Label.read(data)
        unsigned, signature = data[:-SIGNATURE_BYTES], data[-SIGNATURE_BYTES:]
        if not is_signed_by(label.sealer, _SEALED + blake2b(unsigned).digest(), signature):
            raise Malformed("an envelope is not signed by its sealer")
        return cls(label, data)

    def open(self, secrets: Iterable[bytes]) -> bytes | None:
        """None if it is sealed to none of these X25519 secrets. Raises `Malformed` if its sealer has spoilt it."""
        data = self.encoded
        count, first = varu64.decode(data, len(self.label.encode()))
        if count > MAX_RECIPIENTS:
            raise Malformed(f"an envelope has over {MAX_RECIPIENTS:,} recipients")
        body = first + count * _SLOT_BYTES
        slots = {
            data[at : at + _HINT_BYTES]: data[at + _HINT_BYTES : at + _SLOT_BYTES]
            for at in range(first, body, _SLOT_BYTES)
        }
        for private in map(PrivateKey, secrets):
            if slot := slots.get(bytes(private.public_key)[:_HINT_BYTES]):
                try:
                    box = SecretBox(SealedBox(private).decrypt(slot))
                    return _decompressed(box.decrypt(data[body:-SIGNATURE_BYTES]))
                except (CryptoError, zstandard.ZstdError):
                    raise Malformed("an envelope does not open") from None
        return None


class Opened(NamedTuple):
    """A node's word that it has stored what an envelope holds."""

    id: bytes
    signer: bytes
    signature: bytes

    @classmethod
    def sign(cls, key: KeyPair, envelope_id: bytes) -> Self:
        return cls(envelope_id, key.public, key.sign(_OPENED + envelope_id))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if len(data) < (end := ID_BYTES + KEY_BYTES + SIGNATURE_BYTES):
            raise Malformed("an envelope's receipt is cut off")
        return cls(data[:ID_BYTES], data[ID_BYTES : ID_BYTES + KEY_BYTES], data[ID_BYTES + KEY_BYTES : end])

    def encode(self) -> bytes:
        return b"".join(self)

    def is_signed(self) -> bool:
        return is_signed_by(self.signer, _OPENED + self.id, self.signature)


def tag_of(key: KeyPair, *parts: bytes) -> bytes:
    """Keyed, so that a carrier cannot confirm a guess at the content."""
    return blake2b(b"".join(parts), key=key.seed, digest_size=ID_BYTES, person=b"logferry tag").digest()


def _decompressed(data: bytes) -> bytes:
    if not 0 <= zstandard.frame_content_size(data) <= MAX_CONTENT_BYTES:
        raise Malformed(f"an envelope holds over {MAX_CONTENT_BYTES:,} bytes")
    return zstandard.decompress(data)
