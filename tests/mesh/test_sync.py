import random

import pytest

from logferry.formats.scopes import Follow, Scope
from logferry.mesh.intake import MAX_UNCOMMITTED_BYTES
from logferry.protocols.bamboo.session import DATA_WINDOW, PING_SECONDS

from support.logs import key_of, numbered
from support.wires import Wires


def by_seq(payloads):
    return dict(enumerate(payloads, 1))


def test_logs_move_both_ways_and_only_once(peer, wires):
    alice, bob = peer("alice"), peer("bob")
    alice.append(numbered(300))
    bob.append([b"", b"x" * 100_000, b""])
    report = wires.sync(alice, bob)
    assert (report.sent, report.received, report.expected, report.is_complete) == (300, 3, 303, True)
    assert bob.payloads() == by_seq(numbered(300))
    assert alice.payloads("bob") == by_seq([b"", b"x" * 100_000, b""])

    alice.append([b"more"])
    assert wires.sync(bob, alice).received == 1
    again = wires.sync(alice, bob)
    assert (again.sent, again.received, again.is_complete) == (0, 0, True)


def test_more_logs_than_any_window_holds(peer):
    alice, hub = peer("alice"), peer("hub")
    for number in range(2300):
        alice.append([b"x"], topic=f"topic{number}")
    report = Wires().sync(alice, hub)
    assert (report.sent, report.expected, report.is_complete) == (2300, 2300, True)
    assert [lag.behind for lag in alice.store.peers.lags()] == [0]
    assert len(alice.store.peers.holdings(hub.key.public)) == 2300


def test_only_what_is_followed_moves(peer, wires):
    alice, hub = peer("alice", None), peer("hub", Follow(Scope("readings")))
    alice.append([b"public"])
    alice.append([b"private"], topic="diary")
    hub.append([b"the hub's own"])
    report = wires.sync(alice, hub)
    assert (report.sent, report.received) == (1, 0)
    assert [log.name.topic for log in hub.store.logs.within(Scope(None, alice.key.public))] == ["readings"]


def test_a_device_is_never_compared_with_the_rest_of_a_hub(peer):
    alice, small, large = peer("alice", None), peer("small"), peer("large")
    alice.append([b"x"])
    for number in range(300):
        large.append([b"x"], topic=f"topic{number}")
    assert Wires().sync(alice, large).bytes_in < Wires().sync(alice, small).bytes_in + 200


def test_hello_stays_small_however_much_is_followed(peer):
    alice, hub = peer("alice", None), peer("hub", None)
    for number in range(5000):
        hub.store.interests.follow(Follow(Scope(f"topic{number}")))
    alice.append([b"x"], topic="topic4999")
    alice.append([b"x"], topic="unwanted")
    report = Wires().sync(alice, hub)
    assert report.sent == 1
    assert report.bytes_in < 1500


def test_a_restored_device_takes_its_own_entries_back(peer, wires):
    alice, restored, hub = peer("alice", None), peer("backup", None, key="alice"), peer("hub")
    alice.append(numbered(9))
    restored.append(numbered(4))
    wires.sync(alice, hub)
    assert wires.sync(restored, hub).received == 5


def test_nothing_is_acknowledged_before_it_is_committed(peer, wires):
    alice, hub = peer("alice"), peer("hub")
    alice.append(numbered(50))
    hub.disk_is_paused = True
    near, _ = wires.connect(alice, hub)
    wires.run()
    assert (near.link.report.sent, near.link.is_closed) == (0, False)
    hub.disk_is_paused = False
    wires.run()
    assert (near.link.report.sent, near.link.report.is_complete) == (50, True)


@pytest.mark.parametrize(
    "payload", [random.Random(0).randbytes(60_000), bytes(60_000)], ids=["random", "zeros"]
)
def test_a_slow_disk_slows_the_sender(peer, payload):
    alice, hub, wires = peer("alice"), peer("hub"), Wires()
    alice.append([payload] * 200)
    hub.disk_is_paused = True
    near, _ = wires.connect(alice, hub)
    wires.run()
    assert near.link.report.bytes_out < 1.1 * (MAX_UNCOMMITTED_BYTES + DATA_WINDOW)
    waiting = [a for _, job in hub.commits for a in job.work.args[-1].batch.arrivals]
    assert len(waiting) * len(payload) < 1.1 * MAX_UNCOMMITTED_BYTES
    hub.disk_is_paused = False
    wires.run()
    assert near.link.report.sent == 200


