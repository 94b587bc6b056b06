"""Fuzz targets for what carriers pass on. Inputs are signed or sealed here, so that mutations get past the door."""

import io
from contextlib import closing, suppress
from functools import cache
from hashlib import blake2b

from logferry import InputError, PeerError
from logferry.bundles import frames, inbox, outbox
from logferry.formats.envelopes import Envelope, Opened
from logferry.formats.reading_keys import Grant, ReadingKey, founders_secret
from logferry.formats.varu64 import Malformed
from logferry.mesh import messages
from logferry.mesh.envelopes import notes
from logferry.node.home.address import Address
from logferry.node.home.ticket import Ticket
from logferry.replica.readers import Keyring

from support.fuzzing.links import image_of
from support.fuzzing.parsers import CUT, target
from support.logs import key_of
from support.replaying import memory_store

_ALICE, _HUB = key_of("alice"), key_of("hub")
_KEY = ReadingKey.make(_HUB, 0)
_SECRET = founders_secret(_HUB, 0)


def _ring(store, key):
    return Keyring.read(store, key, bytes(32), {_HUB.public: Grant(_KEY)}, 0)


@cache
def _sealed():
    with closing(memory_store(image_of("alice"))) as store, store.transaction():
        ring = _ring(store, _ALICE)
        return [outbox.seal(store, ring, each) for each in outbox.due(store, ring, lambda *_: True, 0.0)]


def _take(envelope):
    for taker in (_HUB, key_of("relay")):
        with closing(memory_store(image_of("hub"))) as store, store.transaction():
            inbox.take(store, _ring(store, taker), envelope, 0.0, None)


@target(lambda: [each.encoded[32:-64] for each in _sealed()])
def envelope(data):
    unsigned = _ALICE.public + data
    try:
        found = Envelope.decode(unsigned + _ALICE.sign(b"logferry envelope 1\n" + blake2b(unsigned).digest()))
    except Malformed:
        return
    _take(found)


def _contents():
    found = (frames.read(io.BytesIO(each.open([_SECRET]))) for each in _sealed())
    return [CUT.join(bytes([frame.kind]) + frame.body for frame in each) for each in found]


@target(_contents)
def envelope_content(data):
    content = b"".join(frames.encode(packet[0], packet[1:]) for packet in data.split(CUT) if packet)
    _take(Envelope.seal(_ALICE, _sealed()[0].label, [_KEY.public], content))


def _notes():
    word = Opened.sign(_HUB, bytes(16))
    hello = messages.Hello(
        False, messages.Interests(frozenset(), frozenset()), claim=notes.Claim(b"abcd", 1, bytes(16))
    )
    said = [
        hello,
        notes.Key(_KEY, bytes(16), [(_KEY, _SECRET)], [_ALICE.public]),
        notes.Withheld("readings"),
        notes.Ids([bytes(16)], [word]),
        notes.Wishes([notes.Wish.WANTED, word], 1, "a problem", True),
        notes.Parcel(_sealed()[0].encoded),
    ]
    ticket = Ticket(bytes(32), bytes(32), (Address.parse("[::1]:7"),), Grant(_KEY, _SECRET))
    return [*map(messages.encode, said), ticket.encode().encode(), _KEY.encode(), word.encode()]


@target(_notes)
def reader_notes(data):
    with suppress(PeerError):
        list(messages.MessageReader().receive(data))
    with suppress(InputError):
        Ticket.parse(data.decode(errors="surrogateescape"))
    for read in (ReadingKey.read, Opened.decode):
        with suppress(Malformed):
            read(data)
