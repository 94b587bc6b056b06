"""Classic messages: decoding, verifying and signing."""

import hmac
from hashlib import blake2b, sha256
from math import isfinite
from typing import Any, NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.keys import Claim, KeyPair, is_signed_by
from logferry.formats.ssb import canonical, ids
from logferry.formats.ssb.canonical import Invalid

MAX_UNITS = 8192  # of the canonical form, in UTF-16
MAX_TEXT_BYTES = 64 << 10  # as it arrives; room for a longest message with every unit escaped
MAX_SEQ = 2**30 - 1  # JavaScript peers shift sequence numbers in 32 bits

_FIELDS = ("previous", "author", "sequence", "timestamp", "hash", "content", "signature")
_ORDERS = (_FIELDS, ("previous", "sequence", "author", *_FIELDS[3:]))
_SIGNATURE_TAIL = len(',\n  "signature": ""\n}') + 100


class Message(NamedTuple):
    """Well formed, though `is_signed` has yet to say who wrote it."""

    author: bytes
    seq: int
    previous: bytes  # a hash; empty in a first message
    hash: bytes
    encoded: bytes  # compact JSON, as JavaScript writes it: what is stored and sent
    timestamp: int | float  # the author's claim, in milliseconds
    content: dict[str, Any] | str
    signature: bytes
    signed: bytes

    @property
    def log(self) -> LogKey:
        return LogKey(self.author, 0)

    @property
    def fingerprint(self) -> bytes:
        """An id covers only the low byte of each character, so two texts can share one."""
        return blake2b(self.encoded, digest_size=32).digest() + self.hash

    @property
    def size(self) -> int:
        return 0  # it has no separate payload

    @property
    def is_end(self) -> bool:
        return False

    @property
    def id(self) -> str:
        return ids.message_id(self.hash)

    def links(self) -> dict[int, bytes]:
        return {self.seq - 1: self.previous} if self.previous else {}

    def matches(self, payload: bytes) -> bool:
        return not payload

    def claim(self, network_key: bytes | None = None) -> Claim:
        """`network_key` is for networks that sign an HMAC of each message."""
        return self.author, _keyed(self.signed, network_key), self.signature

    def is_signed(self, network_key: bytes | None = None) -> bool:
        return is_signed_by(*self.claim(network_key))


def decode(text: bytes) -> Message:
    """From a message's JSON text. Raises `Invalid`. Checks no signature."""
    check_text_size(len(text))
    return from_value(canonical.parse(text))


def check_text_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise Invalid("size", f"its text has {size} bytes; the limit is {MAX_TEXT_BYTES}")


def from_value(value: Any) -> Message:
    """From parsed JSON. Raises `Invalid`. Checks no signature."""
    if not isinstance(value, dict) or tuple(value) not in _ORDERS:
        raise Invalid("fields", f"its fields are not exactly {', '.join(_FIELDS)}, in that order")
    if (author := ids.feed_key(value["author"])) is None:
        raise Invalid("author", "its author is not a feed id")
    if value["hash"] != "sha256":
        raise Invalid("hash", "its hash is not sha256")
    if type(timestamp := value["timestamp"]) not in (int, float) or not isfinite(timestamp):
        raise Invalid("timestamp", "its timestamp is not a number")
    seq, previous = _position(value["sequence"], value["previous"])
    _check_content(content := value["content"])
    if (signature := ids.signature_bytes(value["signature"])) is None:
        raise Invalid("signature", "its signature is not in the form of one")
    text, encoded = canonical.stringify(value)
    low_bytes = text if text.isascii() else text.decode().encode("utf-16-le")[::2]
    if len(low_bytes) > MAX_UNITS:
        raise Invalid("size", f"it is {len(low_bytes)} characters long; the limit is {MAX_UNITS}")
    signed = text[:-_SIGNATURE_TAIL] + b"\n}"
    return Message(
        author, seq, previous, sha256(low_bytes).digest(), encoded, timestamp, content, signature, signed
    )


def claimed_position(value: Any) -> tuple[bytes, int] | None:
    """The author and sequence number of anything that is shaped like a message, valid or not."""
    if isinstance(value, dict) and (author := ids.feed_key(value.get("author"))):
        return author, _sequence(value.get("sequence"))
    return None


def sign(
    key: KeyPair, seq: int, previous: bytes, timestamp: float, content: Any, network_key: bytes | None = None
) -> Message:
    """Raises `Invalid` for content that is not allowed, or that JavaScript peers would alter."""
    _check_portable(content, canonical.MAX_DEPTH)
    values = (ids.message_id(previous) if previous else None, ids.feed_id(key.public), seq, timestamp)
    value = dict(zip(_FIELDS, (*values, "sha256", content), strict=False))
    signature = key.sign(_keyed(canonical.stringify(value)[0], network_key))
    return from_value(value | {"signature": f"{ids.base64(signature)}.sig.ed25519"})


def fork_position(one: Message, other: Message) -> int | None:
    """Where these two show that their feed has forked, if both are well signed."""
    first, second = sorted((one, other), key=lambda message: message.seq)
    if first.author != second.author or first.encoded == second.encoded:
        return None
    if first.seq == second.seq:
        return first.seq - (first.previous != second.previous)
    return first.seq if second.seq == first.seq + 1 and second.previous != first.hash else None


def _keyed(text: bytes, network_key: bytes | None) -> bytes:
    return text if network_key is None else hmac.digest(network_key, text, "sha512")[:32]


def _sequence(value: Any) -> int:
    """0 if it is none."""
    return int(value) if type(value) in (int, float) and 1 <= value <= MAX_SEQ and value % 1 == 0 else 0


def _position(sequence: Any, previous: Any) -> tuple[int, bytes]:
    if not (seq := _sequence(sequence)):
        raise Invalid("sequence", f"its sequence is not a whole number from 1 to {MAX_SEQ}")
    if seq == 1:
        if previous is not None:
            raise Invalid("previous", "it is a first message, yet names a previous one")
        return seq, b""
    if (previous_hash := ids.message_hash(previous)) is None:
        raise Invalid("previous", "it does not name the previous message")
    return seq, previous_hash


def _check_content(content: Any) -> None:
    if isinstance(content, dict):
        if not (isinstance(kind := content.get("type"), str) and 3 <= canonical.units(kind) <= 52):
            raise Invalid("content", 'its content needs a "type" of 3 to 52 characters')
    elif not (isinstance(content, str) and content.endswith((".box", ".box2"))):
        raise Invalid("content", 'its content is neither an object with a "type" nor an encrypted box')


def _check_portable(value: Any, depth: int) -> None:
    if depth < 0:
        raise Invalid("size", f"it nests over {canonical.MAX_DEPTH} deep")
    if isinstance(value, dict):
        if "__proto__" in value or not all(isinstance(key, str) for key in value):
            raise Invalid("content", "its keys must be text, and none may be __proto__")
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            _check_portable(item, depth - 1)
    elif isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise Invalid("content", "it holds half of a surrogate pair, which some peers would alter")
    elif isinstance(value, int) and abs(value) > canonical.MAX_EXACT_INTEGER:
        raise Invalid(
            "content", "it holds a whole number beyond 2**53, which would be rounded; write it as text"
        )
    elif isinstance(value, float) and not isfinite(value):
        raise Invalid("content", f"it holds {value}, which JSON cannot")
