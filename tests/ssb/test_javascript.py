"""Against the real JavaScript stacks."""

import shutil

import pytest

from logferry import Node, PeerError, SyncError

from support.commands import Cli, eventually
from support.ssb import contact, feed, hold, id_of, ids_in
from support.ssb_peers import CAP, STACKS, RawPeer, frame, history_request, js_peer

AWKWARD = {
    "type": "post",
    "text": 'é 日本 🌱 \u2028 "\\\x00',
    "2": 1e-7,
    "1": [1e21, 1.0, -0.0, {}],
    "x": 0.1,
}


@pytest.fixture(scope="module", params=STACKS)
def running(request, tmp_path_factory):
    with js_peer(tmp_path_factory.mktemp("js"), request.param) as peer:
        peer.method = "createHistoryStream" if request.param == "legacy" else "ebt"
        yield peer


@pytest.fixture
def js(running):
    """One peer of each stack serves all tests, so each test has feeds of its own."""
    yield running
    running("disconnect")


def js_ids(js, feed_id):
    return [js("get", feed=feed_id, seq=n + 1)["key"] for n in range(js("clock")["clock"].get(feed_id, 0))]


def test_sync_ends_once_both_sides_hold_everything(js, nodes, tmp_path):
    node, theirs, ours, shared = nodes("a"), feed("theirs", 300), feed("ours", 300), feed("shared", 20)
    js.load(theirs + shared[:5], tmp_path)
    hold(node, ours, shared, feed("unwanted", 3))
    node.follow(author=id_of("theirs"))
    node.follow(author=id_of("nobody has"))
    js("request", feeds=[node.ssb_id, id_of("ours"), id_of("nobody has")])
    published = [node.publish(AWKWARD), node.publish({"type": "vote", "value": 2**53})]

    result = node.sync(js.address)
    clock = js("clock")["clock"]
    assert [clock.get(id_of(name)) for name in ("ours", "shared", "unwanted")] == [300, 20, None]
    assert (result.received, result.sent, result.method, result.undelivered) == (300, 317, js.method, ())
    assert ids_in(node, id_of("theirs")) == [message.id for message in theirs]
    assert js_ids(js, node.ssb_id) == published

    again = node.sync(js.address)
    assert (again.received, again.sent, again.complete, again.undelivered) == (0, 0, True, ())


def test_sync_says_when_the_peer_does_not_take_our_feed(js, nodes):
    node = nodes("a")
    node.publish({"type": "post"})
    assert node.sync(js.address).undelivered == (node.ssb_id,)


@pytest.mark.parametrize("dialler", ["logferry", "js"])
def test_both_directions_converge_and_stay_live(js, nodes, dialler):
    node = nodes("a")
    node.follow(author=js.id)
    js("request", feed=node.ssb_id)
    published = [node.publish({"type": "post", "n": n}) for n in range(5)]
    last = js("publish", n=5)
    node.connect(js.address) if dialler == "logferry" else js("connect", address=node.ssb_address)
    for _ in range(3):
        js("wait", feed=node.ssb_id, seq=len(published))
        eventually(lambda: ids_in(node, js.id)[-1:] == [last["key"]], 20)  # noqa: B023
        published.append(node.publish(AWKWARD))
        last = js("publish", content=AWKWARD)
    js("wait", feed=node.ssb_id, seq=len(published))
    assert js_ids(js, node.ssb_id) == published


def test_the_peer_relays_between_two_nodes(js, nodes):
    author, reader = nodes("author"), nodes("reader")
    js("request", feed=author.ssb_id)
    reader.follow(author=author.ssb_id)
    reader.connect(js.address)
    published = []
    for _ in range(3):
        published.append(author.publish({"type": "post"}))
        assert author.sync(js.address).sent == 1
        eventually(lambda: ids_in(reader, author.ssb_id) == published, 20)


def test_the_graph_brings_feeds_within_one_sync(js, nodes, tmp_path):
    """The JavaScript peer has noted each feed before we come to want it, and does not note it again."""
    node = nodes("a")
    js.load(feed("h0", [contact("h1")]) + feed("h1", [contact("h2"), contact("empty")]), tmp_path)
    js.load(feed("h2", [contact("h3")]) + feed("h3", 1), tmp_path)
    js("request", feed=id_of("empty"))
    node.follow(author=id_of("h0"), hops=2)
    assert node.sync(js.address).received == 4
    assert [len(ids_in(node, id_of(f"h{n}"))) for n in range(4)] == [1, 2, 1, 0]


def test_a_node_wiped_but_for_its_key_gets_its_feed_back(js, nodes, tmp_path):
    node = nodes("a")
    js("request", feed=node.ssb_id)
    published = [node.publish({"type": "post", "n": n}) for n in range(7)]
    node.sync(js.address)
    node.sync(js.address)  # now the peer has heard, and saved, that we are up to date
    node.close()
    Node(tmp_path / "wiped").close()
    shutil.copy(tmp_path / "a/key", tmp_path / "wiped/key")

    wiped = nodes("wiped")
    assert wiped.sync(js.address).received == 7
    published.append(wiped.publish({"type": "post"}))
    wiped.sync(js.address)
    assert js_ids(js, wiped.ssb_id) == published


