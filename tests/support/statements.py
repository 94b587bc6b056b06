"""Checkpoints and blocks for lakes that are written without a home."""

from logferry.formats import statements
from logferry.formats.statements import Head

from support.lakes import NOON_US
from support.logs import key_of, signed_log


def hex_of(name):
    return key_of(name).public.hex()


def head(entry, topic="readings"):
    return Head("bamboo", entry.log_id, topic, entry.seq, entry.hash)


def feed_head(message):
    return Head("ssb", 0, "", message.seq, message.hash)


def document_head(record):
    entry = record.entry
    return Head("p2panda", entry.log_id, record.operation.schema_id, entry.seq, entry.hash)


def state(hub, author, said, *, skip=0, at=NOON_US):
    """Publish an author's log of statements, but for the first `skip`. Returns all its entries."""
    payloads = list(map(statements.encode, said))
    entries = signed_log(payloads, author=author, topic=statements.TOPIC)
    hub.publish(entries[skip:], payloads[skip:], topic=statements.TOPIC, at=at)
    return entries


def publish_feed(hub, messages):
    return hub.publish(messages, [b""] * len(messages), topic="ssb_messages")


def publish_documents(hub, operations):
    entries, payloads = [each.entry for each in operations], [each.payload for each in operations]
    return hub.publish(entries, payloads, topic="documents")
