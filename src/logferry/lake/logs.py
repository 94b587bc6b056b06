"""How a lake names a log of any format: by a topic, an author and a number."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

from logferry.errors import UsageError
from logferry.formats.foreign import AnyName
from logferry.formats.interface import LogFormat
from logferry.formats.registry import all_formats
from logferry.formats.topics import log_id
from logferry.lake.findings import Finding, Kind


def format_of(topic: str) -> LogFormat[Any]:
    """The format that keeps all its logs under this topic, or else the one whose logs have their own."""
    by_topic = {format.lake_topic: format for format in all_formats()}
    return by_topic.get(topic) or by_topic[""]


def key_of(shown: str) -> str:
    """An author as the tables show it, in hex."""
    with suppress(UsageError):
        return next((key.hex() for format in all_formats() if (key := format.parse_author(shown))), shown)
    return shown


class LogPath(NamedTuple):
    topic: str
    author: str  # in hex
    number: int  # the log's generation; under a format's own topic, its id

    @classmethod
    def of(cls, name: AnyName) -> Self:
        topic = name.format.lake_topic or name.topic
        return cls.of_row(topic, name.author.hex(), name.key.log_id, name.generation)

    @classmethod
    def of_row(cls, topic: str, shown: str, log_id: int, generation: int) -> Self:
        return cls(topic, key_of(shown), log_id if format_of(topic).lake_topic else generation)

    @classmethod
    def parse(cls, text: str) -> Self:
        topic, author, number = text.split("/")
        return cls(topic, author, int(number))

    def __str__(self) -> str:
        return f"{self.topic}/{self.author}/{self.number}"

    @property
    def format(self) -> LogFormat[Any]:
        return format_of(self.topic)

    @property
    def log_id(self) -> int:
        return self.number if self.format.lake_topic else log_id(self.topic, self.number)

    @property
    def generation(self) -> int:
        return 0 if self.format.lake_topic else self.number

    @property
    def shown_author(self) -> str:
        return self.format.show_author(bytes.fromhex(self.author))

    @property
    def place(self) -> tuple[str, str, int]:
        """The author, format and log id, by which a statement names it."""
        return self.author, self.format.name, self.log_id

    def finding(self, kind: Kind, detail: str, first: int | None, last: int | None) -> Finding:
        if self.number != self.generation:  # no column has its id
            detail = f"{self.format} log {self.number}: {detail}"
        return Finding(kind, detail, self.topic, self.shown_author, self.generation, first, last)
