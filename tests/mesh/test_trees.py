"""Broadcast trees on live native links."""

import random
from itertools import combinations

import pytest

from logferry.formats.scopes import EVERYTHING, Follow
from logferry.protocols.bamboo.session import PING_SECONDS
from logferry.protocols.ebt.suppliers import TIMEOUT_SECONDS

from support.logs import numbered


@pytest.mark.parametrize("size", [40_000, 600_000], ids=["inline", "forwarded in pieces"])
def test_in_a_full_mesh_each_payload_reaches_each_node_once(peer, wires, size):
    peers, noise = [peer(name) for name in ("alice", "bob", "carol", "dave")], random.Random(0)
    for pair in combinations(peers, 2):
        wires.connect(*pair, is_live=True)
    for turn, pause in enumerate([0, 1, 1, 1, PING_SECONDS + 1, 1]):
        wires.wait(pause)
        peers[turn % 2].append([noise.randbytes(size)])
    wires.run()
    assert all(each.payloads(name) == peers[0].payloads(name) for each in peers for name in ("alice", "bob"))
    assert peers[3].log().complete == 3
    assert sum(end.link.report.bytes_in for end in wires.ends) < 1.05 * 6 * 3 * size


@pytest.fixture
def diamond(peer, wires):
    """Alice reaches the hub through two relays. Gives the hub's end of the link that supplies her log."""
    alice, hub, relays = peer("alice"), peer("hub"), [peer("left"), peer("right")]
    for relay in relays:
        wires.connect(alice, relay, is_live=True)
    ends = [wires.connect(hub, relay, is_live=True)[0] for relay in relays]
    alice.append([b"one"])
    wires.run()
    [supplying] = [end for end in ends if end.link.report.received]
    return alice, hub, supplying


def test_a_frozen_supplier_costs_the_timeout_and_is_not_asked_twice(diamond, wires):
    alice, hub, supplying = diamond
    supplying.allowance = 0
    alice.append([b"two"])
    wires.wait(TIMEOUT_SECONDS - 0.01)
    assert hub.log().height == 1
    wires.wait(0.01)
    assert hub.log().height == 2

    supplying.allowance = float("inf")
    wires.run()
    before = supplying.link.report.bytes_in
    alice.append([random.Random(0).randbytes(50_000)])
    wires.run()
    assert hub.log().complete == 3
    assert supplying.link.report.bytes_in - before < 1000
    assert not supplying.link.is_closed and not supplying.link.warnings
    assert supplying.link.report.unrecorded == [
        f"the peer stalled on {hub.log().name}, so another supplies it"
    ]


def test_a_lost_supplier_is_replaced_at_once(diamond, wires):
    alice, hub, supplying = diamond
    supplying.allowance = 0
    alice.append([b"two"])
    wires.run()
    supplying.link.connection_lost()
    wires.run()
    assert hub.log().height == 2


def test_a_supplier_with_a_partial_log_does_not_keep_us_from_the_rest(peer, wires):
    alice, tail, hub = peer("alice"), peer("tail", Follow(EVERYTHING, tail=2)), peer("hub")
    alice.append(numbered(50))
    wires.connect(tail, alice, is_live=True)
    wires.connect(hub, tail, is_live=True)
    wires.run()
    wires.connect(hub, alice, is_live=True)
    wires.run()
    assert hub.log().complete == 50
