"""A restored card, a lost write and a cloned image each fork a log, and none of them loses or hides a reading."""

import os
import shutil
from collections import Counter

import pytest

from logferry import Node, SyncError

from support.commands import Cli, eventually, json_lines
from support.logs import numbered


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub")


def write(home, records, ticket=None):
    """As a cron job would: append, and sync."""
    with Node(home, join=ticket) as device:
        device.log("readings").extend(records)
        try:
            return device.sync()
        except SyncError as error:
            assert "has forked" in str(error)
            return error.result


def payloads(node):
    return sorted(record.payload for record in node.read("readings"))


def restore(copy, home):
    shutil.rmtree(home)
    shutil.copytree(copy, home)


def test_a_restored_home_delivers_its_branch_and_the_hub_keeps_the_first(hub, tmp_path):
    home = tmp_path / "device"
    write(home, numbered(10), hub.ticket)
    shutil.copytree(home, tmp_path / "copy")
    write(home, numbered(990, "first"))
    restore(tmp_path / "copy", home)
    result = write(home, numbered(100, "second"))

    assert (result.sent, result.received, result.unheld) == (100, 0, 0)
    [problem] = result.problems
    assert "forked at entry 11" in problem and "100 of the records" in problem and "restored" in problem
    assert Counter((record.disputed, record.branch) for record in hub.read("readings")) == {
        (False, 0): 10,
        (True, 0): 990,
        (True, 1): 100,
    }
    assert payloads(hub) == sorted(numbered(10) + numbered(990, "first") + numbered(100, "second"))
    [fork] = hub.status()["forks"]
    assert (fork["seq"], fork["disputed"], fork["branches"], hub.status()["entries"]) == (11, 1090, 2, 1100)
    [line] = json_lines(Cli(home)("cat", "readings", "--from", 110, "--json").stdout)
    assert (line["data"], line["disputed"], line["branch"]) == ("second 100", True, 0)

    again = write(home, [b"anew"])
    assert again.complete and not again.undelivered and len(payloads(hub)) == 1101
    assert Cli(home).json("status")["undelivered"] == 0
    assert hub.check().remaining == hub.check().repaired == 0


