"""A log's topic and generation, as bundles and proofs write them."""

from logferry.formats import varu64
from logferry.formats.bamboo import Entry
from logferry.formats.topics import MAX_GENERATION, LogName, is_topic
from logferry.formats.varu64 import Malformed


def encode(name: LogName) -> bytes:
    return bytes([len(name.topic)]) + name.topic.encode() + varu64.encode(name.generation)


def read(data: bytes, at: int) -> tuple[str, int, int]:
    """The topic, the generation, and the position after them."""
    length, at = varu64.decode(data, at, canonical=True)
    topic = data[at : at + length].decode("latin-1")
    generation, at = varu64.decode(data, at + length, canonical=True)
    if not is_topic(topic) or generation > MAX_GENERATION:
        raise Malformed("a log's name is not valid")
    return topic, generation, at


def name_of(entry: Entry, topic: str, generation: int) -> LogName:
    name = LogName(entry.author, topic, generation)
    if name.key != entry.log:
        raise Malformed(f"entry {entry.seq} does not belong to {name}")
    return name