def test_a_fork_of_our_feed_at_equal_lengths_fails_the_sync(js, nodes, tmp_path):
    node = nodes("a")
    js("request", feed=node.ssb_id)
    node.publish({"type": "post"})
    node.sync(js.address)
    Node(tmp_path / "twin").close()
    shutil.copy(tmp_path / "a/key", tmp_path / "twin/key")
    twin = nodes("twin")
    twin.publish({"type": "vote"})
    with pytest.raises(SyncError, match="own SSB feed has forked"):
        twin.sync(js.address)


def test_a_feed_followed_again_after_a_restart_arrives_without_a_reconnect(js, nodes, tmp_path):
    node, history = nodes("a"), feed("again", 9)
    js.load(history[:3], tmp_path)
    node.follow(author=id_of("again"))
    node.follow(author=js.id)
    node.sync(js.address)
    node.unfollow(author=id_of("again"))
    js.load(history[:6], tmp_path)
    node.sync(js.address)  # the peer hears that we do not replicate it, and saves that for good
    node.close()

    node, marker = nodes("a"), js("publish")["key"]
    js.events.clear()
    node.connect(js.address)
    eventually(lambda: marker in ids_in(node, js.id), 20)
    assert len(ids_in(node, id_of("again"))) == 3
    node.follow(author=id_of("again"))
    eventually(lambda: len(ids_in(node, id_of("again"))) == 6, 20)
    js.load(history, tmp_path)
    eventually(lambda: len(ids_in(node, id_of("again"))) == 9, 20)
    assert [event["event"] for event in js.events].count("connected") == 1


def test_a_feed_followed_again_on_the_same_link_is_sent_again(js, nodes):
    """The peer asked for it before our unfollow, and does not ask twice."""
    node, history = nodes("a"), feed("twice", 4)
    js("request", feeds=[id_of("twice"), node.ssb_id])
    hold(node, history[:2])
    node.connect(js.address)
    js("wait", feed=id_of("twice"), seq=2)
    node.unfollow(author=id_of("twice"))
    node.publish({"type": "post"})
    js("wait", feed=node.ssb_id, seq=1)  # so the unfollow has been sent too
    hold(node, history)
    js("wait", feed=id_of("twice"), seq=4, timeout=10_000)


def test_the_peer_completes_while_others_meet_limits(js, nodes):
    node, wanted = nodes("a"), history_request(id_of("big"), live=True, keys=False)
    hold(node, feed("big", [{"type": "post", "text": "x" * 4000}] * 200))
    js("request", feed=id_of("big"))
    with RawPeer(node.ssb_address, "greedy") as greedy, RawPeer(node.ssb_address, "late") as late:
        greedy.send(*(frame(number, wanted) for number in range(1, 10_001)))
        late.send(frame(1, wanted), frame(1, True, 14), *[frame(1, {})] * 1000)
        js("connect", address=node.ssb_address)
        js("wait", feed=id_of("big"), seq=200)
        late.send(frame(1, {}))
        late.until_goodbye()
        assert greedy.until_end(10_000)[-1]["message"] == "too many open streams; the limit is 8192"


def test_the_commands(js, tmp_path):
    cli = Cli(tmp_path / "home")
    cli("init")
    own = cli.json("id")["ssb_id"]
    js("request", feed=own)
    last = js("publish")
    cli("follow", "--author", js.id)
    published = cli.json("publish", '{"type": "post", "text": "hello"}')
    assert (
        "sent 1 (" in (said := cli("sync", js.address, "--ssb-cap", CAP).stdout) and f"by {js.method}" in said
    )
    assert js_ids(js, own) == [published["id"]]
    record = cli.json("cat", "--author", js.id, "--from", last["seq"])
    assert (record["hash"], record["data"]) == (last["key"], js("get", feed=js.id, seq=last["seq"])["value"])


def test_a_peer_that_blocks_us_fails_the_sync(nodes, tmp_path):
    with js_peer(tmp_path / "js", "flume") as js:
        node = nodes("a")
        js("block", to=node.ssb_id)
        with pytest.raises(SyncError, match="may block this node"):
            node.sync(js.address)


def test_an_invite_is_redeemed_once(nodes, tmp_path):
    with js_peer(tmp_path / "js", "flume", "--pub") as js:
        node, code = nodes("a"), js("invite")["code"]
        js("request", feed=node.ssb_id)
        assert node.add_pub(code) == js.address
        [record] = eventually(lambda: list(node.read(author=js.id)), 20)
        assert record.data["content"] == {
            "type": "contact",
            "contact": node.ssb_id,
            "following": True,
            "pub": True,
        }
        js("wait", feed=node.ssb_id, seq=1)
        assert js("get", feed=node.ssb_id, seq=1)["value"]["content"]["contact"] == js.id

        late = nodes("b")
        with pytest.raises(PeerError, match="not accepted") as caught:
            late.add_pub(code)
        assert code.split("~")[1] not in str(caught.value)
        assert not list(late.read()) and not late.remove_pub(js.id)
