"""Statements travel with their author's logs, and no further."""

import pytest

from logferry.formats import statements
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.replica.author import Author
from logferry.replica.statements import heads_of, sign

from support.logs import key_of
from support.wires import Wires

READINGS = Follow(Scope("readings"))


def checkpoint(peer, key=None):
    key = key or peer.key
    with peer.store.transaction():
        sign(peer.store, key, statements.Checkpoint(0, heads_of(peer.store, key.public)), 0.0)


def said(peer, author):
    """How many of the author's statements are here whole."""
    return sum(log.complete for log in peer.store.logs.statements_of(key_of(author).public))


def crowd(hub, count):
    for key in (key_of(f"device {number}") for number in range(count)):
        with hub.store.transaction():
            Author(hub.store, key, "readings", 0.0).extend([b"x"])
        checkpoint(hub, key)


@pytest.mark.parametrize("reconciles", [True, False])
def test_a_checkpoint_crosses_a_relay_with_a_log_and_by_itself(peer, wires, reconciles):
    alice, relay = peer("alice", None), peer("relay", READINGS)
    hub = peer("hub", Follow(Scope("readings"), tail=1, max_payload=1))
    hub.store.interests.follow(Follow(Scope("events")))
    alice.append([b"x"])
    for count in (1, 2, 3):
        checkpoint(alice)
        assert wires.sync(alice, relay, reconciles=reconciles).is_complete
        ends = (relay, hub) if count % 2 else (hub, relay)
        assert wires.sync(*ends, reconciles=reconciles).is_complete
        assert said(hub, "alice") == count


def test_live_links_carry_statements_that_came_before_the_log_and_after(peer, wires):
    alice, relay, hub = peer("alice", None), peer("relay", READINGS), peer("hub")
    wires.connect(alice, relay, is_live=True)
    wires.connect(relay, hub, is_live=True)
    checkpoint(alice)
    wires.wait(5)
    assert (said(relay, "alice"), said(hub, "alice")) == (1, 0)
    alice.append([b"x"])
    wires.wait(100)
    assert said(hub, "alice") == 1
    checkpoint(alice)
    wires.wait(5)
    assert said(hub, "alice") == 2


def test_a_device_with_no_log_is_heard_and_hears_its_peer(peer, wires):
    alice, relay, hub = peer("alice", None), peer("relay", READINGS), peer("hub", READINGS)
    for node in (alice, relay, hub):
        checkpoint(node)
    wires.sync(alice, relay)
    wires.sync(relay, hub)
    wires.sync(alice, relay)
    assert (said(hub, "alice"), said(relay, "hub"), said(alice, "relay"), said(alice, "hub")) == (1, 1, 1, 0)


@pytest.mark.parametrize("follow", [READINGS, Follow(EVERYTHING)])
@pytest.mark.parametrize("author", [None, key_of("boss").public])
def test_a_device_pays_for_its_own_interests_only(peer, follow, author):
    hub, boss, alice = (
        peer("hub", follow),
        peer("boss", None),
        peer("alice", Follow(Scope("commands", author))),
    )
    hub.store.interests.follow(Follow(Scope("commands")))
    crowd(hub, 60)
    boss.append([b"reboot"], topic="commands")
    for node in (hub, boss, alice):
        checkpoint(node)
    Wires().sync(boss, hub)
    Wires().sync(alice, hub)
    holders = {log.name.author for log in alice.store.logs.within(Scope(statements.TOPIC))}
    assert holders == {node.key.public for node in (hub, boss, alice)}
    report = Wires().sync(alice, hub)
    assert report.bytes_in + report.bytes_out < 2000


def test_a_kept_index_notices_a_new_checkpoint(peer):
    left, right = peer("left", READINGS), peer("right")
    crowd(left, 260)
    crowd(right, 260)
    report = Wires().sync(left, right)
    assert report.bytes_in + report.bytes_out < 2000 and left.catalog._kept
    checkpoint(left, key_of("device 7"))
    assert (Wires().sync(left, right).sent, said(right, "device 7")) == (1, 2)
    report = Wires().sync(left, right)
    assert report.bytes_in + report.bytes_out < 2000
