"""Feed ids, message ids and signatures as text. Each value has exactly one spelling."""

import re
from binascii import a2b_base64, b2a_base64
from functools import lru_cache

from logferry.errors import UsageError

# The last digit before the padding has spare bits, which must be zero.
_BASE64_OF_32 = "([A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=)"
_FEED = re.compile(rf"@{_BASE64_OF_32}\.ed25519")
_MESSAGE = re.compile(rf"%{_BASE64_OF_32}\.sha256")
_SIGNATURE = re.compile(r"([A-Za-z0-9+/]{85}[AQgw]==)\.sig\.ed25519")
_KEY = re.compile(_BASE64_OF_32)
_FEED_ID_LENGTH = 53


def base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def feed_id(key: bytes) -> str:
    return f"@{base64(key)}.ed25519"


def message_id(hash: bytes) -> str:
    return f"%{base64(hash)}.sha256"


def feed_key(value: object) -> bytes | None:
    return _feed_key(value) if isinstance(value, str) and len(value) == _FEED_ID_LENGTH else None


@lru_cache(maxsize=1024)
def _feed_key(text: str) -> bytes | None:
    return _bytes_of(_FEED, text)


def message_hash(value: object) -> bytes | None:
    return _bytes_of(_MESSAGE, value)


def signature_bytes(value: object) -> bytes | None:
    return _bytes_of(_SIGNATURE, value)


def bare_key(value: object) -> bytes | None:
    """32 bytes in base64, with no sigil."""
    return _bytes_of(_KEY, value)


def looks_like_feed_id(text: str | None) -> bool:
    return text is not None and text.lstrip().startswith("@")


def parse_feed_id(text: str) -> bytes:
    if (key := feed_key(text.strip())) is None:
        raise UsageError(f"{text[:80]!r} is not an SSB feed id: that is @, 44 of base64, then .ed25519")
    return key


def _bytes_of(pattern: re.Pattern[str], value: object) -> bytes | None:
    match = pattern.fullmatch(value) if isinstance(value, str) else None
    return a2b_base64(match[1]) if match else None