def test_a_full_disk_is_named_to_the_sender(peer, wires):
    alice, hub = peer("alice"), peer("hub")
    alice.append(numbered(5))
    hub.disk_is_full = True
    near, _ = wires.connect(alice, hub)
    wires.run()
    assert near.link.failure == "the peer gave up: the disk is full"
    assert (near.link.report.sent, near.link.report.is_complete) == (0, False)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            "UPDATE payloads SET data = CAST('record X' AS BLOB) WHERE data = CAST('record 6' AS BLOB)",
            "payload",
        ),
        (
            "UPDATE entries SET entry = CAST(substr(entry, 1, 176) || zeroblob(64) AS BLOB) WHERE seq = 6",
            "signature",
        ),
    ],
)
def test_a_peer_that_alters_an_entry_loses_its_link_and_no_more(peer, wires, damage, cause):
    alice, relay, hub = peer("alice"), peer("relay"), peer("hub")
    alice.append(numbered(10))
    wires.sync(alice, relay)
    relay.store._db.execute(damage)
    near, _ = wires.connect(hub, relay)
    wires.run()
    assert "entry 6" in near.link.failure and cause in near.link.failure
    assert hub.log().complete == 5
    assert wires.sync(hub, alice).is_complete
    assert hub.payloads() == by_seq(numbered(10))


def test_a_peer_that_announces_more_than_it_sends_is_named(peer, wires):
    alice, hub = peer("alice"), peer("hub")
    alice.append(numbered(10))
    alice.store._db.execute("DELETE FROM entries WHERE seq = 7")
    for report in (wires.sync(hub, alice), wires.sync(alice, hub)):
        assert not report.is_complete
        assert "announced entry 7" in report.problems[0]


def test_live_entries_cross_a_relay_before_and_after_a_quiet_spell(peer, wires):
    alice, relay, hub = peer("alice", None), peer("relay"), peer("hub")
    wires.connect(alice, relay, is_live=True)
    near, _ = wires.connect(relay, hub, is_live=True)
    for count, pause in enumerate([0, 0, 1, PING_SECONDS + 1, 1000], 1):
        wires.wait(pause)
        alice.append([b"record %d" % count])
        wires.run()
        assert hub.payloads() == by_seq(numbered(count))
    wires.wait(PING_SECONDS + 1)
    assert not near.link._secured[1].session.requests
    assert (near.link.is_closed, near.link.warnings, near.link.report.sent) == (False, [], 5)


def test_follow_and_unfollow_take_effect_on_a_live_link(peer, wires):
    alice, hub = peer("alice", None), peer("hub", None)
    alice.append(numbered(3))
    wires.connect(alice, hub, is_live=True)
    wires.run()
    hub.store.interests.follow(Follow(Scope(None, key_of("alice").public)))
    wires.run()
    assert hub.log().height == 3
    hub.store.interests.unfollow(Scope(None, key_of("alice").public))
    wires.run()
    alice.append([b"later"])
    wires.wait(100)
    assert hub.log().height == 3


def test_a_cycle_of_live_links_comes_to_rest(peer, wires):
    peers = [peer(name) for name in ("alice", "bob", "carol")]
    ends = [wires.connect(peers[n], peers[n - 1], is_live=True) for n in range(3)]
    for _ in range(4):
        for each in peers:
            each.append(numbered(7))
        wires.run()
    assert {len(each.payloads(author)) for each in peers for author in ("alice", "bob", "carol")} == {28}
    assert not any(end.link.is_closed or end.link.warnings for pair in ends for end in pair)


def test_a_link_that_goes_silent_is_closed_with_a_reason(peer, wires):
    near, _ = wires.connect(peer("alice"), peer("hub"), is_live=True)
    wires.run()
    near.allowance = 0
    wires.wait(61)
    assert near.link.failure == "nothing came from the peer for 60 seconds"


def test_a_peer_that_answers_pings_and_never_commits_is_a_stall(peer, wires):
    alice, hub = peer("alice"), peer("hub")
    alice.append([b"x"])
    hub.disk_is_paused = True
    near, _ = wires.connect(alice, hub)
    wires.wait(121)
    assert "no progress" in near.link.failure


def test_a_handshake_cannot_hang(peer, wires):
    _, far = wires.connect(peer("alice"), peer("hub"))
    far.allowance = 70
    wires.wait(16)
    assert far.link.failure == "the handshake took over 15 seconds"


def test_what_comes_after_a_forged_entry_is_not_acknowledged(peer, wires):
    alice, hub = peer("alice"), peer("hub")
    alice.append([bytes(100_000)] * 9)
    alice.store._db.execute("UPDATE payloads SET data = randomblob(100000) WHERE arrival = 2")
    hub.disk_is_paused = True
    near, _ = wires.connect(alice, hub)
    wires.run()
    hub.disk_is_paused = False
    wires.run()
    assert "entry 2" in near.link.failure
    assert near.link.report.sent <= hub.log().complete == 1


@pytest.mark.parametrize("ends", [False, True])
def test_how_far_a_peer_is_ahead_is_known_before_its_log_has_all_come(peer, wires, ends):
    (device := peer("alice", None)).append([random.Random(n).randbytes(1000) for n in range(100)])
    near, _ = wires.connect(hub := peer("hub"), device, is_live=True)
    near.allowance = 30_000
    wires.run()
    if ends:
        near.link.close(None)
    wires.wait(0 if ends else 2)
    assert 0 < hub.log().height < 100
    assert [lag.ahead for lag in hub.store.peers.lags()] == [100 - hub.log().height]
