import os
import random
from pathlib import Path

import pytest

from logferry.formats.scopes import EVERYTHING, Follow
from logferry.formats.topics import LogName
from logferry.mesh.strands import notes
from logferry.replica.author import Author

from support.homes import give
from support.logs import key_of, numbered, signed_log

NAME = LogName(key_of("alice").public, "readings")


def held(peer):
    """The payloads on every branch."""
    branches = peer.store.logs.branches(peer.store.logs.get(NAME.key))
    payloads = [
        row.payload for each in branches for row in peer.store.entries.page(each.id, 1, 10**6, 1 << 40)
    ]
    return sorted(
        each.read_bytes() if isinstance(each, Path) else each for each in payloads if each is not None
    )


def two_hubs(peer, wires, shared, left, right):
    """Each hub holds one branch of alice's log."""
    hubs = []
    for side, length in (("left", left), ("right", right)):
        copy, hub = peer(f"alice-{side}", None, key="alice"), peer(side)
        copy.append(numbered(shared) + numbered(length - shared, side))
        wires.sync(copy, hub)
        hubs.append(hub)
    return hubs


@pytest.mark.parametrize(
    ("shared", "left", "right"),
    [(0, 1, 1), (0, 40, 40), (12, 13, 13), (5, 400, 400), (17, 30, 121), (3, 90, 4)],
)
def test_one_sync_finds_where_the_histories_part(peer, wires, shared, left, right):
    one, other = two_hubs(peer, wires, shared, left, right)
    report = wires.sync(one, other)
    assert report.is_complete and report.forks == {NAME: shared + 1}
    disputed = left + right - 2 * shared
    assert (report.sent, report.received) == (left - shared, right - shared)
    assert report.bytes_in + report.bytes_out < 20_000 + 340 * disputed
    assert one.log().fork == other.log().fork == shared + 1
    assert (one.log().held, other.log().held) == (left, right)
    everything = sorted(
        numbered(shared) + numbered(left - shared, "left") + numbered(right - shared, "right")
    )
    assert held(one) == held(other) == everything

    for source in (one, other):
        third = peer(f"third-{source.key.public.hex()[:8]}")
        wires.sync(third, source)
        assert (third.log().fork, third.log().head, third.log().held) == (
            shared + 1,
            source.log().head,
            source.log().held,
        )
        assert held(third) == everything
        again = wires.sync(third, one)
        assert again.bytes_in + again.bytes_out < 4000 and not again.forks


def test_other_logs_keep_flowing(peer, wires):
    one, other = two_hubs(peer, wires, 2, 5, 5)
    one.append(numbered(20))
    assert wires.sync(one, other).sent == 20 + 3  # and its branch


def test_the_author_is_told_and_goes_on_in_a_new_generation(peer, wires):
    one, other = two_hubs(peer, wires, 2, 5, 5)
    alice = peer("alice", None)
    alice.append(numbered(2) + numbered(3, "left"))
    wires.sync(one, other)
    assert wires.sync(alice, one).forks == {NAME: 3}
    alice.append([b"anew"])
    assert wires.sync(alice, one).sent == 1
    assert [log.height for log in one.store.logs.by_author(NAME.author) if log.name.generation] == [1]


def test_a_fork_spreads_over_live_links(peer, wires):
    left, right = peer("left", None, key="alice"), peer("right", None, key="alice")
    hub, far = peer("hub"), peer("far")
    for dialler in (left, right, far):
        wires.connect(dialler, hub, is_live=True)
    left.append(numbered(3))
    wires.run()
    left.append(numbered(6, "left"))
    right.append(numbered(6, "right"))
    wires.run()
    assert [each.log().fork for each in (left, right, hub, far)] == [4] * 4
    assert held(hub) == held(far) == sorted(numbered(3) + numbered(6, "left") + numbered(6, "right"))
    assert not any(end.link.is_closed for end in wires.ends)


