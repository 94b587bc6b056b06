"""Logs in other projects' formats. A log is a format, an author and a log id."""

from typing import Any, NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.interface import LogFormat, SignedEntry
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed


class ForeignName(NamedTuple):
    format: LogFormat[Any]
    author: bytes
    log_id: int  # unsigned, 64 bits
    topic: str  # what its format groups logs by, if anything: p2panda's schema id

    @property
    def key(self) -> LogKey:
        return LogKey(self.author, self.log_id)

    @property
    def generation(self) -> int:
        return 0

    def __str__(self) -> str:
        return self.format.show_log(self.key)


AnyName = LogName | ForeignName


def name_of(format: LogFormat[Any], entry: SignedEntry, payload: bytes) -> ForeignName:
    """Raises `Malformed` unless the payload is this entry's, and sound."""
    if not entry.matches(payload):
        raise Malformed("its payload's size or hash is not the one in its entry")
    return ForeignName(format, *entry.log, format.topic_of(entry, payload))
