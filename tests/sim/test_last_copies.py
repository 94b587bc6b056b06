"""Each way in which retention has dropped a last copy is put back, and the simulator must catch it."""

import pytest

from logferry.replica import acknowledgements, receipts, retention
from logferry.replica.handovers import Reliance
from logferry.sim.chores import AMPLE_BYTES, deliver_by_hand, set_rule
from logferry.sim.fleet import Fleet
from logferry.sim.scenario import scenario
from logferry.sim.world import World
from logferry.store.handovers import Handovers
from logferry.store.peers import Peers
from logferry.store.presence import WHOLE, Presence
from logferry.store.retention import Rule

SMALL = {"nodes": 4, "entry_bytes": 200, "appends": 12, "link_kbps": 10_000, "loss": 0}


def assert_caught(symptom, faults, first_seed=0):
    """`first_seed` only saves time, by starting the search at one that is known to show the fault."""
    runs = (World(scenario(first_seed + n, faults=faults, **SMALL)).run() for n in range(100))
    assert any(symptom in violation for result in runs for violation in result.violations)


@pytest.fixture
def words_are_judged_once(monkeypatch):
    """A hub's word passes over what had been dropped when it was heard, even once that has come back."""

    def holding_of(store, log, said, peer):
        owed = [
            (store.retention.first(log.id, *span, *WHOLE, Presence.ABSENT), span[1]) for span in said.missed
        ]
        return acknowledgements.holding_of(
            store, log, said._replace(missed=tuple(span for span in owed if span[0])), peer
        )

    monkeypatch.setattr("logferry.mesh.ledger.holding_of", holding_of)
    monkeypatch.setattr(receipts, "holding_of", holding_of)


def test_a_ring_of_rules_without_handovers(monkeypatch):
    monkeypatch.setattr(Reliance, "frees", lambda self, topic: True)
    assert_caught("it was the last copy", "retain")


def test_the_word_of_a_blocked_hub(monkeypatch):
    monkeypatch.setattr(retention, "is_hub_blocked", lambda *_: False)
    assert_caught("its hub is blocked", "retain,block", first_seed=6)


def test_a_word_that_a_fetch_has_made_stale(words_are_judged_once):
    assert_caught("which nobody answers for", "retain,fetch", first_seed=7)


def test_a_word_that_a_repair_has_made_stale(words_are_judged_once):
    assert_caught("which nobody answers for", "retain,damage", first_seed=43)


def two_hubs_with_the_last_copies():
    fleet = Fleet(scenario(0, faults="none", **SMALL))
    north = fleet.add_host()
    south, device = fleet.add_host(north), fleet.add_host(north)
    to_north, to_south = (Rule(hub.key.public, None) for hub in (north, south))
    fleet.append(device, [b"reading"])
    fleet.clock.run(5)
    set_rule(fleet, device, to_north)
    return fleet, north, south, to_north, to_south


def restore_and_close_the_ring():
    fleet, north, south, to_north, to_south = two_hubs_with_the_last_copies()
    image = south.store.image()
    set_rule(fleet, north, to_south)
    deliver_by_hand(fleet, north, south)
    fleet.restore(south, image)
    set_rule(fleet, south, to_north)
    deliver_by_hand(fleet, south, north)
    return " ".join(fleet.watch.violations)


def test_a_restored_home_that_has_forgotten_a_handover(monkeypatch):
    assert restore_and_close_the_ring() == ""
    monkeypatch.setattr(Peers, "passed_on", lambda self, key: set())
    assert "it was the last copy" in restore_and_close_the_ring()


def take_back_and_restore():
    fleet, north, south, to_north, to_south = two_hubs_with_the_last_copies()
    set_rule(fleet, north, to_south)
    set_rule(fleet, north, to_south._replace(max_size=AMPLE_BYTES))
    deliver_by_hand(fleet, north, south)
    image = north.store.image()
    set_rule(fleet, north, None)
    deliver_by_hand(fleet, north, south)
    set_rule(fleet, south, to_north)
    deliver_by_hand(fleet, south, north)
    fleet.restore(north, image)
    set_rule(fleet, north, to_south)
    return " ".join(fleet.watch.violations)


def test_a_restored_home_that_acts_on_a_handover_which_it_took_back(monkeypatch):
    assert take_back_and_restore() == ""
    monkeypatch.setattr(Handovers, "in_effect", lambda self: set())
    monkeypatch.setattr(
        Reliance, "frees", lambda self, topic: topic in self.acknowledged and not self.obstacle(topic)
    )
    assert "it was the last copy" in take_back_and_restore()
