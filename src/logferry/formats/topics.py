"""Topics name logs. A log's id is a hash of its name, so a name learned from a peer checks itself."""

import re
from functools import lru_cache
from typing import NamedTuple

from logferry.errors import UsageError
from logferry.formats.bamboo import LogKey, digest
from logferry.formats.native import NATIVE, NativeFormat
from logferry.formats.p2panda.ids import SYSTEM_SCHEMA_IDS, looks_like_schema_id

MAX_GENERATION = 2**31 - 1

# A topic becomes a SQL view, so it may not take a table's name.
_TABLE_NAMES = frozenset(
    {"entries", "logs", "findings", "roster", "documents", "ssb_messages", "ssb_follows"}
)
_TABLE_PREFIX = "logferry_"
_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,62}")


class LogName(NamedTuple):
    author: bytes
    topic: str
    generation: int = 0  # rises when the author's log has forked or ended

    @property
    def format(self) -> NativeFormat:
        return NATIVE

    @property
    def key(self) -> LogKey:
        return LogKey(self.author, log_id(self.topic, self.generation))

    def __str__(self) -> str:
        generation = f" (generation {self.generation})" if self.generation else ""
        return f"{self.topic}{generation} by {self.author.hex()[:12]}"


@lru_cache(maxsize=1024)
def log_id(topic: str, generation: int = 0) -> int:
    return int.from_bytes(digest(topic.encode() + b"\0" + generation.to_bytes(8))[:8]) >> 1


def is_topic(text: str) -> bool:
    is_kept = text in _TABLE_NAMES or text in SYSTEM_SCHEMA_IDS or text.startswith(_TABLE_PREFIX)
    return bool(_PATTERN.fullmatch(text)) and not is_kept


def check_topic(text: str) -> str:
    if looks_like_schema_id(text):
        raise UsageError(f"{text[:80]!r} names a p2panda schema, and this works on topics only")
    if not _PATTERN.fullmatch(text):
        raise UsageError(
            f"{text[:80]!r} is not a topic: use up to 63 of a-z, 0-9, '_' and '-', starting with a letter"
        )
    if not is_topic(text):
        raise UsageError(f"{text!r} cannot be a topic: the name is kept for logferry's SQL tables")
    return text
