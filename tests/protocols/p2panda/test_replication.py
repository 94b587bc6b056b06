"""Whole replicas, joined by bytes."""

import random
import selectors
import socket
from functools import cache
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logferry.formats.p2panda.ids import SYSTEM_SCHEMA_IDS
from logferry.formats.p2panda.validation import DUPLICATE, Accepted
from logferry.protocols.p2panda import Index, Mode, events, lift
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.heights import changed_since

from support.p2panda import Replica, record_of, vectors
from support.p2panda_peers import End, join, run, step

both_modes = pytest.mark.parametrize("mode", Mode)


@cache
def common_ground():
    founder = Replica("founder")
    note = founder.define()
    first = founder.create(note, title="", n=0)
    return founder.records(), note, first


@pytest.fixture
def world():
    held, note, first = common_ground()
    return [Replica(name, held) for name in ("alice", "bob", "carol")], note, first


def everything(note):
    return (*SYSTEM_SCHEMA_IDS, note.id)


def kinds(end):
    return [kind.__name__ for kind, _ in groupby(map(type, end.sent))]


def problems(*ends):
    return [event.problem for end in ends for event in end.seen(events.Ended | events.Unanswered)]


@both_modes
def test_each_side_gets_exactly_what_it_lacks(world, mode):
    (alice, bob, _), note, first = world
    for n in range(30):
        alice.create(note, title="both", n=n)
    alice.update(first, n=1)
    for record in alice.records():
        bob.add(record)
    for n in range(3):
        alice.update(first, n=n)
    bob.create(note, title="new", n=0)
    ends = join(alice, bob, everything(note), mode=mode)
    ends[0].replicator.request(ends[0].replicator.shared)
    run(ends)
    assert alice.documents() == bob.documents()
    assert [len(end.seen(m.Entry)) for end in ends] == [3, 1]
    assert problems(*ends) == [None, None]
    if mode is Mode.LOG_HEIGHT:
        assert kinds(ends[0]) == ["Announce", "SyncRequest", "Have", "Entry", "SyncDone"]
        assert kinds(ends[1]) == ["Announce", "Have", "Entry", "SyncDone"]


@both_modes
@pytest.mark.parametrize("requester", [0, 1])
def test_an_empty_side_is_sent_everything_of_the_requested_schemas_only(world, mode, requester):
    (alice, *_), note, _ = world
    ends = join(alice, Replica(), everything(note), mode=mode)
    ends[requester].replicator.request(SYSTEM_SCHEMA_IDS)
    run(ends)
    assert ends[1].replica.records() == sorted(alice.records()[:2], key=lambda r: r.id) + alice.records()[2:3]
    assert problems(*ends) == [None, None]


def test_a_node_without_reconciliation_answers_with_have_and_is_followed(world):
    (alice, bob, _), note, first = world
    alice.update(first, n=1)
    ends = End(alice, bob, [note.id]), End(bob, alice, [note.id], mode=Mode.LOG_HEIGHT)
    run(ends)
    ends[0].replicator.request([note.id])
    run(ends)
    assert (ends[0].seen(m.SyncRequest)[0].mode, kinds(ends[1])) == (1, ["Announce", "Have", "SyncDone"])
    assert bob.documents() == alice.documents()


def test_an_entry_of_another_schema_is_reported_and_not_passed_on(world):
    (alice, *_), note, _ = world
    end, _ = join(Replica(), alice, everything(note))
    definition = alice.records()[0]
    end.replicator.receive(m.SyncRequest(0, 1, (note.id,)), 0)
    end.replicator.receive(m.Entry(0, definition.entry.encoded, definition.payload), 0)
    end.handle_events()
    assert "not one of the session's" in end.seen(events.Ignored)[0].reason
    assert end.replica.verdicts == []


