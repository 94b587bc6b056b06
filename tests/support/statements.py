"""Checkpoints and blocks for lakes that are written without a home."""

from logferry.formats import statements
from logferry.formats.statements import Head
from logferry.lake import feeds, manifests, marker, p2panda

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
    hub.publish(list(map(feeds.entry_of, messages)), [b""] * len(messages), topic=feeds.TOPIC)


def publish_documents(lake, hub, replica, epoch="0" * 16):
    part, key = marker.create_lake(lake).child(p2panda.FOLDER), key_of(hub)
    rows = [
        p2panda.Row(replica.places[record.id].document_id, 1, record.entry.encoded, record.payload)
        for record in replica.records()
    ]
    segment = p2panda.write(part, key.public.hex(), rows)
    part.write(*manifests.sign(manifests.Manifest(key.public.hex(), epoch, 1, [], [segment], {}), key))
