import json
import os
import socket

from logferry import Node
from logferry.node.home.ticket import Ticket

from support.commands import Cli, eventually
from support.proxy import cutting


def fill(cli, count, size=200):
    with Node(cli.home) as node:
        node.log("readings").extend(os.urandom(size) for _ in range(count))


def test_a_device_joins_by_ticket_and_syncs_with_no_further_argument(home, tmp_path):
    hub, device = home("hub", follow="readings"), Cli(tmp_path / "device")
    with hub.serving() as server:
        assert hub("invite").stdout.strip() == server.ticket
        device("init", "--join", server.ticket)
        device("append", "readings", "--format", "lines", input="one\ntwo\n")
        assert device.json("status")["undelivered"] == 2
        result = device.json("sync")
        assert (result["sent"], result["received"], result["complete"]) == (2, 0, True)
        assert hub("cat", "readings").stdout == "one\ntwo\n"
        assert device.json("status")["undelivered"] == 0
        server.terminate()
        assert server.wait() == 0


def test_killing_the_hub_as_sync_ends_loses_nothing(home):
    hub, device = home("hub", follow="readings"), home("device")
    fill(device, 3000)
    with hub.serving() as server, Node(device.home) as node:
        node.sync(server.ticket)
        server.kill()
    assert hub.json("status")["entries"] == 3000


def test_killing_the_hub_midway_is_reported_and_the_next_sync_finishes(home):
    hub, device = home("hub", follow="readings"), home("device")
    fill(device, 6000, size=2000)
    with hub.serving() as server, cutting(server.ticket, 8_000_000, server.kill) as ticket:
        cut = device.json("sync", ticket, expect=1)
    held = hub.json("status")["entries"]
    assert not cut["complete"] and cut["problems"]
    assert 0 < cut["sent"] <= held < 6000
    with hub.serving() as server:
        rest = device.json("sync", server.ticket)
    assert (rest["sent"], rest["complete"]) == (6000 - held, True)
    assert hub.json("status")["entries"] == 6000


def test_a_wrong_ticket_is_refused_with_its_cause(home):
    hub, device = home("hub", follow="readings"), home("device")
    fill(device, 1)
    with hub.serving() as server:
        ticket = Ticket.parse(server.ticket)
        for wrong, cause in [
            (ticket._replace(network=bytes(32)).encode(), "secret"),
            (ticket._replace(key=bytes.fromhex(home("other").json("id")["id"])).encode(), "key"),
            (server.ticket[:-3], "cut short"),
            ("hello", "not a ticket"),
        ]:
            assert cause in device("sync", wrong, expect=1).stderr
        assert hub.json("status")["entries"] == 0
        assert device.json("sync", server.ticket)["sent"] == 1
    assert "connection refused" in device("sync", server.ticket, expect=1).stderr


def test_a_sync_says_when_the_hub_does_not_follow_the_topic(home):
    hub, device = home("hub", follow="other"), home("device")
    fill(device, 2)
    with hub.serving() as server:
        done = device("sync", server.ticket, "--json")
    assert json.loads(done.stdout)["undelivered"] == ["readings"]
    assert "holds 0 of this node's 2 entries" in done.stderr


def test_an_append_from_another_process_reaches_live_peers(home):
    hub, device = home("hub", follow="readings"), home("device")
    with hub.serving() as server, device.serving("--peer", server.ticket), hub.start("cat", "-f") as reader:
        for line in ("one\n", "two\n"):
            device("append", "readings", "--format", "lines", input=line)
            assert reader.stdout.readline() == line


def test_a_live_link_returns_after_its_hub_restarts(home):
    hub, device = home("hub", follow="readings"), home("device")
    with hub.serving() as first, device.serving("--peer", first.ticket):
        first.kill()
        first.wait()
        fill(device, 5)
        with hub.serving(listen=first.address), Node(hub.home) as node:
            eventually(lambda: node.status()["entries"] == 5)


def test_fetch_takes_a_part_and_fails_for_what_is_not_there(home):
    hub, reader = home("hub"), home("reader")
    hub("append", "readings", "--format", "lines", input="".join(f"{n}\n" for n in range(1, 101)))
    with hub.serving() as server:
        fetch = ("fetch", "readings", hub("invite", "--reader").stdout, "--author", server.id)
        assert reader.json(*fetch, "--from", 70, "--to", 71)["complete"]
        assert reader("cat").stdout == "70\n71\n"
        assert "not all here" in reader(*fetch, "--from", 100, "--to", 101, expect=1).stderr


def test_a_taken_port_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen on {address}" in home("hub")("serve", "--listen", address, expect=1).stderr


def test_a_plain_sync_fails_in_one_line_until_some_hub_holds_every_topic(home, tmp_path):
    hub, spare = home("hub", follow="readings"), home("spare", follow="readings")
    with hub.serving() as first, spare.serving() as second:
        device = Cli(tmp_path / "device")
        with Node(tmp_path / "device", join=second.ticket) as node:
            for number in range(300):
                node.log(f"raedings{number}").extend([b"1", b"2"])
        device("join", first.ticket)
        done = device("sync", "--json", expect=1)
        [line] = done.stderr.splitlines()
        assert "0 of this node's 2 entries in raedings0" in line and "299 more" in line and len(line) < 200
        assert json.loads(done.stdout)["unheld"] == 600
        spare("follow", "--all")
        assert device.json("sync")["sent"] == 600
        assert device.json("sync")["undelivered"], "the first hub still lacks them, and that is no failure"