def test_what_is_written_during_a_sync_follows_in_live_mode(world):
    (alice, bob, _), note, first = world
    ends = join(alice, bob, [note.id], live=True)
    ends[1].replicator.request([note.id])
    ends[0].stream.receive(ends[1].output(), 0)
    late = alice.update(first, n=1)
    run(ends)
    assert kinds(ends[0])[-2:] == ["SyncDone", "Entry"]
    assert late in bob.operations


def test_a_fork_at_equal_height_reaches_both_sides(world):
    (alice, *_), note, first = world
    twin = Replica("alice", alice.records())
    alice.update(first, n=1)
    twin.update(first, n=2)
    ends = join(Replica("one", alice.records()), Replica("other", twin.records()), [note.id])
    ends[0].replicator.request([note.id])
    run(ends)
    assert len(ends[0].forks()) == 1
    assert ends[0].forks() == ends[1].forks()


@pytest.mark.parametrize("wishes", [(True, False), (False, True), (False, False)])
def test_live_mode_needs_both_sides(world, wishes):
    (alice, bob, _), note, _ = world
    ends = End(alice, bob, [note.id], live=wishes[0]), End(bob, alice, [note.id], live=wishes[1])
    run(ends)
    ends[0].replicator.request([note.id])
    run(ends)
    assert [end.seen(events.Live) for end in ends] == [[], []]
    assert problems(*ends) == [None, None]


@both_modes
@pytest.mark.parametrize("way_out", ["leave", "withdraw"])
def test_live_mode_carries_new_entries_once_until_it_is_left(world, mode, way_out):
    (alice, bob, _), note, first = world
    ends = join(alice, bob, [note.id], live=True, mode=mode)
    ends[0].replicator.request([note.id])
    run(ends)
    for n in range(4):
        ends[n % 2].replica.update(first, n=n)
        ends[n % 2].replicator.changed()
        run(ends)
        assert alice.documents()[first].fields == bob.documents()[first].fields == {"title": "", "n": n}
    assert [len(end.seen(m.Entry)) for end in ends] == [2, 2]

    last = bob.update(first, n=9)
    ends[1].replicator.changed()
    if way_out == "leave":
        ends[0].replicator.sessions[0].leave()
    else:
        ends[0].replicator.announce([], 2000)
    run(ends)
    assert alice.documents()[first].view_id == (last,)
    assert [[done.live for done in end.seen(m.SyncDone)] for end in ends] == [[True, False]] * 2
    assert problems(*ends) == [None, None]


@settings(max_examples=60)
@given(st.integers(), st.sampled_from(Mode), st.booleans())
def test_any_interleaving_of_requests_and_edits_converges_without_a_timeout(seed, mode, live):
    rng, (held, note, first) = random.Random(seed), common_ground()
    ends = join(Replica("alice", held), Replica("bob", held), everything(note), mode=mode, live=live)
    sets = [[note.id], everything(note), SYSTEM_SCHEMA_IDS, SYSTEM_SCHEMA_IDS[:1]]
    for n in range(120):
        end, dice = rng.choice(ends), rng.random()
        if dice < 0.2:
            end.replicator.request(rng.choice(sets))
        elif dice < 0.25:
            end.replica.update(first, n=n)
            end.replicator.changed()
        elif dice < 0.28 and end.replicator.sessions:
            rng.choice(end.replicator.sessions).leave()
        else:
            step(ends, rng)
    run(ends)
    ends[0].replicator.request([note.id])
    run(ends)
    assert ends[0].replica.documents() == ends[1].replica.documents()
    assert set(problems(*ends)) <= {None}
    assert [end.replicator.deadline for end in ends] == [None, None]
    one, other = ({session.id: session.schema_ids for session in end.replicator.sessions} for end in ends)
    assert one == other


@pytest.mark.parametrize("seed", range(4))
def test_three_nodes_edit_apart_and_meet_in_any_order(world, seed):
    replicas, note, first = world
    for n, replica in enumerate(replicas * 2):
        replica.update(first, n=n)
    meetings = [(0, 1), (1, 2), (2, 0)]
    random.Random(seed).shuffle(meetings)
    for one, other in meetings:
        ends = join(replicas[one], replicas[other], [note.id])
        ends[seed % 2].replicator.request([note.id])
        run(ends)
    document, *others = (replica.documents()[first] for replica in replicas)
    assert (others, len(document.view_id), len(document.order)) == ([document] * 2, 3, 7)


