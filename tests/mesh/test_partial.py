import random

import pytest

from logferry.formats.lipmaa import lower_pool
from logferry.formats.scopes import EVERYTHING, Follow, Scope
from logferry.mesh.context import Fetch
from logferry.replica.erasure import forget

from support.logs import key_of, numbered
from support.wires import Wires

ALICES = Scope("readings", key_of("alice").public)


def whole(peer):
    return [seq for seq, payload in peer.payloads().items() if payload is not None]


@pytest.fixture
def alice(peer):
    alice = peer("alice", None)
    alice.append(numbered(130))
    return alice


def test_fetch_takes_a_part_and_its_lower_pool(peer, wires, alice):
    reader = peer("reader", None)
    assert wires.sync(reader, alice, fetch=Fetch(ALICES, 100, 102)).received == 12
    assert sorted(reader.payloads()) == [*lower_pool(100), 101, 102]
    assert whole(reader) == [100, 101, 102]
    wires.sync(reader, alice, fetch=Fetch(ALICES, 39, 41))
    assert whole(reader) == [39, 40, 41, 100, 101, 102]


def test_a_part_fetched_early_does_not_come_again(peer, wires, alice):
    reader = peer("reader")
    early = wires.sync(reader, alice, fetch=Fetch(ALICES, 50, 90)).received
    late, far = wires.connect(reader, alice)
    wires.run()
    assert early + late.link.report.received == early + far.link.report.sent == 130
    assert reader.payloads() == alice.payloads()


def test_a_tail_follows_the_newest_entries(peer, wires, alice):
    viewer = peer("viewer", Follow(EVERYTHING, tail=5))
    wires.sync(viewer, alice)
    assert whole(viewer) == [126, 127, 128, 129, 130]
    alice.append(numbered(2))
    assert wires.sync(viewer, alice).received == 2
    alice.append(numbered(50))
    wires.connect(viewer, alice, is_live=True)
    wires.run()
    alice.append(numbered(1))
    wires.run()
    assert whole(viewer) == [*range(126, 133), *range(178, 184)]


def test_the_most_specific_follow_counts(peer, wires, alice):
    viewer = peer("viewer", Follow(EVERYTHING, tail=5))
    viewer.store.interests.follow(Follow(ALICES, tail=2))
    wires.sync(viewer, alice)
    assert whole(viewer) == [129, 130]


def test_large_payloads_can_be_left_out_and_fetched_later(peer, wires):
    alice, viewer = peer("alice", None), peer("viewer", Follow(EVERYTHING, max_payload=100))
    alice.append([b"small", bytes(101), bytes(100), bytes(400_000)])
    report = wires.sync(viewer, alice)
    assert (whole(viewer), report.lacking, report.is_complete) == ([1, 3], 0, True)
    wires.sync(viewer, alice, fetch=Fetch(ALICES, 4, 4))
    assert whole(viewer) == [1, 3, 4]


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("part", [Follow(EVERYTHING, tail=10), Follow(EVERYTHING, max_payload=9)])
def test_a_peer_with_a_part_does_not_keep_us_from_the_rest(peer, wires, alice, part, is_live):
    relay, hub = peer("relay", part), peer("hub")
    wires.sync(relay, alice)
    near, _ = wires.connect(hub, relay, is_live=is_live)
    wires.run()
    assert whole(hub) == whole(relay)
    assert not near.link.warnings and (
        is_live or near.link.report.lacking == hub.log().held - len(whole(hub))
    )
    assert wires.sync(hub, alice).lacking == 0
    assert hub.payloads() == alice.payloads()


def test_payloads_that_a_relay_gains_later_follow_on_a_live_link(peer, wires, alice):
    relay, hub = peer("relay", Follow(EVERYTHING, max_payload=9)), peer("hub")
    wires.connect(relay, alice, is_live=True)
    wires.connect(hub, relay, is_live=True)
    wires.run()
    assert len(whole(hub)) == 99
    relay.store.interests.follow(Follow(EVERYTHING))
    wires.run()
    assert hub.payloads() == alice.payloads()


def test_a_sync_does_not_undo_forget(peer, wires, alice):
    hub = peer("hub")
    wires.sync(hub, alice)
    with hub.store.transaction():
        forget(hub.store, ALICES, 10, 130)
    alice.append([b"new"])
    report = wires.sync(hub, alice)
    assert whole(hub) == [*range(1, 10), 131]
    assert report.bytes_in < 2000


@pytest.mark.parametrize("seed", range(25))
def test_two_patchy_replicas_both_reach_all_that_their_heads_show(peer, seed):
    dice, wires, alice = random.Random(seed), Wires(seed), peer("alice", None)
    alice.append(
        dice.randbytes(dice.choice([0, 5, 50, 30_000, 300_000][: 5 if n % 9 == 0 else 4])) for n in range(45)
    )
    pair = [
        peer(name, Follow(EVERYTHING, dice.randint(1, 60), dice.choice([10, 100, None]))) for name in "ab"
    ]
    for each in pair:
        wires.sync(each, alice)
        first = dice.randint(1, 45)
        wires.sync(each, alice, fetch=Fetch(ALICES, first, first + dice.randint(0, 9)))
        each.store.interests.follow(Follow(EVERYTHING))
    offered = [{s for s in whole(each) if not each.log().height < s < each.log().tail_start} for each in pair]

    near, far = wires.connect(*pair, is_live=seed % 2 == 0)
    wires.run()
    assert (near.link.failure, near.link.warnings, far.link.warnings) == (None, [], [])
    for each in pair:
        assert set(whole(each)) >= offered[0] | offered[1]
        wires.sync(each, alice)
        assert each.payloads() == alice.payloads()