def test_a_serving_device_that_loses_half_its_write_ahead_log(hub, tmp_path):
    home = tmp_path / "device"
    with Node(home, join=hub.ticket) as device:
        device.connect(hub.ticket)
        for record in numbered(200):
            device.log("readings").append(record)
        eventually(lambda: len(payloads(hub)) == 200)
        shutil.copytree(home, tmp_path / "card")
    log = tmp_path / "card/logferry.db-wal"
    os.truncate(log, log.stat().st_size // 2)
    (tmp_path / "card/logferry.db-shm").unlink(missing_ok=True)
    with Node(tmp_path / "card") as device:
        assert device.log("readings").extend(numbered(5, "later"))[0] <= 200
        device.connect(hub.ticket)
        eventually(lambda: len(payloads(hub)) == 205)
        eventually(lambda: device.status()["undelivered"] == 0)
    assert payloads(hub) == sorted(numbered(200) + numbered(5, "later"))


@pytest.mark.parametrize("appends_first", [True, False])
def test_one_home_on_two_devices_forks_once(hub, tmp_path, appends_first):
    Node(tmp_path / "a", join=hub.ticket).close()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for turn in range(6):
        for name in "ab":
            if turn and not appends_first:
                write(tmp_path / name, [])
            write(tmp_path / name, numbered(10, f"{name} {turn}"))
    assert len(set(payloads(hub))) == len(payloads(hub)) == 120
    assert len(hub.status()["forks"]) == 1


def two_branches(tmp_path, one, other):
    """The first goes to one node and the second to the other."""
    home = tmp_path / "device"
    write(home, numbered(3), one.ticket)
    shutil.copytree(home, tmp_path / "copy")
    write(home, numbered(4, "first"))
    restore(tmp_path / "copy", home)
    with Node(home, join=other.ticket) as device:
        device.log("readings").extend(numbered(5, "second"))
        device.sync(other.ticket)
    return device.id


BOTH = sorted(numbered(3) + numbered(4, "first") + numbered(5, "second"))


@pytest.mark.among_readers
def test_a_relay_passes_on_the_branch_of_a_device_that_is_gone(hub, nodes, tmp_path):
    relay = nodes.member("relay", hub.ticket)
    two_branches(tmp_path, hub, relay)
    relay.sync(hub.ticket)
    assert payloads(hub) == payloads(relay) == BOTH


def test_a_live_reader_gets_each_record_once(hub, nodes, tmp_path):
    relay = nodes.member("relay", hub.ticket)
    two_branches(tmp_path, hub, relay)
    records = hub.read("readings", follow=True)
    before = [next(records) for _ in range(7)]
    relay.sync(hub.ticket)
    after = [next(records) for _ in range(5)]
    assert sorted(record.payload for record in before + after) == BOTH
    assert {(record.disputed, record.branch) for record in after} == {(True, 1)}


def test_a_branch_travels_by_stick_and_its_receipt_comes_back(hub, tmp_path):
    home, stick, receipt = tmp_path / "device", tmp_path / "stick", tmp_path / "receipt"

    def round_trip(records):
        with Node(home, join=hub.ticket) as device:
            device.log("readings").extend(records)
            written = device.bundle(stick, peer=hub.id)
            assert not hub.import_file(stick).problems
            hub.bundle(receipt, receipt_only=True)
            assert not device.import_file(receipt).problems
            assert device.status()["undelivered"] == 0
            return written.entries

    round_trip(numbered(3))
    shutil.copytree(home, tmp_path / "copy")
    round_trip(numbered(40, "first"))
    restore(tmp_path / "copy", home)
    with Node(home) as device:
        device.import_file(receipt)  # by which the hub is far ahead
    round_trip(numbered(5, "second"))
    assert round_trip([b"anew"]) == 1
    assert payloads(hub) == sorted([*numbered(3), *numbered(40, "first"), *numbered(5, "second"), b"anew"])


def test_forgetting_covers_every_branch(hub, nodes, tmp_path):
    relay = nodes.member("relay", hub.ticket)
    two_branches(tmp_path, hub, relay)
    relay.sync(hub.ticket)
    assert hub.forget("readings", first=7) == 3
    relay.sync(hub.ticket)
    assert payloads(hub) == sorted(set(BOTH) - {b"first 4", b"second 4", b"second 5"})
    assert not any(b"second 5" in file.read_bytes() for file in (tmp_path / "hub").glob("logferry.db*"))


@pytest.mark.among_readers
def test_a_block_sets_the_other_branches_aside(hub, nodes, tmp_path):
    relay, late = nodes.member("relay", hub.ticket), nodes.member("late", hub.ticket)
    author = two_branches(tmp_path, hub, relay)
    relay.sync(hub.ticket)
    hub.block(author)
    late.sync(hub.ticket)
    assert payloads(hub) == payloads(late) == sorted(numbered(3) + numbered(4, "first"))
    hub.unblock(author)
    assert payloads(hub) == BOTH


def test_a_restored_key_recovers_every_branch(hub, nodes, tmp_path):
    relay = nodes.member("relay", hub.ticket)
    two_branches(tmp_path, hub, relay)
    relay.sync(hub.ticket)
    new = nodes("new", key=tmp_path / "device/key", join=hub.ticket)
    new.recover()
    assert payloads(new) == BOTH
    new.log("readings").append(b"anew")
    assert new.sync().sent == 1


@pytest.mark.parametrize("way", ["sync", "stick"])
@pytest.mark.among_readers
def test_what_lies_above_a_lost_entry_is_delivered(hub, nodes, tmp_path, way):
    device = nodes("device", join=hub.ticket)
    device.log("readings").extend(numbered(200))
    device.bundle(tmp_path / "whole")
    with device._home.writing() as store:
        store.connection.execute("DELETE FROM entries WHERE seq BETWEEN 39 AND 42")
    assert device.check(accept_loss=True).lost
    if way == "sync":
        assert device.sync().unheld == 0
    else:
        device.bundle(tmp_path / "stick")
        assert not hub.import_file(tmp_path / "stick").problems
    survivors = numbered(38) + numbered(200)[42:]
    assert [record.payload for record in hub.read("readings")] == survivors
    assert not any(record.disputed for record in hub.read("readings")) and hub.check().remaining == 0
    second = nodes.member("second", hub.ticket)
    second.sync(hub.ticket)
    assert [record.payload for record in second.read("readings")] == survivors

    hub.import_file(tmp_path / "whole")
    second.sync(hub.ticket)
    for node in (hub, second):
        assert [record.payload for record in node.read("readings")] == numbered(200)
        assert (node.check().repaired, node.check().remaining) == (0, 0)
        assert [log["height"] for log in node.status()["logs"] if log["topic"] == "readings"] == [200]
