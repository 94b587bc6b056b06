"""The links of one node share its memory."""

import random

import pytest

from logferry.mesh import budget


@pytest.fixture
def crowd(monkeypatch, peer, wires):
    """Three devices, whose links to the hub share one budget with room for almost nothing."""
    monkeypatch.setattr(budget, "MAX_UNCOMMITTED_BYTES", 1)
    hub, shared, ends = peer("hub"), budget.Budget(), []
    for name in ("alice", "bob", "carol"):
        (device := peer(name, follow=None)).append([b"reading"] * 20)
        ends.append(wires.connect(device, hub)[1])
        ends[-1].link._budget = shared
    hub.disk_is_paused = True
    wires.run()
    return hub, shared, [end.link for end in ends]


def test_links_wait_for_room_and_are_woken_in_turn(crowd, wires):
    hub, shared, links = crowd
    assert sum(link._charged > 0 for link in links) == 1
    hub.disk_is_paused = False
    wires.run()
    assert [(link.report.is_complete, link.report.received) for link in links] == [(True, 20)] * 3
    assert (shared.links, shared.uncommitted) == (0, 0)


def test_what_a_full_disk_fails_to_store_is_given_back(crowd, wires):
    hub, shared, links = crowd
    hub.disk_is_paused, hub.disk_is_full = False, True
    wires.run()
    assert [link.failure for link in links] == ["the disk is full"] * 3
    assert (shared.links, shared.uncommitted) == (0, 0)


def test_a_small_payload_that_is_left_unfinished_counts_as_buffered(peer, wires):
    (device := peer("alice", follow=None)).append([random.Random(0).randbytes(200_000)])
    near, _ = wires.connect(peer("hub"), device)
    near.allowance = 150_000
    wires.run()
    assert 100_000 < near.link.buffered < 150_000