def test_an_ended_log_arrives_ended_and_going_on_from_before_its_end_is_a_fork(peer, wires):
    alice, copy, hub = peer("alice", None), peer("copy", None, key="alice"), peer("hub")
    alice.append(numbered(3))
    with alice.store.transaction():
        Author(alice.store, alice.key, "readings", 0.0).end()
    wires.connect(alice, hub, is_live=True)
    wires.run()
    assert (hub.log().ended, hub.log().height) == (True, 4)
    copy.append(numbered(6))
    assert wires.sync(copy, hub).forks == {NAME: 4}


def test_a_branch_that_grows_or_was_cut_short_sends_only_its_rest(peer, wires):
    one, other = two_hubs(peer, wires, 2, 5, 300)
    wires.sync(one, other)
    longer = numbered(2) + numbered(300, "right")
    give(other.store, signed_log(longer)[300:], longer[300:])
    report = wires.sync(one, other)
    assert report.received == 2 and report.bytes_in < 3500


def test_a_large_payload_on_a_branch_resumes(peer, wires):
    one, other = two_hubs(peer, wires, 2, 3, 3)
    payloads = [*numbered(2), b"right 1", os.urandom(1_500_000), b"last"]
    give(other.store, signed_log(payloads), payloads)
    near, far = wires.connect(one, other)
    near.allowance = 1_000_000
    wires.run()
    for end in (near, far):
        end.link.connection_lost()
    wires.run()
    assert wires.sync(one, other).bytes_in < 800_000
    assert held(one) == sorted([*payloads, b"left 1"])


def test_a_payload_that_neither_side_has_is_not_asked_for_for_ever(peer, wires):
    one, other = two_hubs(peer, wires, 2, 3, 3)
    payloads = numbered(2) + numbered(200, "right")
    give(other.store, signed_log(payloads), [None if n == 5 else each for n, each in enumerate(payloads)])
    wires.sync(one, other)
    assert len(held(one)) == 202
    assert wires.sync(one, other).bytes_in < 2500
    give(other.store, signed_log(payloads), payloads)
    assert wires.sync(one, other).bytes_in < 3500 and len(held(one)) == 203


def test_a_partial_follower_takes_just_its_part_of_each_branch(peer, wires):
    one, other = two_hubs(peer, wires, 2, 50, 50)
    wires.sync(one, other)
    tail = peer("tail", Follow(EVERYTHING, tail=3))
    wires.sync(tail, one)
    assert [each for each in held(tail) if not each.startswith(b"record")] == sorted(
        numbered(48, "left")[-3:] + numbered(48, "right")[-3:]
    )


def test_a_peer_without_the_feature_is_offered_no_strand(peer, wires, monkeypatch):
    one, other = two_hubs(peer, wires, 2, 5, 5)
    monkeypatch.setattr("logferry.mesh.messages.Hello.features", property(lambda _: ("sets",)))
    monkeypatch.setattr(notes, "items_of", None)
    assert wires.sync(one, other).forks == {NAME: 3}
    assert held(one) == sorted(numbered(2) + numbered(3, "left"))


@pytest.mark.parametrize("seed", range(4))
def test_any_tree_of_branches_ends_everywhere_once(peer, wires, seed):
    chance, histories = random.Random(seed), [numbered(3)]
    for branch in range(5):
        stem = chance.choice(histories)
        histories.append(
            stem[: chance.randint(0, len(stem))] + numbered(chance.randint(1, 15), f"branch {branch}")
        )
    hubs = [peer(f"hub {n}") for n in range(3)]
    for history in histories:
        give(chance.choice(hubs).store, signed_log(history), history)
    for dialler, listener in ((0, 1), (0, 1), (1, 2), (1, 2), (2, 0)):
        wires.sync(hubs[dialler], hubs[listener])
    assert [held(hub) for hub in hubs] == [sorted({each for history in histories for each in history})] * 3
