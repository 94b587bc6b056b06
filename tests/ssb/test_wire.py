"""The rules of the wire, with the test as the peer."""

import pytest

from logferry.formats.ssb import messages
from logferry.mesh.ssb import intake, swarm
from logferry.protocols.ebt import tree
from logferry.protocols.ssb import muxrpc
from logferry.protocols.ssb.muxrpc import Call, Data, End, Rpc

from support.homes import open_store
from support.logs import key_of
from support.ssb import contact, feed, give, id_of
from support.ssb_peers import EBT_REQUEST, Scripted, frame, history_request

A, B, OWN = id_of("a"), id_of("b"), id_of("owner")
FEED_A, FEED_B = feed("a", 3), feed("b", 3)
REFUSAL = {"name": "Error", "message": "method:ebt,replicate is not in list of allowed methods"}
GOODBYE = (0, 0, None)


@pytest.fixture
def store(tmp_path):
    """It follows a, which it holds, and b, which it lacks."""
    store = open_store(tmp_path)
    give(store, FEED_A)
    with store.transaction():
        store.ssb.follow(key_of("a").public)
        store.ssb.follow(key_of("b").public)
    yield store
    store.close()


def in_session(store, **options):
    peer = Scripted(store, **options)
    peer.send(frame(1, EBT_REQUEST))
    return peer


def values(frames):
    return [value for _, _, value in frames]


def sequences(frames):
    return [value["sequence"] for value in values(frames) if isinstance(value, dict) and "sequence" in value]


def histories(frames):
    calls = [value for value in values(frames) if isinstance(value, dict) and "name" in value]
    return {
        call["args"][0]["id"]: call["args"][0] for call in calls if call["name"] == ["createHistoryStream"]
    }


def of(number, signed):
    return [frame(number, message.encoded) for message in signed]


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_frames_may_arrive_in_any_pieces(piece):
    data = (
        frame(2, EBT_REQUEST)
        + frame(1, {"name": "whoami"}, 2)
        + frame(2, b"{}")
        + frame(2, True, 14)
        + bytes(12)
    )
    rpc = Rpc()
    events = [event for at in range(0, len(data), piece) for event in rpc.receive(data[at : at + piece])]
    opening = Call(-2, "ebt.replicate", "duplex", EBT_REQUEST["args"])
    assert events == [opening, Call(-1, "whoami", "async", []), Data(-2, b"{}"), End(-2, None)]
    assert rpc.heard_goodbye and rpc.data_to_send() == frame(-2, True, 14)


def test_the_client_requests_and_waits_for_the_servers_notes(store):
    peer = Scripted(store, is_client=True)
    assert peer.wait(1) == [(1, 10, EBT_REQUEST)]
    assert peer.send(frame(-1, {})) == [(1, 10, {OWN: 1, A: 7, B: 1})]


@pytest.mark.parametrize("options", [{"version": 3, "format": "classic"}, {"version": 3}])
def test_the_responder_speaks_first(store, options):
    assert Scripted(store).send(frame(1, EBT_REQUEST | {"args": [options]})) == [
        (-1, 10, {OWN: 1, A: 7, B: 1})
    ]


@pytest.mark.parametrize("args", [[{"version": 2}], [{"version": 3, "format": "indexed"}], [], [3], [{}]])
def test_wrong_arguments_end_the_stream_with_an_error(store, args):
    peer = Scripted(store)
    [(number, flags, error)] = peer.send(frame(1, EBT_REQUEST | {"args": args}))
    assert (number, flags, error["name"], peer.link.is_closed) == (-1, 14, "Error", False)


@pytest.mark.parametrize(
    ("note", "sent"), [(0, [1, 2, 3]), (1, []), (2, [2, 3]), (3, []), (6, []), (-1, []), (-8, []), (4.0, [3])]
)
def test_a_note_says_what_to_send(store, note, sent):
    assert sequences(in_session(store).send(frame(1, {A: note}))) == sent


