"""Bounds on a port's connections, handshakes, rates and memory."""

import os
import socket
import struct
from contextlib import ExitStack, suppress

import pytest

from logferry import SyncError
from logferry.mesh import budget
from logferry.node.home.ticket import Ticket
from logferry.node.net import admission, network
from logferry.node.ssb import network as ssb_network
from logferry.node.ssb.addresses import SsbAddress

from support.commands import eventually
from support.crowd import Device, pestered, sync_at_once
from support.ssb_peers import CAP, RawPeer


def address_of(hub):
    return Ticket.parse(hub.ticket).addresses[0]


def is_closed(connection):
    connection.setblocking(False)
    with suppress(BlockingIOError):
        with suppress(ConnectionError):
            while connection.recv(1 << 16):
                pass
        return True
    return False


def test_a_crowd_takes_turns_within_the_budget_beside_noise_and_silence(monkeypatch, nodes):
    """The short form of benchmarks/load.py."""
    monkeypatch.setattr(budget, "MAX_UNCOMMITTED_BYTES", 100_000)
    monkeypatch.setattr(budget, "MAX_CREDIT_BYTES", 0)
    totals, add = [], budget.Budget.add

    def watched(self, size):
        add(self, size)
        if self is hub_budget:
            totals.append(self.uncommitted)

    hub = nodes.serving("hub", ssb="127.0.0.1:0")
    hub.log("firmware").append(os.urandom(100_000))
    hub.share("firmware")
    hub_budget = hub._network()._network._budget
    monkeypatch.setattr(budget.Budget, "add", watched)
    devices = [Device(f"d{n}", 10, 10_000, "firmware" if n < 5 else None) for n in range(20)]
    with pestered([address_of(hub), SsbAddress.parse(hub.ssb_address).place], 40, 50) as pests:
        links = sync_at_once(devices, hub.ticket)
    assert pests["silent"] >= 80 and pests["noisy"] >= 10
    assert [(link.report.is_complete, link.report.sent) for link in links] == [(True, 10)] * 20
    assert [link.report.received for link in links[:5]] == [1] * 5
    assert 100_000 <= max(totals) < 100_000 + 4 * budget.MIN_WINDOW
    eventually(lambda: (hub_budget.links, hub_budget.uncommitted) == (0, 0))


def test_silent_connections_make_room_for_a_device(monkeypatch, nodes):
    monkeypatch.setattr(network, "MAX_HANDSHAKES", 5)
    monkeypatch.setattr(ssb_network, "MAX_CONNECTIONS", 5)
    monkeypatch.setattr("logferry.mesh.channel.HANDSHAKE_SECONDS", 3600)
    hub = nodes.serving("hub", ssb="127.0.0.1:0", ssb_cap=CAP)
    device = nodes("device", join=hub.ticket, ssb_cap=CAP)
    for place, way in (
        (address_of(hub), hub.ticket),
        (SsbAddress.parse(hub.ssb_address).place, hub.ssb_address),
    ):
        with ExitStack() as stack:
            silent = [stack.enter_context(socket.create_connection(place)) for _ in range(8)]
            assert device.sync(way).complete
            eventually(lambda silent=silent: list(map(is_closed, silent)) == [True] * 4 + [False] * 4)


def test_a_full_node_tells_a_newcomer_why(monkeypatch, nodes):
    monkeypatch.setattr(network, "MAX_LINKS", 1)
    hub = nodes.serving("hub")
    first, second = nodes("first", join=hub.ticket), nodes("second", join=hub.ticket)
    first.log("readings").append(b"one")
    first.connect(hub.ticket)
    eventually(lambda: hub.status()["entries"])
    with pytest.raises(SyncError, match="has 1 links already"):
        second.sync()
    first.close()
    eventually(lambda: not hub._network()._network._budget.links)
    assert second.sync().complete


def test_one_key_cannot_take_all_the_links(monkeypatch, nodes):
    monkeypatch.setattr(network, "MAX_LINKS_OF_A_KEY", 1)
    hub = nodes.serving("hub")
    device = nodes("device", join=hub.ticket)
    device.log("readings").append(b"one")
    device.connect(hub.ticket)
    eventually(lambda: hub.status()["entries"])
    with suppress(SyncError):  # the live link may be back, and push this one out in turn
        device.sync()
    eventually(lambda: "newer links" in str(hub.status()["problems"]))


def test_handshakes_of_one_address_are_rationed_and_noise_spends_none(monkeypatch, caplog, nodes):
    monkeypatch.setattr(admission, "HANDSHAKE_BURST", 2)
    monkeypatch.setattr(admission, "HANDSHAKES_A_SECOND", 0)
    monkeypatch.setattr(admission, "WARNINGS_A_MINUTE", 0)
    hub = nodes.serving("hub")
    device = nodes("device", join=hub.ticket)
    for _ in range(50):
        with socket.create_connection(address_of(hub)) as noisy:
            noisy.sendall(bytes(64))
            assert noisy.recv(1) == b""
    assert device.sync().complete and device.sync().complete
    with pytest.raises(SyncError, match="too busy"):
        device.sync()
    assert caplog.text.count("another network secret") == admission.WARNING_BURST


def test_the_largest_unfinished_message_goes_when_all_take_too_much(monkeypatch, nodes):
    monkeypatch.setattr(admission, "MAX_BUFFERED_BYTES", 3 << 20)
    hub = nodes("hub", ssb="127.0.0.1:0", ssb_cap=CAP)
    with RawPeer(hub.ssb_address, "large") as large, RawPeer(hub.ssb_address, "small") as small:
        for peer, size in ((large, 7 << 19), (small, 2 << 20)):
            peer.send(struct.pack(">BIi", 10, 8 << 20, 1), bytes(size))
        [problem] = eventually(lambda: hub.status()["problems"])
        assert "had the most" in problem["cause"]
        eventually(lambda: is_closed(large.socket))
        assert not is_closed(small.socket)
