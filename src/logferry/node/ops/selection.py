"""Which logs and entries a caller means, from the arguments that the public calls share."""

from typing import Any, NamedTuple

from logferry.errors import UsageError
from logferry.formats.foreign import AnyName
from logferry.formats.interface import LogFormat
from logferry.formats.keys import parse_public_key
from logferry.formats.native import NATIVE
from logferry.formats.registry import foreign_formats
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.topics import check_topic
from logferry.node.home.arguments import as_int, as_optional_int, as_text, check_names
from logferry.store.logs import MAX_SEQ


class Selection(NamedTuple):
    """Which logs to read."""

    scope: Scope
    format: LogFormat[Any] | None  # or else all

    def covers(self, name: AnyName) -> bool:
        topic, author = self.scope
        is_within = topic in (None, name.topic) and author in (None, name.author)
        return is_within and self.format in (None, name.format) and name.format.has_records


def scope_of(topic: str | None, author: str | None) -> Scope:
    check_names(topic, author)
    return Scope(
        None if topic is None else check_topic(topic), None if author is None else parse_public_key(author)
    )


def selection_of(topic: str | None, author: str | None) -> Selection:
    """An author's spelling says which format is meant."""
    check_names(topic, author)
    for format in foreign_formats() if author else ():
        if key := format.parse_author(author or ""):
            if topic is not None:
                raise UsageError(f"{format.show_author(key)} has no topics")
            return Selection(Scope(None, key), format)
    scope = scope_of(topic, author)
    return Selection(scope, None if scope == EVERYTHING else NATIVE)


def part_of(topic: str, author: str, first: int, last: int | None) -> tuple[Scope, int, int]:
    """What to fetch."""
    return scope_of(as_text(topic, "a topic"), as_text(author, "an author's key")), *span_of(first, last)


def span_of(first: int, last: int | None) -> tuple[int, int]:
    first, last = as_int(first, "first"), as_optional_int(last, "last")
    if not 1 <= first <= MAX_SEQ:
        raise UsageError(f"no range starts at {first}: entries are numbered from 1 to {MAX_SEQ:,}")
    if last is not None and last < first:
        raise UsageError(f"entries {first} to {last} are no range: the first comes first")
    return first, MAX_SEQ if last is None else min(last, MAX_SEQ)
