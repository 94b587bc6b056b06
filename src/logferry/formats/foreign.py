"""Logs in other projects' formats. A log is a format, an author and a log id."""

from enum import StrEnum
from typing import NamedTuple, Protocol

from logferry.formats.bamboo import LogKey
from logferry.formats.ssb.ids import feed_id
from logferry.formats.topics import LogName


class Format(StrEnum):
    BAMBOO = "bamboo"  # our own
    P2PANDA = "p2panda"
    SSB = "ssb"


class ForeignName(NamedTuple):
    format: Format
    author: bytes
    log_id: int  # unsigned, 64 bits
    topic: str  # what its format groups logs by, if anything: p2panda's schema id

    @property
    def key(self) -> LogKey:
        return LogKey(self.author, self.log_id)

    def __str__(self) -> str:
        if self.format == Format.SSB:
            return feed_id(self.author)
        return f"{self.format} log {self.log_id} by {self.author.hex()[:12]}"


AnyName = LogName | ForeignName


class Signed(Protocol):
    """What a store needs of an entry, in any format."""

    @property
    def seq(self) -> int: ...

    @property
    def size(self) -> int:
        """Of its payload; 0 in a format that has none."""

    @property
    def encoded(self) -> bytes: ...

    @property
    def hash(self) -> bytes: ...
