"""One replicator against a scripted peer: announcements, requests and timers."""

import pytest

from logferry.errors import UsageError, Violation
from logferry.formats.p2panda.ids import SYSTEM_SCHEMA_IDS, schema_id_of
from logferry.protocols.p2panda import Index, Mode, Replicator, Stream, codec, events
from logferry.protocols.p2panda import messages as m

X, Y, Z = ((schema_id,) for schema_id in SYSTEM_SCHEMA_IDS[:3])
LOG = (b"k" * 32, 0, 3)
MANY = [schema_id_of(f"s{n}", (b"\x00\x20" + bytes(32),)) for n in range(65)]


def replicator(is_lower=True, logs=(), schema_ids=X + Y, **options):
    index = Index((*log, bytes(16)) for log in logs)
    node = Replicator(b"a" if is_lower else b"c", b"b", lambda _: index, **options)
    node.announce(schema_ids, 100)
    node.receive(m.Announce(1, tuple(schema_ids)), 0)
    said(node)
    return node


def said(node, *messages, now=0):
    """What it sends after hearing these, with nothing to supply. Its events are left in `node.seen`."""
    for message in messages:
        node.receive(message, now)
    sent, node.seen = [], []
    while item := node.next_event() or node.next_message(now):
        (sent if isinstance(item, m.Message) else node.seen).append(item)
        if isinstance(item, events.Wanted):
            item.session.sent_all()
    return sent


def problems(node):
    return [event.problem for event in node.seen if isinstance(event, events.Ended | events.Unanswered)]


def live_node():
    node = replicator(live=True)
    assert said(node, m.SyncRequest(0, 1, X), now=0) == [m.EmptySet(0, True), m.SyncDone(0, True)]
    said(node, m.SyncDone(0, True))
    assert node.seen == [events.Live(*node.sessions)]
    return node


def test_only_a_newer_announcement_of_our_version_replaces_the_last():
    node = replicator()
    for announcement, interests in [
        (m.Announce(5, Y + Z), Y + Z),
        (m.Announce(5, X), Y + Z),
        (m.Announce(4, X), Y + Z),
        (m.Announce(9, X, version=2), Y + Z),
        (m.Announce(6, ()), ()),
    ]:
        said(node, announcement)
        assert (node.theirs.schema_ids, node.shared) == (interests, interests[:1])
        assert type(*node.seen) is (events.Announced if node.theirs is announcement else events.Ignored)


def test_our_timestamps_rise_even_when_the_clock_does_not():
    node = replicator()
    for clock, timestamp in [(100, 101), (3, 102), (500.5, 500)]:
        node.announce(X, clock)
        assert said(node) == [m.Announce(timestamp, X)]


def test_a_peer_that_announces_nothing_may_still_request():
    node = Replicator(b"a", b"b", lambda _: Index())
    node.announce(X, 0)
    assert said(node, m.SyncRequest(0, 0, X)) == [m.Announce(0, X), m.Have(0, []), m.SyncDone(0, False)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (m.SyncRequest(1, 0, Y + Z), "do not announce"),
        (m.SyncRequest(1, 2, Y), "mode 2"),
        (m.SyncRequest(1, 0, X), "in use"),
        (m.SyncRequest(0, 0, Y), "in use"),
        (m.SyncDone(7, False), "not open"),
        (m.Entry(0, b"e", None), "without its operation"),
        (m.Entry(0, b"e", b"o"), "cut off"),
    ],
)
def test_what_is_ignored_is_reported_and_leaves_the_session_alone(message, reason):
    node = replicator(logs=[LOG])
    assert said(node, m.SyncRequest(0, 0, X)) == [m.Have(0, [LOG])]
    assert said(node, message) == []
    assert reason in node.seen[0].reason
    assert said(node, m.Have(0, []), m.SyncDone(0, False)) == [m.SyncDone(0, False)]
    assert problems(node) == [None]


def test_a_withdrawn_schema_is_no_longer_served():
    node = replicator()
    node.announce(Y, 200)
    assert said(node, m.SyncRequest(0, 0, X)) == [m.Announce(200, Y)]


