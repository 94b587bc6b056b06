"""Which logs and entries a caller means, from the arguments that the public calls share."""

from logferry.errors import UsageError
from logferry.formats.keys import parse_public_key
from logferry.formats.scopes import Scope
from logferry.formats.ssb.ids import looks_like_feed_id, parse_feed_id
from logferry.formats.topics import check_topic
from logferry.node.home.arguments import as_int, as_optional_int, as_text, check_names
from logferry.store.logs import MAX_SEQ


def scope_of(topic: str | None, author: str | None) -> Scope:
    check_names(topic, author)
    return Scope(
        None if topic is None else check_topic(topic), None if author is None else parse_public_key(author)
    )


def selection_of(topic: str | None, author: str | None) -> Scope | bytes:
    """What to read: a scope, or the key of one SSB feed."""
    check_names(topic, author)
    if not (author and looks_like_feed_id(author)):
        return scope_of(topic, author)
    if topic is not None:
        raise UsageError("an SSB feed has no topics")
    return parse_feed_id(author)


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