def test_notes_may_be_wrapped_and_unfollowed_feeds_are_declined(store):
    answer = in_session(store).send(frame(1, {"clock": {id_of("c"): 8, B: 7}}))
    assert values(answer) == [{id_of("c"): -1, B: 0}]


@pytest.mark.parametrize(
    "notes", [{"@bad": 0}, {A: 1.5}, {A: "1"}, {A: True}, {A: 2**31}, [], 3, b"{", b"[" * 5000, {"author": 1}]
)
def test_a_bad_note_ends_the_session(store, notes):
    peer = in_session(store)
    assert peer.send(frame(1, notes)) == [GOODBYE]
    assert "the peer" in peer.link.failure


def test_messages_go_verbatim_in_order_and_once(store):
    peer = in_session(store)
    sent = peer.send(frame(1, {A: 0})) + peer.send(frame(1, {A: 0})) + peer.send(frame(1, {A: 2}))
    assert [messages.from_value(value) for value in values(sent)] == FEED_A


def test_a_note_follows_the_commit_and_a_slow_disk_stops_the_reading(store, monkeypatch):
    monkeypatch.setattr(intake, "MAX_UNSTORED_BYTES", 500)
    peer = in_session(store)
    peer.send(frame(1, {B: 7}))
    peer.is_disk_stuck = True
    assert peer.send(*of(1, FEED_B)) + peer.wait(300) == []
    assert not peer.link.wants_input and not peer.link.is_closed
    peer.is_disk_stuck = False
    assert values(peer.wait(0)) == [{B: 6}]
    assert peer.link.wants_input and store.ssb.feed(key_of("b").public).height == 3


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (FEED_B[1].encoded.replace(b"b 1", b"b 9"), "signature"),
        (FEED_B[1].encoded.replace(b'"sha256"', b'"md5"'), "hash"),
        (FEED_B[1].encoded.replace(b'"sequence":2', b'"sequence":-2'), "sequence"),
        (FEED_B[2].encoded, "needs message 2"),
        (FEED_B[1].encoded + b" " * 70_000, "the limit is 65536"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_costs_its_feed_on_that_link_only(store, bad, reason):
    peer = in_session(store)
    peer.send(frame(1, {B: 7}))
    assert values(peer.send(*of(1, FEED_B[:1]), frame(1, bad)))[-1] == {B: -1}
    assert reason in peer.link.report.problems[0]
    assert sequences(peer.send(frame(1, {A: 4}))) == [3]

    other = in_session(store, swarm=peer.swarm, name="other")
    assert values(other.send(frame(1, {B: 7}))) == [{B: 2}]
    other.send(*of(1, FEED_B[1:]))
    log = store.ssb.feed(key_of("b").public)
    assert (log.height, log.fork) == (3, None)


def test_a_feed_that_is_not_followed_is_not_stored(store):
    in_session(store).send(*of(1, feed("c", 2)))
    assert store.ssb.feed(key_of("c").public) is None


def test_a_stalled_supplier_is_replaced(store):
    first = in_session(store)
    second = in_session(store, swarm=first.swarm, name="other")
    assert values(first.send(frame(1, {B: 7}))) == [{B: 0}]
    assert second.send(frame(1, {B: 7})) + second.wait(2.9) == []
    assert values(second.wait(0.2)) == [{B: 0}]
    assert values(first.wait(0)) == [{B: 1}]
    assert first.link.report.unrecorded == [f"the peer stalled on {B}, so another supplies it"]
    assert second.link.report.unrecorded == []


def test_a_newer_session_replaces_the_older(store):
    ended, opened = in_session(store).send(frame(2, EBT_REQUEST))
    assert (ended[:2], ended[2]["message"], opened[:2]) == ((-1, 14), "reconnected to peer", (-2, 10))


def test_scenario_1_the_client_falls_back_when_refused(store):
    peer = Scripted(store, is_client=True)
    asked = histories(peer.wait(0) + peer.send(frame(-1, REFUSAL, 14)))
    assert asked == {
        id: {"id": id, "seq": seq, "live": True, "keys": False} for id, seq in {OWN: 1, A: 4, B: 1}.items()
    }
    peer.send(*of(-2 - list(asked).index(B), FEED_B))
    assert (peer.link.report.received, peer.link.report.method) == (3, "createHistoryStream")


def test_a_client_that_gets_no_answer_falls_back(store):
    peer = Scripted(store, is_client=True)
    assert (histories(peer.wait(9.9)), set(histories(peer.wait(0.2)))) == ({}, {OWN, A, B})


def test_a_session_that_the_peer_replaced_is_reopened_later(store):
    peer = Scripted(store, is_client=True)
    peer.wait(0), peer.send(frame(-1, {})), peer.send(frame(-1, {"message": "reconnected to peer"}, 14))
    assert (peer.wait(29), peer.wait(2)) == ([], [(2, 10, EBT_REQUEST)])


def test_scenario_2_the_server_falls_back_on_a_history_call(store):
    peer = Scripted(store)
    assert set(histories(peer.send(frame(1, history_request(B, live=True))))) == {OWN, A, B}
    assert peer.wait(30) == []


@pytest.mark.parametrize("refuses", [True, False])
def test_scenario_3_the_server_falls_back_on_silence(store, refuses):
    peer = Scripted(store)
    assert (peer.wait(4.9), peer.wait(0.2)) == ([], [(1, 10, EBT_REQUEST)])
    assert set(histories(peer.send(frame(-1, REFUSAL, 14)) if refuses else peer.wait(2))) == {OWN, A, B}


def test_scenario_4_the_server_may_be_the_requestor(store):
    peer = Scripted(store)
    peer.wait(5)
    assert sequences(peer.send(frame(-1, {A: 0}))) == [1, 2, 3]
    assert not histories(peer.wait(30)) and peer.link.report.method == "ebt"


def test_scenario_4_the_client_may_be_the_responder(store):
    peer = Scripted(store, is_client=True)
    peer.wait(0), peer.send(frame(-1, REFUSAL, 14))
    frames = peer.send(frame(1, EBT_REQUEST))
    assert frames == [(2, 14, True), (3, 14, True), (4, 14, True), (-1, 10, {OWN: 1, A: 7, B: 1})]


def test_with_a_session_history_is_served_but_not_asked_for(store):
    frames = in_session(store).send(frame(2, history_request(A, keys=False)))
    assert sequences(frames) == [1, 2, 3] and not histories(frames)


@pytest.mark.parametrize(
    ("options", "now", "later", "ends"),
    [
        ({"seq": 2}, [2, 3], [], True),
        ({"seq": 1, "sequence": 3}, [3], [], True),
        ({"seq": 0, "limit": 2}, [1, 2], [], True),
        ({"limit": 0}, [], [], True),
        ({"limit": -1}, [1, 2, 3], [], True),
        ({"seq": 2**60}, [], [], True),
        ({"id": B}, [], [], True),
        ({"seq": 3, "live": True}, [3], [4, 5], False),
        ({"live": True, "old": False}, [], [4, 5], False),
        ({"live": True, "limit": 4}, [1, 2, 3], [4], True),
    ],
)
def test_history_options(store, options, now, later, ends):
    peer = in_session(store)
    first = peer.send(frame(2, history_request(A, keys=False, **options)))
    give(store, feed("a", 2, after=FEED_A[-1]))
    second = peer.refresh()
    assert (sequences(first), sequences(second), (-2, 14, True) in first + second) == (now, later, ends)


def test_history_has_keys_unless_told_otherwise(store):
    peer = in_session(store)
    item, _ = values(peer.send(frame(2, history_request(A, limit=1))))
    assert item == {"key": FEED_A[0].id, "value": item["value"], "timestamp": 1_700_000_000_000}
    assert values(peer.send(frame(3, history_request(A, limit=1, values=False)))) == [FEED_A[0].id, True]


def test_a_cancelled_live_stream_gets_no_more(store):
    peer = in_session(store)
    assert peer.send(frame(2, history_request(B, live=True)), frame(2, True, 14)) == [(-2, 14, True)]
    give(store, FEED_B)
    assert not sequences(peer.refresh())


def test_other_calls_are_answered_or_refused_without_closing(store):
    peer = in_session(store)
    names = ["manifest", ["whoami"], ["blobs", "has"]]
    manifest, whoami, blobs = peer.send(
        *(frame(n, {"name": name, "args": []}, 2) for n, name in enumerate(names, 2))
    )
    assert manifest[2]["ebt"] == {"replicate": "duplex"} and whoami == (-3, 2, {"id": OWN})
    assert blobs == (
        -4,
        6,
        {"name": "Error", "message": "method:blobs,has is not in list of allowed methods"},
    )
    assert not peer.link.is_closed


def test_a_feed_is_hidden_from_a_peer_that_it_blocks(store):
    peer = in_session(store)
    peer.send(frame(1, {A: 6}), frame(2, history_request(A, seq=4, live=True)))
    give(store, blocking := feed("a", [contact("raw", blocking=True)], after=FEED_A[-1]))
    assert values(peer.refresh()) == [{A: -1}, True]
    assert values(peer.send(frame(3, history_request(A)))) == [True]
    give(store, feed("a", [contact("raw", blocking=False)], after=blocking[-1]))
    frames = peer.refresh()
    assert (values(frames)[0], sequences(frames)) == ({A: 11}, [4, 5])


@pytest.mark.parametrize(("hours_later", "noted"), [(23, {OWN, B}), (25, {OWN, A, B})])
def test_equal_feeds_are_skipped_for_a_day(store, hours_later, noted):
    in_session(store).send(frame(1, {A: 7}), bytes(9))
    peer = Scripted(store)
    peer.wall += hours_later * 3600
    assert set(values(peer.send(frame(1, EBT_REQUEST)))[0]) == noted


def test_what_was_only_sent_is_not_taken_as_held(store):
    first = in_session(store)
    assert sequences(first.send(frame(1, {A: 0}))) == [1, 2, 3]
    first.send(bytes(9))
    assert A in values(Scripted(store).send(frame(1, EBT_REQUEST)))[0]


def syncing(store):
    peer = Scripted(store, is_client=True, is_live=False)
    peer.wait(0)
    assert sequences(peer.send(frame(-1, {OWN: -1, A: 0, B: -1}))) == [1, 2, 3]
    return peer


def test_a_sync_ends_only_when_the_peer_shows_that_it_holds_what_was_sent(store):
    peer = syncing(store)
    assert values(peer.wait(1))[0]["name"] == ["ebt", "clock"]
    assert peer.send(frame(-2, {A: 2}, 2)) == [] and peer.wait(1)
    assert histories(peer.send(frame(-3, REFUSAL, 6)) + peer.wait(1))[A]["seq"] == 3
    assert list(histories(peer.send(*of(-4, FEED_A[2:])))) == [OWN]
    assert peer.send(frame(-5, REFUSAL, 14)) == [(5, 14, True), GOODBYE]
    assert (peer.link.report.is_complete, peer.link.report.sent) == (True, 3)


def test_a_sync_fails_when_the_peer_drops_what_was_sent(store):
    peer = syncing(store)
    peer.wait(1), peer.send(frame(-2, {A: 1}, 2)), peer.wait(31)
    assert f"not level on {A}" in peer.link.failure
    assert (peer.link.report.is_complete, peer.link.report.sent) == (False, 1)


def test_a_sync_fails_when_the_peer_turns_down_what_was_sent(store):
    peer = syncing(store)
    peer.send(frame(-1, {A: -1}))
    assert peer.send(frame(-2, True, 14))[-1] == GOODBYE
    assert not peer.link.report.is_complete and "would not store" in peer.link.report.problems[0]


def test_a_quiet_link_is_kept_alive_and_a_dead_one_closed(store):
    peer = in_session(store)
    assert values(peer.wait(60))[0]["name"] == ["whoami"]
    peer.send(frame(-1, REFUSAL, 6)), peer.wait(119)
    assert not peer.link.is_closed
    assert peer.wait(2) == [GOODBYE] and "said nothing" in peer.link.failure


def test_a_peer_that_does_not_read_is_sent_nothing_and_then_dropped(store):
    peer = in_session(store)
    peer.link.set_writable(False, 0)
    for _ in range(4):
        assert peer.send(frame(1, {A: 0})) + peer.wait(29) == []
    assert peer.wait(5) == [GOODBYE] and "has not read" in peer.link.failure


def test_a_huge_frame_is_refused_by_its_header(store):
    peer = in_session(store)
    assert peer.send(b"\x0a" + (muxrpc.MAX_FRAME_BYTES + 1).to_bytes(4) + (1).to_bytes(4)) == [GOODBYE]
    assert "the limit is 8388608" in peer.link.failure


def test_a_peer_has_only_a_few_links(store):
    first = in_session(store)
    others = [in_session(store, swarm=first.swarm) for _ in range(swarm.MAX_LINKS_OF_A_PEER)]
    assert first.link.is_closed and not any(other.link.is_closed for other in others)


def test_the_furthest_feeds_are_left_out_of_too_large_a_graph(store, monkeypatch):
    monkeypatch.setattr(swarm, "MAX_FEEDS", 4)
    give(store, feed("b", [contact("c")]) + feed("c", [contact("d")]))
    with store.transaction():
        store.ssb.follow(key_of("b").public, 2)
    graph = swarm.read_graph(store, key_of("owner").public)
    assert (set(graph.wanted), graph.left_out) == ({key_of(name).public for name in ("owner", *"abc")}, 1)


def test_a_peer_cannot_open_sessions_without_end(store):
    """Each costs the whole node a pass over every feed."""
    peer = Scripted(store)
    for minute in range(2):
        peer.send(*(frame(10 * minute + n, EBT_REQUEST) for n in range(1, 11)))
        peer.wait(30 if minute else 61)
        assert not peer.link.is_closed
    assert peer.send(frame(21, EBT_REQUEST)) == [GOODBYE]
    assert "over 10 EBT sessions" in peer.link.failure


def test_a_peers_error_text_cannot_steer_a_terminal(store):
    peer = syncing(store)
    peer.send(frame(-1, {"message": "no\x1b[2J\r\nmore"}, 14))
    assert peer.link.failure.endswith("no?[2J??more")


def test_a_peer_at_a_limit_does_not_break_the_reading_of_the_home(store, monkeypatch):
    monkeypatch.setattr(tree, "MAX_UNREAD_REFUSALS", 0)
    peer = in_session(store)
    peer.link.set_writable(False, 0)
    peer.send(frame(1, {id_of(name): 0 for name in "cde"}))
    with store.transaction():
        store.ssb.unfollow(key_of("a").public)
        store.ssb.follow(key_of("c").public)
    assert peer.refresh() == [GOODBYE] and "keeps naming feeds" in peer.link.failure


def test_the_graph_is_walked_again_only_for_a_feed_that_can_change_it(store, monkeypatch):
    give(store, of_b := feed("b", [contact("c")]))
    with store.transaction():
        store.ssb.follow(key_of("b").public, 1)
    peer, walked, edges = in_session(store), [], store.ssb.edges
    monkeypatch.setattr(store.ssb, "edges", lambda author: walked.append(author) or edges(author))
    give(store, feed("c", [contact("d"), contact("raw", blocking=True)]))
    assert (values(peer.refresh()), walked) == ([{id_of("c"): -1}], [])
    give(store, feed("b", [contact("e")], after=of_b[-1]))
    assert values(peer.refresh())[0][id_of("e")] == 1
