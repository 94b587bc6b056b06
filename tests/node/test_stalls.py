"""A sync goes on by itself after a stall or a cut, and `status` tells of each."""

import os
import socket

import pytest

from logferry import SyncError
from logferry.node.home.address import Address
from logferry.node.home.ticket import Ticket
from logferry.node.net import redials
from logferry.node.ssb.addresses import SsbAddress
from logferry.protocols.bamboo import session
from logferry.store import problems

from support.commands import Cli, eventually
from support.homes import open_store
from support.proxy import cutting, failing


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub")


@pytest.fixture
def edge(nodes, hub, monkeypatch):
    monkeypatch.setattr(redials, "FIRST_PAUSE_SECONDS", 0.001)
    node = nodes("edge", join=hub.ticket)
    node.log("readings").extend(os.urandom(20_000) for _ in range(100))
    return node


def test_a_sync_resumes_after_each_cut_and_both_sides_show_them(tmp_path, hub, edge):
    with failing(hub.ticket, 500_000, times=2, is_silent=False) as ticket:
        result = edge.sync(ticket)
    assert (result.complete, result.problems) == (True, ())
    assert 2_000_000 < result.bytes_out < 5_000_000
    assert hub.status()["entries"] == 100
    eventually(lambda: hub.status()["peers"][0]["stalls"] == 2)
    [peer] = edge.status()["peers"]
    assert (peer["stalls"], peer["problem"]["cause"]) == (2, "the peer closed the connection")
    assert [each["peer"] for each in edge.status()["problems"]] == [hub.id] * 2
    assert Cli(tmp_path / "edge")("status").stdout.count("the peer closed the connection") == 2


def test_a_sync_resumes_after_silence(monkeypatch, hub, edge):
    monkeypatch.setattr(session, "PING_SECONDS", 0.75)
    monkeypatch.setattr("logferry.node.net.connection._CLOSING_SECONDS", 0.1)
    with failing(hub.ticket, 500_000, times=1, is_silent=True) as ticket:
        assert edge.sync(ticket).complete
        for node in (hub, edge):
            eventually(lambda node=node: "nothing came from the peer" in str(node.status()["problems"]))
    assert hub.status()["entries"] == 100


def test_an_ssb_sync_resumes_too(monkeypatch, nodes):
    monkeypatch.setattr(redials, "FIRST_PAUSE_SECONDS", 0.001)
    pub, reader = nodes("pub", ssb="127.0.0.1:0"), nodes("reader")
    for _ in range(60):
        pub.publish({"type": "post", "text": "x" * 6000})
    reader.follow(author=pub.ssb_id)
    place, key = SsbAddress.parse(pub.ssb_address)
    with failing(Ticket(key, bytes(32), (place,)).encode(), 150_000, times=1, is_silent=False) as ticket:
        result = reader.sync(str(SsbAddress(Ticket.parse(ticket).addresses[0], key)))
    assert (result.complete, result.received) == (True, 60)
    assert [each["peer"] for each in reader.status()["problems"]] == [pub.id]


def test_a_peer_that_stays_away_is_given_up_with_both_causes(hub, edge):
    with cutting(hub.ticket, 500_000) as ticket, pytest.raises(SyncError) as raised:
        edge.sync(ticket)
    broke, refused = raised.value.result.problems
    assert "closed the connection" in broke and "connection refused" in refused


def test_a_link_that_always_breaks_is_tried_so_often(monkeypatch, hub, edge):
    monkeypatch.setattr(redials, "MAX_LINKS", 3)
    with failing(hub.ticket, 100_000, times=99, is_silent=False) as ticket, pytest.raises(SyncError):
        edge.sync(ticket)
    assert len(edge.status()["problems"]) == 3


def test_no_pause_outlasts_the_deadline(monkeypatch, hub, edge):
    monkeypatch.setattr(redials, "FIRST_PAUSE_SECONDS", 3600)
    with cutting(hub.ticket, 500_000) as ticket, pytest.raises(SyncError, match="closed the connection"):
        edge.sync(ticket, deadline=600)


def test_a_peer_that_was_never_reached_is_not_tried_again(monkeypatch, hub, edge):
    monkeypatch.setattr(redials, "FIRST_PAUSE_SECONDS", 3600)
    with socket.socket() as unheard, pytest.raises(SyncError, match="cannot reach"):
        unheard.bind(("127.0.0.1", 0))
        edge.sync(Ticket.parse(hub.ticket)._replace(addresses=(Address(*unheard.getsockname()),)).encode())


def test_a_refusal_shows_and_a_clean_sync_or_an_orderly_close_does_not(nodes, hub, edge):
    edge.sync()
    edge.connect(hub.ticket)
    edge.log("readings").append(b"live")
    eventually(lambda: hub.status()["entries"] == 101)
    edge.close()
    stranger = nodes("stranger", join=hub.ticket)
    hub.block(stranger.id)
    with pytest.raises(SyncError):
        stranger.sync()
    [problem] = eventually(lambda: hub.status()["problems"])
    assert problem["peer"] == stranger.id and "block" in problem["cause"]
    assert [(peer["stalls"], peer["problem"]) for peer in hub.status()["peers"]] == [(0, None)]


def test_the_record_is_bounded_and_plain_text(tmp_path):
    store = open_store(tmp_path / "home")
    with store.transaction():
        store.peers.record(bytes(32), [], 0)
        for number in range(250):
            store.problems.record(bytes(32), "\x1b[2J" + "x" * 9000, number)
    kept = store.problems.newest()
    assert [each.time_us for each in kept] == list(range(249, 249 - problems.MAX_KEPT, -1))
    assert kept[0].cause == "?[2J".ljust(problems.MAX_CAUSE_CHARS, "x")
    assert store.problems.by_peer() == {bytes(32): (250, kept[0])}
    store.close()