def test_session_ids_count_up_from_zero_past_the_peer_s_and_wrap():
    node = replicator()
    node.request(X)
    node.request(X)
    node.request(Y)
    assert said(node) == [m.SyncRequest(0, 1, X), m.SyncRequest(1, 1, Y)]
    said(node, m.SyncRequest(2**64 - 1, 0, Z))
    node.request(Y + X)
    assert said(node) == [m.SyncRequest(2, 1, X + Y)]


def test_the_peer_may_reuse_an_id_at_once():
    node = replicator()
    for _ in range(2):
        assert said(node, m.SyncRequest(0, 0, X)) == [m.Have(0, []), m.SyncDone(0, False)]
        node.receive(m.Have(0, [LOG]), 0)
        node.receive(m.SyncDone(0, False), 0)


@pytest.mark.parametrize(
    ("theirs", "answer"),
    [
        (m.SyncRequest(0, 0, X), [m.Have(0, [LOG])]),
        (m.SyncRequest(5, 0, X), [m.Have(5, [LOG])]),
        (m.SyncRequest(0, 0, Y), [m.SyncRequest(1, 1, X), m.Have(0, [LOG])]),
    ],
)
def test_of_crossing_requests_the_lower_peer_yields(theirs, answer):
    for is_lower in (True, False):
        node = replicator(is_lower, [LOG])
        node.request(X)
        assert said(node) == [m.SyncRequest(0, 1, X)]
        assert said(node, theirs) == (answer if is_lower else [])


def test_sessions_are_limited_in_both_directions():
    node = replicator(logs=[LOG], schema_ids=MANY)
    assert len(said(node, *(m.SyncRequest(n, 0, (schema_id,)) for n, schema_id in enumerate(MANY)))) == 64
    assert "64 sessions" in node.seen[0].reason
    for schema_id in MANY[1:]:
        node.request([MANY[0], schema_id])
    with pytest.raises(UsageError, match="at most 64"):
        node.request(MANY)


@pytest.mark.parametrize("schema_ids", [(), Z, ("note",)])
def test_we_request_only_what_the_peer_announces(schema_ids):
    with pytest.raises(UsageError):
        replicator().request(schema_ids)


def test_silence_on_mode_1_falls_back_to_log_height_which_is_then_remembered():
    node = replicator()
    node.request(X)
    said(node, now=5)
    node.wake(14.9)
    assert (said(node), node.deadline) == ([], 15)
    node.wake(15)
    assert said(node, now=15) == [m.SyncRequest(1, 0, X)]
    assert said(node, m.Have(1, []), m.SyncDone(1, False)) == [m.Have(1, []), m.SyncDone(1, False)]
    node.request(X)
    assert said(node) == [m.SyncRequest(2, 0, X)]


def test_asking_for_log_height_once_is_not_remembered():
    node = replicator()
    node.request(X, mode=Mode.LOG_HEIGHT)
    assert said(node) == [m.SyncRequest(0, 0, X)]
    said(node, m.Have(0, []), m.SyncDone(0, False))
    node.request(X)
    assert said(node) == [m.SyncRequest(1, 1, X)]


def test_our_own_slowness_is_not_the_peer_s_stall():
    node = replicator()
    node.receive(m.SyncRequest(0, 0, X), 0)
    node.next_message(0)
    node.wake(100)
    node.next_event().session.sent_all()
    node.wake(100)
    assert (said(node, now=100), node.deadline) == ([m.SyncDone(0, False)], 160)


def test_a_log_that_changes_without_growing_is_wanted_again_in_live_mode():
    indexes = [Index([(*LOG, bytes(16))])]
    node = Replicator(b"a", b"b", lambda _: indexes[-1], live=True)
    node.announce(X, 0)
    said(node, m.SyncRequest(0, 0, X))
    said(node, m.Have(0, [LOG]), m.SyncDone(0, True))
    indexes.append(Index([(*LOG, b"f" * 16)]))
    node.changed()
    assert list(node.next_event().logs) == [(*LOG, 3)]


def test_live_mode_is_past_comparing():
    with pytest.raises(Violation, match="out-of-turn"):
        said(live_node(), m.LowerBound(0))


