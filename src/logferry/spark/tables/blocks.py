"""A lake's names for logs, and the names that statements give them."""

from logferry.formats.foreign import Format
from logferry.formats.statements import Head
from logferry.formats.topics import is_topic, log_id
from logferry.lake import feeds
from logferry.lake.erasures import Log

_MAX_GENERATIONS_TRIED = 64


def place_of(log: Log) -> tuple[str, str, int]:
    """The author, format and log id, by which a statement names a log."""
    topic, author, generation = log
    if topic == feeds.TOPIC:
        return author, Format.SSB, 0
    return author, Format.BAMBOO, log_id(topic, generation)


def generation_of(head: Head) -> int | None:
    """A head gives only its log's id, which is a hash."""
    tried = range(_MAX_GENERATIONS_TRIED) if is_topic(head.topic) else ()
    return next((generation for generation in tried if log_id(head.topic, generation) == head.log_id), None)
