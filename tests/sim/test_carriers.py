"""Faults are planted in who reads and in what carriers do, and the simulator must catch each."""

import pytest

from logferry.bundles import inbox
from logferry.formats.envelopes import Envelope
from logferry.replica import readers
from logferry.sim import world
from logferry.sim.scenario import scenario

SMALL = {"nodes": 4, "entry_bytes": 200, "appends": 8, "seconds": 10, "link_kbps": 10_000, "loss": 0}


def violations(seeds=12):
    for seed in range(seeds):
        yield from world.World(scenario(seed, faults="carry", **SMALL)).run().violations


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(world, "SETTLE_SECONDS", 60)


def test_records_reach_the_readers_through_carriers():
    assert not list(violations(6))


def test_what_a_block_held_back_goes_on_over_a_live_link_once_it_ends():
    small = SMALL | {"nodes": 3, "seconds": 12, "appends": 12}
    assert not world.World(scenario(41, **small)).run().violations


def test_a_peer_that_is_shown_everything(monkeypatch):
    monkeypatch.setattr(readers.Keyring, "sight", lambda *_, **__: readers.ALL)
    monkeypatch.setattr(readers.Keyring, "takes", lambda *_: True)
    assert any("which it may not read" in each for each in violations())


def test_a_carrier_that_keeps_nothing(monkeypatch):
    monkeypatch.setattr(inbox, "_carry", lambda store, owner, envelope, *_, **__: decline(store, envelope))
    assert any("node 0 lacks entry" in each for each in violations())


def decline(store, envelope: Envelope):
    inbox._decline(store, envelope.label)
    return inbox.Taken()
