"""Signing statements, and the heads that they name."""

from logferry.errors import InputError
from logferry.formats import statements
from logferry.formats.foreign import Format
from logferry.formats.keys import KeyPair
from logferry.formats.scopes import Scope
from logferry.formats.statements import Head, Statement
from logferry.replica.author import Author
from logferry.store import Store


def heads_of(store: Store, author: bytes) -> tuple[Head, ...]:
    """The newest entry held of each of an author's logs, in any format, whether or not a fork withholds it."""
    scope, heads = Scope(author=author), []
    for log in store.logs.within(scope):
        if entry := store.entries.get(log.id, log.top):
            heads.append(Head(Format.BAMBOO, log.name.key.log_id, log.name.topic, log.top, entry.hash))
    for logs in store.foreign.values():
        heads += [
            Head(logs.format, log.name.log_id, log.name.topic, log.height, log.head)
            for log in logs.within(scope)
            if log.height
        ]
    return tuple(heads)


def sign(store: Store, key: KeyPair, statement: Statement, now: float) -> int:
    """Append it to the node's own log of statements, and return its sequence number."""
    payload = statements.encode(statement)
    if len(payload) > statements.MAX_STATEMENT_BYTES:
        raise InputError(
            f"too many logs to name in one statement of {statements.MAX_STATEMENT_BYTES:,} bytes"
        )
    return Author(store, key, statements.TOPIC, now).extend([payload])[0]