def test_a_late_answer_to_mode_1_is_still_taken():
    node = replicator()
    node.request(X)
    said(node)
    node.wake(10)
    said(node)
    assert said(node, m.EmptySet(0, True), m.SyncDone(0, False)) == [
        m.EmptySet(0, False),
        m.SyncDone(0, False),
    ]
    assert (problems(node), node.is_idle, node.mode) == ([None], True, Mode.SET_RECONCILIATION)


def test_an_unanswered_request_and_a_stalled_session_are_reported():
    node = replicator(logs=[LOG])
    node.request(X)
    said(node, m.SyncRequest(7, 0, Y))
    reported = []
    while (now := node.deadline) is not None:
        node.wake(now)
        said(node, now=now)
        reported += [(now, problem) for problem in problems(node)]
    assert reported == [(60, "the peer said nothing for 60 seconds"), (70, "the peer did not answer")]
    assert node.is_idle


def test_a_message_that_arrives_slowly_is_not_a_stall_but_a_cut_one_is_a_failure():
    node = replicator(logs=[LOG])
    stream = Stream(node)
    said(node, m.SyncRequest(0, 0, X))
    stream.receive(codec.encode(m.Have(0, [LOG]))[:-1], 50)
    assert node.deadline == 110
    stream.receive(b"", 51)
    said(node)
    assert problems(node) == ["the peer closed the stream in the middle of a message"]


def test_a_quiet_live_session_has_no_deadline_and_an_exit_is_answered():
    node = live_node()
    assert node.deadline is None
    assert said(node, m.SyncDone(0, False)) == [m.SyncDone(0, False)]
    assert (problems(node), node.is_idle) == ([None], True)


def test_our_exit_needs_no_answer():
    node = live_node()
    node.sessions[0].leave()
    assert said(node, now=500) == [m.SyncDone(0, False)]
    assert node.deadline == 510
    node.wake(510)
    assert (said(node), problems(node), node.is_idle) == ([], [None], True)


@pytest.mark.parametrize(
    ("mode", "messages", "rule"),
    [
        (0, [m.Have(0, []), m.Have(0, [])], "second-have"),
        (0, [m.LowerBound(0)], "wrong-mode"),
        (1, [m.Have(0, [])], "wrong-mode"),
        (0, [m.SyncDone(0, False)], "early-sync-done"),
        (1, [m.SyncDone(0, False)], "early-sync-done"),
        (1, [m.LowerBound(0), m.Done(0, m.ZERO), m.Done(0, m.ZERO)], "ranges-out-of-order"),
    ],
)
def test_a_peer_that_breaks_a_session_s_order_is_cut_off(mode, messages, rule):
    node = replicator(logs=[LOG])
    said(node, m.SyncRequest(0, mode, X))
    with pytest.raises(Violation, match=rule):
        said(node, *messages)


def test_a_have_in_any_order_gives_the_logs_where_we_are_ahead():
    key = LOG[0]
    node = replicator(logs=[(key, n, 5) for n in (1, 2, 3, 4)])
    said(node, m.SyncRequest(0, 0, X))
    said(node, m.Have(0, [(key, 9, 1), (key, 3, 9), (key, 1, 2), (key, 0, 1), (key, 2, 5)]))
    assert list(node.seen[0].logs) == [(key, 1, 5, 2), (key, 4, 5, 0)]


def test_sessions_take_turns_and_count_what_is_queued():
    node = replicator()
    node.receive(m.SyncRequest(0, 0, X), 0)
    node.receive(m.SyncRequest(1, 0, Y), 0)
    with pytest.raises(UsageError, match="Wanted"):
        node.sessions[0].send(b"e", b"o")
    assert [node.next_message(0), node.next_message(0)] == [m.Have(0, []), m.Have(1, [])]
    for session in node.sessions * 2:
        session.send(b"e", b"op")
    assert ([session.queued_bytes for session in node.sessions], node.deadline) == ([6, 6], None)
    assert [node.next_message(0).session for _ in range(4)] == [0, 1, 0, 1]
    assert ([session.queued_bytes for session in node.sessions], node.next_message(0)) == ([0, 0], None)
