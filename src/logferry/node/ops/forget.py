"""`forget`: erasing payloads from a home. The rule is in `replica/erasure.py`."""

from logferry.node.home.arguments import as_text
from logferry.node.home.folder import Home
from logferry.node.ops.selection import scope_of, span_of
from logferry.replica import erasure


def forget(home: Home, topic: str, author: str | None, first: int, last: int | None) -> int:
    with home.writing() as store:
        count = erasure.forget(store, scope_of(as_text(topic, "a topic"), author), *span_of(first, last))
    with home.borrow() as store:
        store.scrub()
    return count
