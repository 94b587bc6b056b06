"""Quotas bound what peers store, and nothing that they refuse is acknowledged."""

import os
import random
import re

import pytest

from logferry import HomeError, Node, SyncError
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.node.net import endpoint
from logferry.replica import Piece, quotas

from support.commands import Cli, eventually
from support.homes import give
from support.ssb_peers import CAP

COUNTED = """SELECT author, total(bytes) FROM logs JOIN (
    SELECT log, length(entry) + coalesce(length(data), 0) AS bytes FROM entries LEFT JOIN payloads USING (arrival)
    UNION ALL SELECT log, length FROM files
    UNION ALL SELECT log, length(first) + length(second) FROM forks) ON log = id GROUP BY author"""


def set_quota(node, **settings):
    path = node._home.path / "config.toml"
    text = re.sub(r"\w+_quota = .*\n", "", path.read_text())
    (new := path.with_suffix(".new")).write_text(
        text + "".join(f"{k} = {v!r}\n" for k, v in settings.items())
    )
    new.replace(path)


def used(node):
    """By author. The running counts must equal a scan."""
    with node._home.reading() as store:
        counted = dict(store.connection.execute(COUNTED))
        assert {author: store.usage.of(author).size for author in counted} == counted
        strangers = sum(size for author, size in counted.items() if store.usage.of(author).is_stranger)
        assert store.usage.of_strangers() == strangers
        [(files, kept)] = store.connection.execute(
            "SELECT total(length), (SELECT value FROM counters WHERE name = 'files') FROM files"
        )
        assert files == kept
    return {author.hex(): size for author, size in counted.items()}


def held(hub, author):
    return next((log for log in hub.status()["logs"] if log["author"] == author.id), {"entries": 0})


@pytest.fixture
def hub(nodes):
    return nodes.serving("hub", ssb="127.0.0.1:0", ssb_cap=CAP)


def test_an_author_stops_at_its_quota_while_others_go_on_until_it_is_raised(tmp_path, nodes, hub):
    greedy, modest, sizes = (
        nodes("greedy", join=hub.ticket),
        nodes("modest", join=hub.ticket),
        random.Random(0),
    )
    greedy.log("readings").extend(os.urandom(sizes.choice([1, 1, 1, 40_000])) for _ in range(200))
    modest.log("readings").append(b"small")
    set_quota(hub, author_quota="500kB")
    refused = Cli(tmp_path / "greedy")("sync", expect=1)
    assert "`author_quota` of 500,000 bytes" in refused.stderr
    log = held(hub, greedy)
    assert 459_000 < used(hub)[greedy.id] <= 500_000
    assert log["entries"] == log["height"] and greedy.status()["undelivered"] == 200 - log["height"]
    assert modest.sync().sent == 1

    state = eventually(lambda: hub.status()["problems"] and hub.status())
    assert (
        "author_quota" in next(peer for peer in state["peers"] if peer["id"] == greedy.id)["problem"]["cause"]
    )
    assert state["quotas"]["largest_author"] == used(hub)[greedy.id]
    set_quota(hub, author_quota="5MB")
    assert greedy.sync().sent == 200 - log["height"]


def test_small_entries_behind_a_refused_one_leave_no_hole(nodes, hub):
    device = nodes("device", join=hub.ticket)
    # Entry 17 links to entry 13, so it could be stored without the three between.
    device.log("readings").extend([b"small"] * 13 + [bytes(200_000)] * 3 + [b"small"] * 30)
    set_quota(hub, author_quota=100_000)
    with pytest.raises(SyncError, match="entry 14 was not stored"):
        device.sync()
    assert held(hub, device)["latest"] == 13


@pytest.mark.among_readers
def test_a_relay_delivers_the_other_authors(nodes, hub):
    relay = nodes.serving("relay", join=None)
    for name, count in (("greedy", 50), ("modest", 5)):
        (device := nodes(name, join=relay.ticket)).log("readings").extend([bytes(1000)] * count)
        device.sync()
    set_quota(hub, author_quota=10_000)
    with pytest.raises(SyncError, match="author_quota"):
        relay.sync(hub.ticket)
    assert sorted(log["entries"] for log in hub.status()["logs"]) == [5, 7]


def test_a_full_home_refuses_a_large_payload_whole_but_takes_its_own(tmp_path, nodes, hub):
    device = nodes("device", join=hub.ticket)
    (file := tmp_path / "large").write_bytes(os.urandom(2_000_000))
    device.log("readings").append_file(file, format="raw")
    set_quota(hub, home_quota="1.5MB")
    with pytest.raises(SyncError, match="`home_quota` of 1,500,000 bytes"):
        device.sync()
    assert used(hub).get(device.id, 0) < 1000 and device.status()["undelivered"] == 1
    hub.log("own").append_file(file, format="raw")
    assert hub.status()["quotas"]["size"] > 2_000_000
    set_quota(hub, home_quota=0)
    device.sync()
    assert used(hub)[device.id] > 2_000_000 and hub.status()["quotas"] is None
    hub.forget("readings", author=device.id)
    assert used(hub)[device.id] < 1000


