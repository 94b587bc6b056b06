import pytest

from logferry.formats.topics import LogName
from logferry.replica.author import Author

from support.logs import key_of, numbered

NAME = LogName(key_of("alice").public, "readings")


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
    assert report.bytes_in + report.bytes_out < 20_000
    assert one.log().fork == other.log().fork == shared + 1
    assert (one.log().held, other.log().held) == (left, right)

    for source in (one, other):
        third = peer(f"third-{source.key.public.hex()[:8]}")
        wires.sync(third, source)
        assert (third.log().fork, third.log().held) == (shared + 1, shared)
        again = wires.sync(third, one)
        assert again.bytes_in + again.bytes_out < 4000 and not again.forks


def test_other_logs_keep_flowing(peer, wires):
    one, other = two_hubs(peer, wires, 2, 5, 5)
    one.append(numbered(20))
    assert wires.sync(one, other).sent == 20


def test_the_author_is_told_and_goes_on_in_the_next_generation(peer, wires):
    one, other = two_hubs(peer, wires, 2, 5, 5)
    alice = peer("alice", None)
    alice.append(numbered(2) + numbered(3, "left"))
    wires.sync(one, other)
    assert wires.sync(alice, one).forks == {NAME: 3}
    alice.append([b"anew"])
    assert wires.sync(alice, one).sent == 1
    assert one.store.logs.get(NAME._replace(generation=1).key).height == 1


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
