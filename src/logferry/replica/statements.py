"""Signing statements, and the heads that they name."""

from logferry.errors import InputError
from logferry.formats import statements
from logferry.formats.keys import KeyPair
from logferry.formats.scopes import Scope
from logferry.formats.statements import Block, Head, Statement, Unblock
from logferry.replica.author import Author
from logferry.store import Store


def heads_of(store: Store, author: bytes) -> tuple[Head, ...]:
    """The newest entry held of each of an author's logs, in any format, on the trunk of one that has forked."""
    heads = []
    for log in store.logs_within(Scope(author=author)):
        if encoded := store.entries.encoded(log.id, log.top):
            name = log.name
            heads.append(
                Head(name.format.name, name.key.log_id, name.topic, log.top, name.format.hash_of(encoded))
            )
    return tuple(heads)


def block(store: Store, key: KeyPair, blocked: bytes, now: float) -> Block | None:
    """Pin a key's logs at what is held. None if it was blocked already, since a second block would move the pins."""
    if store.access.is_blocked(key.public, blocked):
        return None
    sign(store, key, statement := Block(round(now * 1e6), blocked, heads_of(store, blocked)), now)
    return statement


def unblock(store: Store, key: KeyPair, blocked: bytes, now: float) -> bool:
    if was_blocked := store.access.is_blocked(key.public, blocked):
        sign(store, key, Unblock(round(now * 1e6), blocked), now)
    return was_blocked


def sign(store: Store, key: KeyPair, statement: Statement, now: float) -> int:
    """Append it to the node's own log of statements, and return its sequence number."""
    payload = statements.encode(statement)
    if len(payload) > statements.MAX_STATEMENT_BYTES:
        raise InputError(
            f"too many logs to name in one statement of {statements.MAX_STATEMENT_BYTES:,} bytes"
        )
    return Author(store, key, statements.TOPIC, now).extend([payload])[0]
