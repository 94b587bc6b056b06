"""Signed logs for tests."""

from logferry.formats import bamboo
from logferry.formats.keys import KeyPair
from logferry.formats.topics import log_id


def key_of(name):
    return KeyPair(name.encode().ljust(32, b"."))


def signed_log(payloads, *, author="alice", topic="readings", ended=False):
    """One entry for each payload. Two calls that share their first payloads share those entries."""
    key, entries = key_of(author), []
    for seq, payload in enumerate(payloads, 1):
        is_end = ended and seq == len(payloads)
        entries.append(
            bamboo.sign(key, log_id(topic), seq, lambda n: entries[n - 1].hash, payload, is_end=is_end)
        )
    return entries


def numbered(count, prefix="record"):
    return [f"{prefix} {n}".encode() for n in range(1, count + 1)]