@pytest.mark.parametrize("room", ["raised", "made"])
def test_a_live_link_goes_on_once_there_is_room(monkeypatch, nodes, hub, room):
    monkeypatch.setattr(endpoint, "_QUOTA_POLL_SECONDS", 0.05)
    device = nodes("device", join=hub.ticket, checkpoint_every=0)
    device.log("readings").extend([bytes(10_000)] * 15)
    set_quota(hub, author_quota=105_000)
    device.connect(hub.ticket)
    eventually(lambda: hub.status()["problems"])
    assert held(hub, device)["entries"] == 10
    eventually(lambda: "author_quota" in str(device.status()["problems"]))
    assert "the peer says" not in str(hub.status()["problems"])
    if room == "raised":
        set_quota(hub, author_quota=200_000)
    else:
        hub.forget("readings", author=device.id, last=10)
        monkeypatch.setattr(endpoint, "RENEW_SECONDS", 0)
    eventually(lambda: held(hub, device)["entries"] == 15)
    used(hub)


def test_documents_and_feeds_count_too(monkeypatch, nodes, hub):
    monkeypatch.setattr("logferry.mesh.ssb.finish.STALL_SECONDS", 600)
    monkeypatch.setattr(endpoint, "_QUOTA_POLL_SECONDS", 0.05)
    writer, poster = nodes("writer", join=hub.ticket), nodes("poster", ssb_cap=CAP)
    schema = writer.define_schema("note", {"title": "str"})
    for _ in range(20):
        writer.create_document(schema, {"title": "x" * 1000})
        poster.publish({"type": "post", "text": "x" * 1000})
    hub.follow(author=poster.ssb_id)
    set_quota(hub, author_quota=10_000)
    with pytest.raises(SyncError, match="author_quota"):
        writer.sync()
    poster.connect(hub.ssb_address)
    eventually(lambda: any(each["peer"] == poster.id for each in hub.status()["problems"]))
    assert all(8000 < used(hub)[node.id] <= 10_000 for node in (writer, poster))
    set_quota(hub)
    writer.sync()
    eventually(lambda: all(used(hub)[node.id] == used(node)[node.id] for node in (writer, poster)))


def test_the_statements_of_strangers_are_capped_each_and_together(monkeypatch, nodes):
    monkeypatch.setattr(quotas, "MAX_STRANGER_BYTES", 2000)
    monkeypatch.setattr(quotas, "MAX_ALL_STRANGERS_BYTES", 3000)
    hub = nodes("hub", listen="127.0.0.1:0", checkpoint_every=0)
    hub.follow("readings")
    for name, cause in (("first", "of an author"), ("second", "of all authors")):
        stranger = nodes(name, join=hub.ticket)
        for _ in range(20):
            stranger.checkpoint()
        with pytest.raises(SyncError, match=f"statements {cause}"):
            stranger.sync()
    assert 2500 < sum(used(hub).values()) <= 3000

    stranger.log("readings").append(b"now it is a device")
    assert _syncs(stranger) or _syncs(stranger)
    assert [log["entries"] for log in hub.status()["logs"] if log["author"] == stranger.id] == [20, 1]
    used(hub)


def _syncs(node):
    try:
        return node.sync().complete
    except SyncError:
        return False  # its statements came before its readings


@pytest.mark.parametrize("quota", ["author", "home"])
def test_checkpoints_and_blocks_pass_a_quota_by_a_margin(monkeypatch, nodes, hub, quota):
    device = nodes("device", join=hub.ticket)
    device.log("readings").append(b"refused")
    device.checkpoint()
    device.block("ab" * 32)
    set_quota(hub, **{f"{quota}_quota": 1})
    with pytest.raises(SyncError, match="gave up on readings"):
        device.sync()
    assert (held(hub, device)["topic"], held(hub, device)["entries"]) == (STATEMENTS, 2)
    monkeypatch.setattr(quotas, f"{quota.upper()}_MARGIN_BYTES", 0)
    device.checkpoint()
    with pytest.raises(SyncError):
        device.sync()
    assert held(hub, device)["entries"] == 2


def test_parts_that_other_peers_left_do_not_keep_out_a_payload_that_fits(nodes, hub):
    device, payload = nodes("device", join=hub.ticket), os.urandom(2_000_000)
    device.log("readings").append(payload)
    with device._home.reading() as store:
        entry = store.entries.get(store.logs.by_author(bytes.fromhex(device.id))[0].id, 1)
    with hub._home.borrow() as store:
        for source in (b"first", b"second"):
            give(store, [entry], [Piece(0, payload[:1_000_000])], source=source)
    set_quota(hub, author_quota=1_999_000)
    with pytest.raises(SyncError, match="author_quota"):
        device.sync()
    set_quota(hub, author_quota=2_001_000)
    assert device.sync().complete and 2_000_000 < used(hub)[device.id] < 2_001_000


def test_no_quota_keeps_out_the_statements_of_a_joined_hub(monkeypatch, nodes, hub):
    monkeypatch.setattr(quotas, "HOME_MARGIN_BYTES", 0)
    device = nodes("device", join=hub.ticket)
    set_quota(device, home_quota=1)
    hub.block("ab" * 32)
    device.sync()
    assert [log["topic"] for log in device.status()["logs"]] == [STATEMENTS]


@pytest.mark.parametrize("value", ["-1", "true", '"lots"', "1.5", '"9999999999999999999TB"'])
def test_a_faulty_quota_is_named(tmp_path, value):
    Node(tmp_path).close()
    with (tmp_path / "config.toml").open("a") as settings:
        settings.write(f"home_quota = {value}\n")
    with pytest.raises(HomeError, match="`home_quota`"):
        Node(tmp_path)
