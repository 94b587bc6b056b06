"""Fuzz targets for whole links: framing, messages and state machines together, over a real store."""

from contextlib import closing, suppress
from functools import cache

from logferry import PeerError
from logferry.formats.p2panda.ids import SYSTEM_SCHEMA_IDS
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.formats.statements import Checkpoint
from logferry.formats.varu64 import Malformed
from logferry.mesh import messages
from logferry.protocols import bymux
from logferry.protocols.bamboo import Setup, control
from logferry.protocols.boxstream import BoxStream
from logferry.replica import ingest, p2panda, statements
from logferry.replica.author import Author

from support import ssb
from support.fuzzing.parsers import CUT, documents, posts, target
from support.logs import key_of, numbered
from support.replaying import converse, handshakes, in_plaintext, memory_store, replay_plaintext, shaken
from support.ssb_peers import EBT_REQUEST, Scripted, frame, history_request


@cache
def image_of(name):
    with closing(memory_store()) as store:
        with store.transaction():
            Author(store, key_of(name), "readings", 0.0).extend([b"a" * 300, *numbered(4)])
            statements.sign(store, key_of(name), Checkpoint(0, ()), 0.0)
            store.interests.follow(Follow(EVERYTHING))
            for schema in (*SYSTEM_SCHEMA_IDS, documents()[-1].operation.schema_id):
                store.p2panda.interests.follow(Follow(Scope(schema)))
            if name == "alice":
                ingest(store, b"", p2panda.check(p2panda.Arrivals(documents())), 0.0)
        return store.image()


def recorded(**options):
    with closing(memory_store(image_of("alice"))) as device, closing(memory_store(image_of("hub"))) as hub:
        return converse(device, hub, **options)[0]


@target(
    lambda: [CUT.join(in_plaintext(recorded(**how))) for how in ({}, {"is_live": True, "reconciles": False})]
)
def native_link(data):
    with closing(memory_store(image_of("hub"))) as store:
        replay_plaintext(data.split(CUT)[:30], store)


def _link_messages():
    mux, notes, proposals = bymux.Mux(False, dict.fromkeys(range(3), 1 << 20)), [], []
    plain = b"".join(in_plaintext(recorded()))
    for event in mux.receive(plain[Setup.read(plain)[1] :]):
        if isinstance(event, bymux.Data) and event.stream != 1:
            (notes if event.stream else proposals).append(event.data)
    return [*notes, *proposals, messages.encode(messages.Secret(bytes(32), 1, 2, 3, (bytes(32),)))]


@target(_link_messages)
def link_messages(data):
    with suppress(PeerError):
        list(messages.MessageReader().receive(data))
    with suppress(PeerError, Malformed):
        control.read(data, 0)


@cache
def _keys():
    return shaken()[1].keys


@target(lambda: [CUT.join(recorded()[:2]), recorded()[2], b"".join(in_plaintext(recorded()))[8:]])
def transport(data):
    packets = data.split(CUT)
    mux = bymux.Mux(False, dict.fromkeys(range(3), 1 << 10))
    box = BoxStream(_keys(), takes_short=True)
    for receive in (*(side.receive for side in handshakes()), box.open, mux.receive):
        with suppress(PeerError):
            for packet in packets:
                receive(packet)


@cache
def _ssb_image():
    with closing(memory_store()) as store:
        ssb.give(store, ssb.feed("owner", [ssb.contact("ann")]))
        with store.transaction():
            store.ssb.follow(key_of("owner").public, 2)
        return store.image()


def _ssb_talk():
    notes = frame(1, {ssb.id_of("ann"): 4, ssb.id_of("owner"): 0, ssb.id_of("bob"): -1})
    by_tree = [
        frame(1, EBT_REQUEST),
        notes,
        *(frame(1, post.encoded) for post in posts()),
        frame(1, True, 14),
    ]
    by_history = [frame(2, history_request(ssb.id_of("owner"), seq=1, live=True, keys=False)), bytes(9)]
    return [CUT.join(by_tree), CUT.join(by_history)]


@target(_ssb_talk)
def ssb_link(data):
    with closing(memory_store(_ssb_image())) as store:
        peer = Scripted(store)
        peer.refresh()
        for packet in data.split(CUT)[:30]:
            peer.send(packet)
        peer.wait(1)
