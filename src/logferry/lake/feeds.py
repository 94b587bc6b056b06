"""SSB messages as rows of a lake. Each takes the shape of an entry, so that one audit serves both formats."""

from hashlib import blake2b

from logferry.formats.bamboo import Entry
from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.messages import Message

TOPIC = "ssb_messages"  # no native topic has this name

_ID_BYTES = 32


def entry_of(message: Message) -> Entry:
    """Two texts can share a message id, so the row's hash begins with a true hash of the text."""
    encoded = message.encoded
    row_hash = blake2b(encoded, digest_size=32).digest() + message.hash
    return Entry(
        message.author,
        0,
        message.seq,
        False,
        None,
        message.previous or None,
        len(encoded),
        b"",
        encoded,
        row_hash,
    )


def decode(text: bytes) -> Entry:
    """Raises `Invalid`. Checks no signature."""
    return entry_of(messages.decode(text))


def is_signed(entry: Entry, network_key: bytes | None) -> bool:
    return messages.decode(entry.encoded).is_signed(network_key)


def as_linked(entry: Entry) -> Entry:
    """With the hash by which the next message names it."""
    return entry._replace(hash=entry.hash[-_ID_BYTES:])


def id_of(entry: Entry) -> str:
    return ids.message_id(entry.hash[-_ID_BYTES:])


def format_of(topic: str) -> str:
    return "ssb" if topic == TOPIC else "bamboo"


def shown_author(topic: str | None, author: str) -> str:
    """Takes a key in hex. Tables give a feed by its id."""
    try:
        return ids.feed_id(bytes.fromhex(author)) if topic == TOPIC else author
    except ValueError:  # a damaged cell
        return author


def hex_author(shown: str) -> str:
    key = ids.feed_key(shown) if shown.startswith("@") else None
    return key.hex() if key else shown
