"""Files that hold a secret key: a home's `key`, and SSB's `secret`. Errors never quote them."""

import os
import re
from base64 import b64decode

import orjson

from logferry.errors import InputError
from logferry.formats.keys import KEY_BYTES, KeyPair
from logferry.formats.ssb import ids
from logferry.node.home.paths import typed_path

_PREFIX = "logferry-secret-key-1"
_MAX_BYTES = 64 << 10


def encode(seed: bytes) -> bytes:
    return f"{_PREFIX} {seed.hex()}\n".encode()


def decode(data: bytes) -> KeyPair | None:
    match = re.fullmatch(rf"{_PREFIX} ([0-9a-f]{{64}})\s*".encode(), data)
    return KeyPair(bytes.fromhex(match[1].decode())) if match else None


def read_any(given: str | os.PathLike[str]) -> KeyPair:
    path = typed_path(given)
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = re.sub("#.*", "", file.read(_MAX_BYTES)).strip()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if key := decode(" ".join(text.split()).encode()):
        return key
    try:
        fields = orjson.loads(text)
        secret = b64decode(fields["private"].removesuffix(".ed25519"), validate=True)
        key = KeyPair(secret[:KEY_BYTES])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is not a home's `key` or an SSB `secret`, whole and in UTF-8") from None
    if secret != key.secret or fields.get("id", ids.feed_id(key.public)) != ids.feed_id(key.public):
        raise InputError(f"{path} is damaged: its private key does not match its public key")
    return key
