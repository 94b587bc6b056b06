"""A listener with a real store, to which a test or a fuzzer speaks in plaintext, as a dialler would."""

from pathlib import Path

from logferry.mesh.catalog import Catalog
from logferry.mesh.context import LinkOptions
from logferry.mesh.jobs import Commit, Compute
from logferry.mesh.link import Link
from logferry.protocols.boxstream import BoxStream
from logferry.protocols.ebt import Suppliers
from logferry.protocols.handshake import ClientHandshake, ServerHandshake
from logferry.store import Store

from support.logs import key_of

NETWORK = bytes(32)


def handshakes():
    """Always the same, so that a recording can be played again."""
    return (
        ClientHandshake(NETWORK, key_of("alice"), key_of("hub").public, bytes(range(32))),
        ServerHandshake(NETWORK, key_of("hub"), bytes(range(1, 33))),
    )


class Speaker:
    """One end of a link, which does all its jobs at once and in order."""

    def __init__(self, store, name, handshake, options=LinkOptions()):  # noqa: B008
        self.store, self.now = store, 0.0
        self.link = Link(Catalog(key_of(name).public), Suppliers(), handshake, options, self.now)

    def answer(self, data):
        self.now += 0.1
        if data:
            self.link.receive(data, self.now)
        self.link.tick(self.now)
        said = self.link.data_to_send()
        while jobs := self.link.jobs.take():
            for job in jobs:
                arguments = {Compute: (), Commit: (self.store, 1_700_000_000.0)}.get(type(job), (self.store,))
                with self.store.transaction():
                    result = job.work(*arguments)
                self.link.job_done(job, result, self.now)
            said += self.link.data_to_send()
        return said


def converse(device_store, hub_store, **options):
    """What the device and the hub say in each turn of a sync, handshake and encryption included."""
    client, server = handshakes()
    device = Speaker(device_store, "alice", client, LinkOptions(**{"is_live": False, **options}))
    hub, turns, answers = Speaker(hub_store, "hub", server), [], [b""]
    while said := device.answer(answers[-1]):
        turns.append(said)
        answers.append(hub.answer(said))
    return turns, answers


def shaken():
    client, server = handshakes()
    for _ in range(2):
        server.receive(client.data_to_send())
        client.receive(server.data_to_send())
    return client, server


def in_plaintext(turns):
    box = BoxStream(shaken()[1].keys, takes_short=True)
    return [box.open(turn) for turn in turns[2:]]


def replay_plaintext(turns, hub_store):
    client, server = handshakes()
    hub = Speaker(hub_store, "hub", server)
    for _ in range(2):
        client.receive(hub.answer(client.data_to_send()))
    box = BoxStream(client.keys)
    for turn in turns:
        hub.answer(box.seal(turn))
    return hub.link


def memory_store(image=b""):
    return Store(Path("/nonexistent"), image)
