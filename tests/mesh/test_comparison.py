"""Set reconciliation on the native link."""

import random
from itertools import product

import pytest

from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.mesh.announcer import is_shared
from logferry.mesh.context import LinkOptions
from logferry.mesh.messages import Interests
from logferry.replica.author import Author
from logferry.replica.delivery import best_delivered
from logferry.store.logs import Logs

from support.logs import key_of, numbered
from support.wires import Wires

LOGS = 600


def add(peer, author, payloads, topic="readings"):
    with peer.store.transaction():
        Author(peer.store, key_of(author), topic, 0.0).extend(payloads)


@pytest.fixture
def hubs(peer):
    pair = peer("left"), peer("right")
    for hub, number in product(pair, range(LOGS)):
        add(hub, f"device {number}", [b"first"])
    return pair


def traffic(report):
    assert report.is_complete
    return report.bytes_in + report.bytes_out


def test_the_cost_follows_the_difference(hubs):
    left, right = hubs
    assert traffic(Wires().sync(left, right)) < 2000
    add(left, "device 7", [b"second"])
    add(right, "newcomer", [b"first"])
    report = Wires().sync(left, right)
    assert (report.sent, report.received, report.expected) == (1, 1, 2)
    assert traffic(report) < 10_000


@pytest.mark.parametrize("dialler_reconciles", [False, True])
def test_either_side_can_ask_for_the_whole_list(hubs, dialler_reconciles):
    left, right = hubs
    add(left, "device 7", [b"second"])
    listener = LinkOptions(reconciles=not dialler_reconciles)
    report = Wires().sync(left, right, reconciles=dialler_reconciles, listener_options=listener)
    assert report.sent == 1
    assert traffic(report) > 2 * LOGS * 50


def test_a_fork_at_equal_heights_shows_at_once_beside_other_differences(hubs):
    left, right = hubs
    for number in range(0, LOGS, 2):
        add(left, f"device {number}", [b"second"])
    add(left, "device 7", [b"left"])
    add(right, "device 7", [b"right"])
    Wires().sync(left, right)
    assert left.log("device 7").fork == right.log("device 7").fork == 2
    assert traffic(Wires().sync(left, right)) < 2000


def test_equal_heads_do_not_hide_payloads_that_only_one_side_lacks(peer, wires):
    alice = peer("alice")
    alice.append([b"x" * 300, b"x" * 100])
    left, right = (peer(str(size), Follow(EVERYTHING, max_payload=size)) for size in (50, 200))
    for hub in (left, right):
        wires.sync(hub, alice)
    left.store.interests.follow(Follow(EVERYTHING))
    wires.sync(left, right)
    assert left.payloads() == {1: None, 2: b"x" * 100}


def test_the_index_is_brought_up_to_date_and_not_read_again(hubs, monkeypatch):
    left, right = hubs
    Wires().sync(left, right)
    add(left, "device 7", [b"second"])
    read, summaries = [], Logs.summaries
    monkeypatch.setattr(Logs, "summaries", lambda *a: read.append(list(summaries(*a))) or read[-1])
    assert Wires().sync(left, right).sent == 1
    assert sum(map(len, read)) == 1


def test_a_device_does_not_make_a_hub_index_its_topic(hubs, peer):
    hub, device = hubs[0], peer("alice", Follow(Scope("commands")))
    device.append([b"x"])
    hub.append([b"reboot"], topic="commands")
    report = Wires().sync(device, hub)
    assert (report.sent, report.received) == (1, 1)
    assert not hub.catalog._kept


def test_what_was_found_equal_counts_as_delivered_and_no_more(hubs):
    left, right = hubs
    add(left, "device 1", numbered(5))
    right.disk_is_paused = True
    wires = Wires()
    wires.connect(left, right)
    wires.wait(2)
    add(left, "device 2", numbered(20))
    add(left, "newcomer", numbered(300))
    held = {log: holding.complete for log, holding in left.store.peers.holdings(right.key.public).items()}
    assert (held.pop(left.log("newcomer").id), set(held.values())) == (0, {1})
    assert [lag.behind for lag in left.store.peers.lags()] == [325]
    assert best_delivered(left.store, key_of("device 2").public) == {left.log("device 2").id: 1}


@pytest.mark.parametrize("seed", range(8))
def test_interests_that_change_at_any_moment_end_in_agreement(peer, seed):
    wires, left, right = Wires(seed), peer("left", None), peer("right", None)
    for hub, topic in product((left, right), "abc"):
        hub.append([b"x"], topic=topic)
    ends = wires.connect(left, right, is_live=True)
    changes = list(product((left, right), "abc"))
    wires.random.shuffle(changes)
    for hub, topic in changes:
        wires.run(moves=wires.random.randrange(25))
        hub.store.interests.follow(Follow(Scope(topic)))
    wires.wait(200)
    assert [len(hub.store.logs.within(EVERYTHING)) for hub in (left, right)] == [6, 6]
    assert [end.link.failure for end in ends] == [None, None]


def test_the_set_is_exactly_the_shared_logs_however_scopes_overlap(peer):
    hub, chance = peer("hub"), random.Random(0)
    for author, topic in product("abc", "xyz"):
        add(hub, author, [b"x"], topic)
    scopes = list(
        map(Scope._make, product([None, *"wxyz"], [None, *(key_of(name).public for name in "abcd")]))
    )

    def interests():
        wants = frozenset(chance.sample(scopes, chance.randrange(5)))
        return Interests(wants | frozenset(chance.sample(scopes, chance.randrange(5))), wants)

    for _ in range(300):
        ours, theirs = interests(), interests()
        shared = [
            log.name.key for log in hub.store.logs.within(EVERYTHING) if is_shared(ours, theirs, log.name)
        ]
        assert [item[:2] for item in hub.catalog.shared(ours, theirs, hub.store).logs] == sorted(shared)
