"""Nodes with each other, and with peers that misbehave, over real sockets."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from logferry import AsyncNode, Node, SyncError, UsageError
from logferry.mesh.ssb.intake import MAX_UNSTORED_BYTES
from logferry.node.ssb.addresses import SsbAddress, parse_invite

from support.commands import Cli, eventually, json_lines
from support.logs import key_of
from support.ssb import contact, feed, hold, id_of, ids_in
from support.ssb_peers import CAP, EBT_REQUEST, RawPeer, frame, history_request

POST = {"type": "post"}


def test_a_settled_reconnect_is_small_until_the_home_is_restored(nodes, tmp_path):
    hub, edge = nodes("hub"), nodes("edge")
    hold(hub, *(feed(f"f{n}", 2) for n in range(20)))
    hold(edge, *(feed(f"f{n}", 1 + n % 3) for n in range(20)))
    first = edge.sync(hub.ssb_address)
    assert (first.received, first.sent, first.method) == (7, 6, "ebt")

    def reconnect(name):
        with Node(tmp_path / name, ssb_cap=CAP) as node:
            result = node.sync(hub.ssb_address)
        return result.bytes_in + result.bytes_out

    edge.close()
    assert reconnect("edge") < 1000
    shutil.copytree(tmp_path / "edge", tmp_path / "copy")
    assert reconnect("copy") > 3000 and reconnect("copy") < 1000


@pytest.mark.parametrize("restored", ["home", "database"])
def test_a_restored_node_gets_back_what_its_peer_believes_it_has(nodes, tmp_path, restored):
    hub, edge, history = nodes("hub"), nodes("edge"), feed("f", 6)
    edge.follow(author=id_of("f"))
    for count in (3, 6):
        hold(hub, history[:count])
        assert edge.sync(hub.ssb_address).received == 3
        edge.close()
        shutil.copytree(tmp_path / "edge", tmp_path / f"backup{count}")
        edge = nodes("edge")
    edge.close()
    if restored == "home":
        shutil.copytree(tmp_path / "backup3", tmp_path / "edge", dirs_exist_ok=True)
    else:
        shutil.copy2(tmp_path / "backup3/logferry.db", tmp_path / "edge")
    assert nodes("edge").sync(hub.ssb_address).received == 3


def test_a_killed_node_sends_its_whole_clock(nodes, tmp_path):
    hub = nodes("hub")
    hold(hub, feed("f", 2))
    hub.close()

    def noted(address):
        with RawPeer(address) as peer:
            peer.send(frame(1, EBT_REQUEST))
            notes = peer.next()[2]
            peer.send(frame(1, {id_of("f"): 5}), bytes(9))
            peer.until_goodbye()
        return id_of("f") in notes

    for _ in range(2):
        with Cli(tmp_path / "hub").serving("--ssb", "127.0.0.1:0", "--ssb-cap", CAP) as served:
            assert [noted(served.ssb_address), noted(served.ssb_address)] == [True, False]


def test_a_clean_stop_beside_a_running_node_does_not_hide_its_crash(nodes, tmp_path):
    hub = nodes("hub")
    hold(hub, *(feed(f"f{n}", 1) for n in range(20)))
    with Node(tmp_path / "edge") as edge:
        hold(edge, *(feed(f"f{n}", 1) for n in range(20)))
    serving = Cli(tmp_path / "edge").serving("--ssb", "127.0.0.1:0", "--ssb-cap", CAP)
    with serving, Node(tmp_path / "edge", ssb_cap=CAP) as beside:
        beside.sync(hub.ssb_address)
    assert nodes("edge").sync(hub.ssb_address).bytes_out > 1500


def test_messages_flow_round_a_ring(nodes):
    ring = [nodes(name) for name in "abc"]
    for node, neighbour in zip(ring, ring[1:] + ring[:1], strict=True):
        node.follow(author=ring[0].ssb_id)
        node.connect(neighbour.ssb_address)
    arriving = ring[2].read(author=ring[0].ssb_id, follow=True)
    for _ in range(3):
        assert ring[0].publish(POST) == next(arriving).hash
    eventually(lambda: len(ids_in(ring[1], ring[0].ssb_id)) == 3)


def test_each_kind_of_link_keeps_to_its_own_logs(tmp_path):
    with (
        Node(tmp_path / "hub", listen="127.0.0.1:0", ssb="127.0.0.1:0", ssb_cap=CAP) as hub,
        Node(tmp_path / "native", join=hub.invite(reader=True)) as native,
        Node(tmp_path / "social", ssb_cap=CAP) as social,
    ):
        hub.log("readings").append({"n": 1})
        hub.publish(POST)
        for node in (native, social):
            node.follow(everything=True)
            node.follow(author=hub.ssb_id)
        native.sync()
        social.sync(hub.ssb_address)
        formats = [[log["format"] for log in node.status()["logs"]] for node in (native, social)]
        assert formats == [["bamboo"], ["ssb"]]


def test_hops_from_our_own_feed_follow_what_we_publish(nodes):
    hub, node = nodes("hub"), nodes("node")
    hold(hub, feed("a", [contact("b"), contact("c")]), feed("b", [contact("d")]), feed("c", 1), feed("d", 1))
    node.follow(hops=2)
    node.publish(contact("a"))
    node.publish(contact("c", blocking=True))
    node.sync(hub.ssb_address)
    assert [len(ids_in(node, id_of(name))) for name in "abcd"] == [2, 1, 0, 0]


def test_a_peer_that_we_block_is_dropped_and_refused(nodes):
    node = nodes("node")
    with RawPeer(node.ssb_address) as peer:
        node.publish(contact("raw", blocking=True))
        assert peer.until_goodbye() == []
    with pytest.raises(ConnectionRefusedError):
        RawPeer(node.ssb_address)


def test_a_fork_is_reported_and_withheld(nodes):
    hub, node, ours = nodes("hub"), nodes("node"), feed("f", 3)
    hold(node, ours)
    hold(hub, ours[:2] + feed("f", 2, after=ours[1]))
    assert [(fork.author, fork.seq) for fork in node.sync(hub.ssb_address).forks] == [(id_of("f"), 3)]
    assert len(ids_in(node, id_of("f"))) == 2 and node.status()["forks"][0]["author"] == id_of("f")
    assert node.sync(hub.ssb_address).complete


def test_another_network_fails_clearly(nodes, tmp_path):
    with Node(tmp_path / "main") as node, pytest.raises(SyncError, match=r"--ssb-cap.*not an SSB peer"):
        node.sync(nodes("hub").ssb_address)


def another_peer_completes(nodes, hub, count):
    node = nodes("good")
    node.follow(author=id_of("f"))
    return node.sync(hub.ssb_address).received == count


def test_sending_on_an_ended_stream_meets_a_limit(nodes, caplog):
    hub = nodes("hub")
    hold(hub, feed("f", 50))
    with RawPeer(hub.ssb_address) as peer:
        peer.send(frame(1, EBT_REQUEST), frame(2, EBT_REQUEST | {"args": []}))
        peer.send(*[frame(2, {id_of("f"): 0})] * 1000, frame(3, {"name": "whoami"}, 2))
        assert peer.until_end(3) == [{"id": hub.ssb_id}]
        assert another_peer_completes(nodes, hub, 50)
        peer.send(*[frame(2, {id_of("f"): 0})] * 2)
        peer.until_goodbye()
    eventually(lambda: "over 1000 frames on streams that had ended" in caplog.text)


def test_ten_thousand_live_streams_and_a_slow_reader_meet_a_limit(nodes):
    hub = nodes("hub")
    hold(hub, feed("f", [{"type": "post", "text": "x" * 4000}] * 250))  # 10 GB, if every stream were filled
    with RawPeer(hub.ssb_address) as peer:
        peer.send(*(frame(n, history_request(id_of("f"), live=True, keys=False)) for n in range(1, 10_001)))
        assert another_peer_completes(nodes, hub, 250)
        peer.send(frame(10_001, {"name": "whoami"}, 2))
        queued = list(iter(peer.next, (-10_001, 2, {"id": hub.ssb_id})))
        refused = {-number: value["message"] for number, flags, value in queued if flags & 4}
        assert refused == dict.fromkeys(range(8193, 10_001), "too many open streams; the limit is 8192")
        assert len(queued) - len(refused) < 3500  # what the sockets' buffers hold, and two batches


def test_a_locked_database_stops_the_sender(nodes, tmp_path):
    node, signed = nodes("node"), feed("f", [{"type": "post", "text": "x" * 7000}] * 100)
    node.follow(author=id_of("f"))
    burst = [frame(1, message.encoded) for message in signed]
    with RawPeer(node.ssb_address) as peer, closing(sqlite3.connect(tmp_path / "node/logferry.db")) as other:
        peer.send(frame(1, EBT_REQUEST))
        peer.next()
        other.execute("BEGIN IMMEDIATE")
        peer.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(20 * MAX_UNSTORED_BYTES // 700_000):
                peer.send(*burst)
    eventually(lambda: len(ids_in(node, id_of("f"))) == 100)


def test_serve_remembers_and_redials_a_pub(nodes, tmp_path):
    pub, cli = nodes("pub"), Cli(tmp_path / "home")
    address = pub.ssb_address
    with Node(cli.home) as node:
        node.follow(author=pub.ssb_id)
        assert cli.json("pub", address, "--ssb-cap", CAP) == {
            "pubs": [{"id": pub.ssb_id, "address": address}]
        }
        with cli.serving():
            first = pub.publish(POST)
            eventually(lambda: ids_in(node, pub.ssb_id) == [first])
            pub.close()
            with Node(tmp_path / "pub", ssb=str(SsbAddress.parse(address).place), ssb_cap=CAP) as pub:
                second = pub.publish(POST)
                eventually(lambda: ids_in(node, pub.ssb_id) == [first, second])
                assert node.sync(address).complete  # beside the live link, and on the pub's own network
        assert cli.json("pub", "--remove", pub.ssb_id) == {"pubs": []}


def test_publishing_following_and_showing(tmp_path):
    cli = Cli(tmp_path)
    cli("init")
    lines = '\ufeff{"type": "post", "text": "é"}\r\n\r\n{"type": "vote"}\r\n'
    assert cli.json("publish", input=lines)["seq"] == 2
    assert "line 2 is not JSON" in cli("publish", input='{"type": "post"}\nhello', expect=1).stderr
    assert '"type" of 3 to 52' in cli("publish", '{"text": "x"}', expect=1).stderr
    assert "'a' twice" in cli("publish", '{"type": "post", "a": 1, "a": 2}', expect=1).stderr
    shown = json_lines(cli("cat", "--json").stdout)
    assert [line["data"]["content"] for line in shown] == [{"type": "post", "text": "é"}, {"type": "vote"}]
    own = cli.json("follow", "--hops", 2)["author"]
    status = cli.json("status")
    assert (status["entries"], status["logs"][0]["author"], status["follows"][0]["hops"]) == (2, own, 2)
    assert "(SSB, 2 hops)" in cli("status").stdout
    assert cli.json("unfollow", "--author", own) == {"unfollowed": True}


def test_asyncio(nodes, tmp_path):
    hub = nodes("hub")

    async def main():
        async with AsyncNode(tmp_path / "node", ssb_cap=CAP) as node:
            hub.follow(author=node.ssb_id)
            await node.follow(author=hub.ssb_id, hops=1)
            ours, theirs = await node.publish(POST), hub.publish(POST)
            await node.sync(hub.ssb_address)
            assert [record.hash async for record in node.read(author=hub.ssb_id)] == [theirs]
            assert ids_in(hub, node.ssb_id) == [ours]

    asyncio.run(main())


KEY = id_of("a")[1:-8]


@pytest.mark.parametrize(
    ("text", "place", "has_seed"),
    [
        (f" net:pub.example:8008~shs:{KEY}\n", ("pub.example", 8008), False),
        (f"ws://pub.example:80~shs:{KEY};net:fe80::1:8008~shs:{KEY}", ("fe80::1", 8008), False),
        (f'"pub.example:8008:@{KEY}.ed25519~{KEY}"', ("pub.example", 8008), True),
        (f"net:pub.example:8008~shs:{KEY}:{KEY}", ("pub.example", 8008), True),
    ],
)
def test_addresses_as_pasted(text, place, has_seed):
    key = key_of("a").public
    assert parse_invite(text) == ((place, key), key if has_seed else None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda node: node.sync(f"net:127.0.0.1:1~shs:{KEY[1:]}"), "no SSB address"),
        (lambda node: node.sync(f"net:127.0.0.1:1~shs:{KEY}:{KEY}"), "invite code"),
        (lambda node: node.follow(author="@nobody"), "not an SSB feed id"),
        (lambda node: node.follow("readings", author=id_of("a")), "followed whole"),
        (lambda node: node.follow(hops=7), "0 to 6"),
        (lambda node: Node(node._home.path, ssb_cap="abc"), "44 characters"),
        (lambda node: Node(node._home.path, ssb="127.0.0.1:0", ssb_lan=True), "local network"),
    ],
)
def test_wrong_usage_is_named(tmp_path, call, message):
    with Node(tmp_path) as node, pytest.raises(UsageError, match=message):
        call(node)


def test_a_restored_home_that_has_published_as_far_as_its_peer_learns_of_the_fork(nodes, tmp_path):
    hub, edge = nodes("hub"), nodes("edge")
    hub.follow(author=edge.ssb_id)
    edge.publish(POST)
    edge.close()
    shutil.copytree(tmp_path / "edge", tmp_path / "backup")
    edge, restored = nodes("edge"), nodes("backup")
    edge.publish(POST)
    edge.sync(hub.ssb_address)
    restored.publish({"type": "vote"})
    with pytest.raises(SyncError, match="own SSB feed has forked"):
        restored.sync(hub.ssb_address)


def test_recovery_takes_the_feed_from_a_peer_that_no_longer_follows_it(nodes, tmp_path):
    old, stranger, behind, former = map(nodes, ["old", "stranger", "behind", "former"])
    for hub in (behind, former):
        hub.follow(author=old.ssb_id)
        old.publish(POST)
        old.sync(hub.ssb_address)
    former.unfollow(author=old.ssb_id)
    with Node(tmp_path / "new", key=tmp_path / "old/key", ssb_cap=CAP) as new:
        new.add_pub(stranger.ssb_address)
        with pytest.raises(SyncError, match="still refuses"):
            new.recover(former.ssb_address)
        assert ids_in(new, old.ssb_id) == ids_in(old, old.ssb_id)
        assert new.recover(behind.ssb_address).complete


def test_a_node_that_serves_only_native_peers_takes_up_a_new_pub(nodes, tmp_path):
    pub = nodes("pub")
    published = pub.publish(POST)
    with (
        Node(tmp_path / "home", listen="127.0.0.1:0") as served,
        Node(tmp_path / "home", ssb_cap=CAP) as other,
    ):
        other.follow(author=pub.ssb_id)
        other.add_pub(pub.ssb_address)
        eventually(lambda: ids_in(served, pub.ssb_id) == [published], 10)
