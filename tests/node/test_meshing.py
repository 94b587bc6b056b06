"""Serving nodes that restart, move and meet trouble. All traffic is on loopback."""

import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from logferry import HomeError, Node
from logferry.mesh.topology import Dialler, read_role
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.net.gossip_port import OwnHost
from logferry.store.own import Member

from support.commands import eventually

LOOPBACK = "127.0.0.1:0"


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr("logferry.node.net.live_links._SAVE_SECONDS", (0.05, 300))
    monkeypatch.setattr("logferry.node.net.live_links.STEER_SECONDS", 0.05)
    with ExitStack() as stack:
        yield lambda name, listen=LOOPBACK, **more: stack.enter_context(
            Node(tmp_path / name, listen=listen, **more)
        )


def up(node):
    return {peer["id"] for peer in node.peers() if peer["state"] == "up"}


def remember(path, *known):
    with closing(Home(path)) as home, home.writing() as store:
        store.own.set_members(list(known))


def configure(path, old, new):
    config = path / "config.toml"
    config.write_text(config.read_text().replace(old, new))


def test_a_listener_on_every_address_rejoins_when_its_inviter_has_gone(node, tmp_path):
    inviter = node("inviter")
    other = node("other", join=inviter.invite(reader=True))
    other.follow("readings")
    node("edge", None, join=inviter.ticket).log("readings").append("one")
    inviter.close()
    remember(tmp_path / "edge", Member(other.id, other.address, True, 1.0, True))
    node("edge", "0.0.0.0:0")
    eventually(lambda: list(other.read()), 20)


def test_a_restart_keeps_the_address_to_which_the_inviter_has_moved(node, tmp_path):
    inviter, pinned = node("inviter"), node("pinned")
    node("edge", None, join=inviter.ticket).close()
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(Address.parse(LOOPBACK))
        moved_to = str(Address(*silent.getsockname()))
        inviter.close()
        remember(tmp_path / "edge", Member(inviter.id, moved_to, True, 1.0, True))
        edge = node("edge")
        edge.connect(pinned.ticket)
        eventually(lambda: pinned.id in up(edge), 20)
    assert {peer["id"]: peer["address"] for peer in edge.peers()}[inviter.id] == moved_to


def test_a_remembered_address_outside_the_networks_is_no_seed(node, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as barred, socket.socket(type=socket.SOCK_DGRAM) as allowed:
        barred.bind(("127.0.0.1", 0))
        allowed.bind(("127.0.0.1", 0))
        addresses = f"localhost:{barred.getsockname()[1]}", f"127.0.0.1:{allowed.getsockname()[1]}"
        node("edge", None).close()
        remember(tmp_path / "edge", *(Member(f"{n:064}", addresses[n], True, 1.0, True) for n in (0, 1)))
        node("edge")
        allowed.settimeout(20)
        assert allowed.recv(2000)
        with pytest.raises(BlockingIOError):
            barred.recv(2000, socket.MSG_DONTWAIT)


def test_an_inviter_is_reached_though_a_stranger_has_its_old_port(node, tmp_path):
    hub = node("hub")
    hub.follow("readings")
    node("edge", None, join=hub.ticket).log("readings").append("one")
    hub.close()
    node("stranger", hub.address)
    moved = node("hub")
    remember(tmp_path / "edge", Member(hub.id, moved.address, True, 1.0, True))
    node("edge")
    eventually(lambda: list(moved.read()), 20)


def test_a_given_peer_is_up_when_it_was_the_one_to_dial(node, tmp_path):
    with node("one", None), node("other", None):
        for name in ("one", "other"):
            configure(tmp_path / name, "gossip = true", "gossip = false")
    one, other = node("one"), node("other")
    other.connect(one.ticket)
    eventually(lambda: up(other), 20)
    one.connect(other.ticket)
    eventually(lambda: up(one), 20)


def test_two_nodes_that_gossip_one_address_say_so(node, caplog):
    hub = node("hub")
    with socket.create_server(("127.0.0.1", 0)) as shared, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(shared.getsockname())
        for name in "ab":
            node(name, join=hub.ticket, advertise=str(Address(*shared.getsockname())))
        eventually(lambda: "another node gossips" in caplog.text, 20)


def test_a_member_that_cannot_be_dialled_is_reported_once(node, caplog, monkeypatch):
    ends, ended = [], Dialler.ended
    monkeypatch.setattr(Dialler, "ended", lambda *all: (ends.append(all), ended(*all)))
    caplog.set_level(logging.INFO, "logferry")
    hub = node("hub")
    writer = node("writer", None, join=hub.ticket)
    writer.log("readings").append("one")
    with socket.socket() as closed, socket.socket(type=socket.SOCK_DGRAM) as udp:
        closed.bind(("127.0.0.1", 0))
        udp.bind(closed.getsockname())
        node("hidden", None, join=hub.ticket).follow("readings")
        node("hidden", advertise=str(Address(*closed.getsockname())))
        node("writer")
        eventually(lambda: len(ends) >= 2, 20)
    assert caplog.text.count("cannot reach") == 1


def test_a_node_gossips_another_address_only_when_its_own_has_gone(monkeypatch):
    """Only the rule is asked; nothing is sent."""
    local = {"192.0.2.1", "192.0.2.2"}
    monkeypatch.setattr(OwnHost, "_is_local", lambda _, host: host in local)
    own = OwnHost(socket.AF_INET)
    steps = [[], ["::1"], ["127.0.0.1"], ["127.0.0.1", "192.0.2.1"], ["127.0.0.1"], ["192.0.2.2"]]
    assert [own.reconsider(hosts, []) for hosts in steps] == [
        None,
        None,
        "127.0.0.1",
        "192.0.2.1",
        None,
        None,
    ]
    local.remove("192.0.2.1")
    assert own.reconsider(["192.0.2.2"], []) == "192.0.2.2"


def test_follows_are_read_again_after_a_failure(node, monkeypatch):
    failures = [HomeError("the disk was busy")]

    def fails_once(*arguments):
        if failures:
            raise failures.pop()
        calls.append(arguments)
        return read_role(*arguments)

    calls = []
    monkeypatch.setattr("logferry.node.net.live_links._RETRY_SECONDS", 0)
    monkeypatch.setattr("logferry.node.net.live_links.read_role", fails_once)
    node("edge")
    eventually(lambda: calls, 10)


@pytest.mark.parametrize(
    "part", ["home.bell.Bell", "net.live_links.read_role", "net.live_links.Membership.steer"]
)
def test_background_work_never_ends_in_silence(node, monkeypatch, caplog, part):
    monkeypatch.setattr(f"logferry.node.{part}", lambda *_: 1 / 0)
    node("edge")
    eventually(lambda: "ZeroDivisionError" in caplog.text, 10)


def test_readers_of_the_list_do_not_take_each_other_for_a_server(node, tmp_path):
    node("edge").close()
    remember(tmp_path / "edge", Member("00" * 32, "127.0.0.1:1", True, 1.0, True))
    idle = node("edge", None)
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda _: up(idle), range(1000)))