def test_three_peers_pushing_one_log_at_once_leave_one_copy(world):
    (alice, hub, _), note, first = world
    for n in range(5):
        alice.update(first, n=n)
    pairs = [join(Replica(name, alice.records()), hub, [note.id]) for name in "xyz"]
    for pusher, _ in pairs:
        pusher.replicator.request([note.id])
    hub.verdicts.clear()
    run(*pairs)
    assert (hub.verdicts.count(Accepted(first, True)), hub.verdicts.count(DUPLICATE)) == (5, 10)
    assert hub.records() == alice.records()
    assert problems(*(end for pair in pairs for end in pair)) == [None] * 6


@settings(max_examples=30)
@given(st.sets(st.integers(0, 300)), st.dictionaries(st.integers(0, 300), st.integers(0, 2)))
def test_live_news_is_exactly_what_changed_between_two_snapshots(log_ids, changes):
    def item(log_id, height):
        return bytes(32), log_id, height, lift(bytes(32), log_id, height, b"")

    earlier = Index(item(log_id, 1) for log_id in sorted(log_ids | set(range(100, 200))))
    later = earlier.updated(item(*change) for change in changes.items())
    before = {old.log_id: old.value for old in earlier}
    expected = [
        (n, new, before.get(n, 0)) for n, new in sorted(changes.items()) if new and new != before.get(n)
    ]
    assert [log[1:] for log in changed_since(later, earlier)] == expected


def pump(ends, sockets, is_done):
    unsent = [b"", b""]
    with selectors.DefaultSelector() as selector:
        for side, sock in enumerate(sockets):
            selector.register(sock, selectors.EVENT_READ, side)
        while True:
            for side, (end, sock) in enumerate(zip(ends, sockets, strict=True)):
                unsent[side] = unsent[side] or end.output() or end.output()
                selector.modify(sock, selectors.EVENT_READ | selectors.EVENT_WRITE * bool(unsent[side]), side)
            if is_done() and not any(unsent):
                return
            ready = selector.select(20)
            assert ready, "both sides are waiting"
            for key, mask in ready:
                if mask & selectors.EVENT_WRITE:
                    unsent[key.data] = unsent[key.data][key.fileobj.send(unsent[key.data]) :]
                if mask & selectors.EVENT_READ:
                    ends[key.data].stream.receive(key.fileobj.recv(1000), 0)


@both_modes
def test_the_public_entries_cross_a_real_socket_pair_and_live_mode_follows(mode):
    full = Replica("full", map(record_of, vectors("entries")))
    other = Replica("other")
    large = other.create(other.schema("blob_piece_v1"), data=bytes(256_000))
    schema_ids = {record.operation.schema_id for record in full.records() + other.records()}
    ends = (
        End(full, other, schema_ids, mode=mode, live=True),
        End(other, full, schema_ids, mode=mode, live=True),
    )
    sockets = socket.socketpair()
    with sockets[0], sockets[1]:
        for sock in sockets:
            sock.setblocking(False)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        pump(ends, sockets, lambda: all(end.replicator.shared for end in ends))
        for end in ends:
            end.replicator.request(schema_ids)
        pump(ends, sockets, lambda: all(end.seen(events.Live) for end in ends))
        assert [verdict.is_checked for verdict in other.verdicts] == [True] * 65

        news = full.update(large, data=b"small")
        ends[0].replicator.changed()
        pump(ends, sockets, lambda: news in other.operations)
        ends[1].replicator.sessions[0].leave()
        pump(ends, sockets, lambda: all(end.seen(events.Ended) for end in ends))
    assert full.documents() == other.documents()
    assert (len(full.documents()), problems(*ends)) == (22, [None, None])
