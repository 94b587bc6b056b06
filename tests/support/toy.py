"""A fourth log format, which logferry knows only while it is `registered`.

An entry is a key, a number, the hash of the entry before, a payload's size and hash, and a signature.
"""

import struct
from contextlib import contextmanager
from hashlib import sha256
from typing import NamedTuple

from logferry.formats import registry
from logferry.formats.bamboo import LogKey
from logferry.formats.interface import LogFormat
from logferry.formats.keys import KeyPair, is_signed_by
from logferry.formats.varu64 import Malformed
from logferry.replica import chains, ingest

KEY = KeyPair(b"toy".ljust(32))

_FIELDS = struct.Struct(">32sI32sI32s")


class Note(NamedTuple):
    author: bytes
    seq: int
    previous: bytes
    size: int
    payload_hash: bytes
    encoded: bytes

    is_end = False

    @property
    def log(self):
        return LogKey(self.author, 0)

    @property
    def hash(self):
        return sha256(self.encoded).digest()

    fingerprint = hash

    def links(self):
        return {self.seq - 1: self.previous} if self.seq > 1 else {}

    def claim(self, network_key=None):
        return self.author, self.encoded[: _FIELDS.size], self.encoded[_FIELDS.size :]

    def is_signed(self, network_key=None):
        return is_signed_by(*self.claim())

    def matches(self, payload):
        return (len(payload), sha256(payload).digest()) == (self.size, self.payload_hash)


class ToyFormat(LogFormat):
    name = "toy"
    bundle_kind = 100
    lake_topic = "toy_notes"

    def decode(self, encoded):
        if (
            len(encoded) != _FIELDS.size + 64
            or not (note := Note(*_FIELDS.unpack_from(encoded), encoded)).seq
        ):
            raise Malformed("it is no note")
        return note


FORMAT = ToyFormat()


@contextmanager
def registered():
    registry.MODULES["toy"] = __name__
    try:
        yield
    finally:
        del registry.MODULES["toy"]


def signed_log(payloads, key=KEY):
    notes = []
    for seq, payload in enumerate(payloads, 1):
        previous = notes[-1].hash if notes else bytes(32)
        fields = _FIELDS.pack(key.public, seq, previous, len(payload), sha256(payload).digest())
        notes.append(FORMAT.decode(fields + key.sign(fields)))
    return notes


def give(node, notes, payloads):
    """Ingest them, and return the verdicts."""
    checked = chains.check(chains.Arrivals(FORMAT, notes, payloads))
    with node._home.writing() as store:
        return [outcome.verdict for outcome in ingest(store, node._home.key.public, checked, 1_700_000_000.0)]
