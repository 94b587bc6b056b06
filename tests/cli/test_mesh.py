"""Nodes that find each other, over real UDP and TCP on loopback."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from logferry import Node
from logferry.node.home.address import Address
from logferry.node.home.ticket import Ticket

from support.commands import Cli, eventually
from support.needs import lacking

SERVE_AN_HOUR_AGO = """
import time
real = time.time
time.time = lambda: real() - 3600
from logferry.cli import main
main()
"""


def states(node):
    return {peer["id"]: peer["state"] for peer in node.peers()}


def test_twelve_processes_join_from_one_ticket_and_outlive_the_inviter(home, tmp_path):
    with ExitStack() as stack:
        inviter = stack.enter_context(home("inviter", follow="readings").serving())
        ticket = Cli(tmp_path / "inviter")("invite", "--reader").stdout
        nodes = [stack.enter_context(Node(tmp_path / str(n), join=ticket)) for n in range(11)]
        followers = nodes[:7]
        for node in followers:
            node.follow("readings")
        servers = [stack.enter_context(Cli(tmp_path / str(n)).serving()) for n in range(11)]
        for node in nodes:
            eventually(lambda node=node: list(states(node).values()) == ["up"] * 11)

        inviter.kill()
        for node in nodes:
            node.log("readings").append(node.id)
        for node in followers:
            eventually(lambda node=node: len(list(node.read())) == 11)
        assert len(list(nodes[10].read())) == 1
        eventually(lambda: states(nodes[0])[inviter.id] == "down")

        servers[3].kill()
        servers[3].wait()
        assert set(states(nodes[3]).values()) == {"down"}
        command = [
            "-c",
            SERVE_AN_HOUR_AGO,
            "serve",
            "--json",
            "--listen",
            "127.0.0.1:0",
            "--home",
            tmp_path / "3",
        ]
        moved = stack.enter_context(subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE))
        stack.callback(moved.kill)
        expected = [("up", json.loads(moved.stdout.readline())["address"])]
        for node in nodes[:3] + nodes[4:]:
            eventually(
                lambda node=node: (
                    [(p["state"], p["address"]) for p in node.peers() if p["id"] == nodes[3].id] == expected
                )
            )
        nodes[10].log("readings").append("later")
        eventually(lambda: len(list(nodes[3].read())) == 12)
        assert f"{nodes[3].id}  up" in Cli(tmp_path / "0")("peers").stdout


def test_gossip_over_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        lacking("this machine has no IPv6 loopback")
    with ExitStack() as stack:
        hub = stack.enter_context(Node(tmp_path / "hub", listen="[::1]:0"))
        one, other = (
            stack.enter_context(Node(tmp_path / name, join=hub.invite(reader=True), listen="[::1]:0"))
            for name in "ab"
        )
        other.follow("readings")
        one.log("readings").append("past a hub that follows nothing")
        eventually(lambda: list(other.read()))
        eventually(lambda: one.address in [peer["address"] for peer in other.peers()])


def test_a_node_gossips_its_advertised_address(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as outside,
        Node(tmp_path / "hub", listen="127.0.0.1:0") as hub,
    ):
        advertised = f"127.0.0.1:{outside.getsockname()[1]}"
        with Node(tmp_path / "edge", join=hub.ticket, listen="127.0.0.1:0", advertise=advertised):
            eventually(
                lambda: [(peer["state"], peer["address"]) for peer in hub.peers()] == [("up", advertised)]
            )


def test_a_node_that_cannot_use_udp_says_so_and_still_syncs(tmp_path, caplog):
    with socket.socket(type=socket.SOCK_DGRAM) as taken, Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        with socket.create_server(("127.0.0.1", 0)) as free:
            taken.bind(free.getsockname())
        hub.follow("readings")
        with Node(tmp_path / "edge", join=hub.ticket, listen=f"127.0.0.1:{taken.getsockname()[1]}") as edge:
            edge.log("readings").append("one")
            eventually(lambda: list(hub.read()))
    assert "cannot gossip" in caplog.text


def test_a_leaf_links_to_one_hub_at_a_time_and_does_not_gossip(tmp_path):
    with Node(tmp_path / "first", listen="127.0.0.1:0") as first:
        spare = Node(tmp_path / "spare", join=first.invite(reader=True), listen="127.0.0.1:0")
        spare.follow("readings")
        Cli(tmp_path / "leaf")("init", "--leaf", "--join", first.ticket, "--join", spare.ticket)
        with (
            spare,
            Node(tmp_path / "leaf", listen="127.0.0.1:0") as leaf,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
        ):
            udp.bind(Address.parse(leaf.address))
            leaf.log("readings").append("one")
            eventually(lambda: states(leaf) == {first.id: "up", spare.id: "down"})
            first.close()
            eventually(lambda: list(spare.read()))


def test_a_sync_gives_up_at_its_deadline(home):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ticket = Ticket(
            bytes.fromhex(home("hub").json("id")["id"]), bytes(32), (Address(*silent.getsockname()),)
        )
        result = home("device").json("sync", ticket.encode(), "--deadline", 0.5, expect=1)
    assert "the deadline passed" in result["problems"][0]


def test_two_syncs_at_once_do_no_harm(home):
    hub, device = home("hub", follow="readings"), home("device", follow="readings")
    for cli in (hub, device):
        cli("append", "readings", "--format", "lines", input="line\n" * 3000)
    with hub.serving(), ThreadPoolExecutor() as pool:
        ticket = hub("invite", "--reader").stdout
        results = list(pool.map(lambda _: device.json("sync", ticket), range(3)))
    assert sum(result["received"] for result in results) == 3000
    assert [(cli.json("status")["entries"], cli.json("status")["forks"]) for cli in (hub, device)] == [
        (6000, [])
    ] * 2
