"""What the page tells an operator, after real links between real nodes."""

import os
import re
import shutil
from contextlib import suppress
from subprocess import DEVNULL

import pytest

from logferry import LakeError, Node, SyncError

from support.commands import Cli, eventually
from support.proxy import failing
from support.web import DAY, HOUR, get, headline, heard, hex_of, metrics, shown, states, write_roster

pytestmark = pytest.mark.usefixtures("always_fresh")


@pytest.fixture
def hub(tmp_path):
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as node:
        node.follow("readings")
        yield node


@pytest.fixture
def device(hub, tmp_path):
    with Node(tmp_path / "device", join=hub.ticket) as node:
        yield node


@pytest.fixture
def page(hub, device, tmp_path):
    return hub.serve_http("127.0.0.1:0", roster=write_roster(tmp_path / "fleet.csv", [(device.id, "Pier")]))


def settle(page):
    eventually(lambda: not metrics(page)["connections"])


def test_a_topic_that_is_not_followed_is_named_with_the_command_that_mends_it(hub, device, page):
    device.log("tides").extend([{}] * 500)
    device.checkpoint()
    with suppress(SyncError):
        device.sync()
    settle(page)
    assert headline(page) == ("behind", "1 of 1 device needs attention 500 entries are known to be missing.")
    assert shown(page, "advice") == [
        "This node lacks 500 entries of tides, which it does not follow. Run logferry follow tides here."
    ]
    assert (metrics(page)["missing_entries"], metrics(page)["complete_through_timestamp_seconds"]) == (500, 0)

    hub.follow("tides")
    device.sync()
    tone, text = headline(page)
    assert tone == "ok" and text.startswith("All data is in through")


def test_a_topic_in_a_checkpoint_never_passes_for_a_command(hub):
    with hub._home.writing() as store:
        heard(store, "device", 0, named=["a; Run `reboot`"])
    page = hub.serve_http("127.0.0.1:0")
    assert "reboot" in shown(page, "advice")[0] and "<code>" not in get(page).text


def test_a_checkpoint_from_the_future_assures_nothing_until_the_clock_is_set(hub):
    with hub._home.writing() as store:
        heard(store, "device", 1, ago=HOUR, clock=400 * DAY)
    page = hub.serve_http("127.0.0.1:0")
    assert headline(page) == ("behind", "1 of 1 device needs attention")
    assert states(page) == {"unaccounted": 1} and "A clock is wrong" in shown(page, "advice")[0]
    with hub._home.writing() as store:
        heard(store, "device", 1)
    assert headline(page)[0] == "ok"


def test_a_blocked_device_needs_attention_until_the_roster_retires_it(hub, tmp_path):
    with hub._home.writing() as store:
        heard(store, "Pier", 1)
    roster = write_roster(tmp_path / "fleet.csv", [(hex_of("Pier"), "Pier")])
    page = hub.serve_http("127.0.0.1:0", roster=roster)
    assert states(page) == {"ok": 1}
    hub.block(hex_of("Pier"))
    assert headline(page)[0] == "behind" and "Give it an until in the roster" in shown(page, "advice")[0]
    write_roster(roster, [(hex_of("Pier"), "Pier", "", "2020-01-01")])
    assert states(page) == {"blocked": 1}


def test_what_another_hub_has_blocked_vouches_for_nothing(hub, tmp_path):
    """That hub holds nothing of it, so an audit would set all of it aside."""
    with Node(tmp_path / "second", join=hub.invite(reader=True)) as second:
        with second._home.writing() as store:
            heard(store, "Pier", 1)
        roster = write_roster(tmp_path / "fleet.csv", [(hex_of("Pier"), "Pier")])
        page = second.serve_http("127.0.0.1:0", roster=roster)
        assert metrics(page)["complete_through_timestamp_seconds"]
        hub.block(hex_of("Pier"))
        second.sync()
        assert headline(page) == ("behind", "1 of 2 devices needs attention")


def test_without_a_checkpoint_it_is_not_green_and_a_roster_asks_for_one(hub, device, page):
    device.log("readings").append({})
    device.sync()
    assert states(page) == {"unaccounted": 1} and "No checkpoint of it has come" in shown(page, "advice")[0]
    tone, text = headline(hub.serve_http("127.0.0.1:0"))
    assert tone == "accent" and text.startswith("Everything known is in More may exist")


def test_a_device_that_is_listed_but_not_allowed_is_refused(hub, device, page, tmp_path):
    hub.allow(hex_of("another"))
    device.checkpoint()
    with pytest.raises(SyncError):
        device.sync()
    eventually(lambda: states(page) == {"refused": 1})
    assert "does not allow its key. Run logferry allow --roster FILE" in shown(page, "advice")[0]
    hub.allow(roster=tmp_path / "fleet.csv")
    device.sync()
    eventually(lambda: states(page) == {"ok": 1})


def test_a_hub_that_stops_during_a_sync_does_not_blame_the_device(hub, device, tmp_path):
    device.log("readings").extend(os.urandom(20_000) for _ in range(100))
    with (
        failing(hub.ticket, 1_500_000, times=1, is_silent=True) as ticket,
        Cli(tmp_path / "device").start("sync", ticket, stderr=DEVNULL),
    ):
        eventually(lambda: hub.status()["entries"])
        hub.close()
    with Node(tmp_path / "hub") as again:
        page, left = again.serve_http("127.0.0.1:0"), 100 - again.status()["entries"]
        assert states(page) == {"behind": 1} and "its node is shutting down" not in get(page).text
        assert shown(page, "cause") == [
            f"This node stopped during its sync, and {left} entries have yet to come."
        ]


@pytest.mark.parametrize(("count", "size", "after_bytes"), [(400, 1000, 5000), (20, 20_000, 300_000)])
def test_what_a_first_sync_has_yet_to_bring_is_missing_during_it_and_after_a_kill(
    hub, device, page, tmp_path, count, size, after_bytes
):
    for topic in ("wind", "rain", "tides"):
        hub.follow(topic)
        device.log(topic).extend(os.urandom(size) for _ in range(count))

    def is_all_counted():
        found = metrics(page)
        return found["missing_entries"] and found["records"] + found["missing_entries"] >= 3 * count

    with (
        failing(hub.ticket, after_bytes, times=1, is_silent=True) as ticket,
        Cli(tmp_path / "device").start("sync", ticket, stderr=DEVNULL),
    ):
        eventually(is_all_counted, 20)
    settle(page)
    whole = sum(record.payload is not None for record in hub.read())
    assert metrics(page)["missing_entries"] == 3 * count - whole and shown(page, "awaits") == ["0"]
    device.sync()
    assert (metrics(page)["entries"], metrics(page)["missing_entries"]) == (3 * count, 0)
    assert [peer["ahead"] for peer in hub.status()["peers"]] == [0]


def test_a_fork_is_not_owed_its_own_entries_and_hides_no_trouble(hub, device, page, tmp_path, monkeypatch):
    device.log("readings").append({})
    device.checkpoint()
    device.close()
    shutil.copytree(tmp_path / "device", tmp_path / "clone")
    for name, count in (("device", 9), ("clone", 2)):
        with Node(tmp_path / name) as node, suppress(SyncError):
            node.log("readings").extend([{"from": name}] * count)
            node.sync()
    settle(page)
    assert states(page) == {"forked": 1}
    assert [shown(page, column) for column in ("awaits", "missing", "records")] == [["0"], ["0"], ["12"]]

    with monkeypatch.context() as patch:
        patch.setattr("logferry.node.web.devices.QUIET_SECONDS", -1)
        assert states(page) == {"quiet": 1}
    with Node(tmp_path / "device") as node, suppress(SyncError):
        node.log("tides").append({})
        node.checkpoint()
        node.sync()
    settle(page)
    assert states(page) == {"behind": 1} and "logferry follow tides" in shown(page, "advice")[0]
    assert metrics(page)["forks"] == 1


def test_what_retention_has_dropped_is_still_in(hub, device, page, tmp_path):
    hub.retain(lake=tmp_path / "lake")
    for _ in range(2):
        device.log("readings").extend([{}] * 700)
        device.checkpoint()
        device.sync()
        hub.export(tmp_path / "lake")
    assert all(record.payload is None for record in hub.read("readings"))
    assert headline(page)[0] == "ok" and shown(page, "records") == [f"{metrics(page)['records']:.0f}+"]


@pytest.mark.parametrize("table", ["payloads", "entries"])
def test_a_loss_that_its_author_has_accepted_is_not_missing(device, page, table):
    device.log("readings").extend([{}] * 9)
    with device._home.writing() as store:
        store.connection.execute(
            f"DELETE FROM {table} WHERE arrival = (SELECT arrival FROM entries WHERE seq = 5)"
        )
    assert device.check(accept_loss=True).lost
    device.checkpoint()
    device.sync()
    assert headline(page)[0] == "ok" and metrics(page)["missing_entries"] == 0


def test_an_ssb_feed_that_a_checkpoint_names_must_be_in_too(tmp_path):
    with (
        Node(tmp_path / "pub", listen="127.0.0.1:0", ssb="127.0.0.1:0") as hub,
        Node(tmp_path / "device") as device,
    ):
        hub.follow("readings")
        page = hub.serve_http("127.0.0.1:0")
        device.log("readings").append({})
        device.publish({"type": "post"})
        device.checkpoint()
        device.sync(hub.ticket)
        assert f"Run logferry follow --author {device.ssb_id} here." in shown(page, "advice")[0]
        hub.follow(author=device.ssb_id)
        device.sync(hub.ssb_address)
        eventually(lambda: headline(page)[0] == "ok", 20)


def test_records_and_rejected_lines(device, page, tmp_path):
    (file := tmp_path / "data.csv").write_text("n,m\n" + "1,2\n" * 40 + "torn\n" + "3,4\n")
    device.collect("readings", file, once=True)
    assert (shown(page, "records"), shown(page, "rejects")) == (["41"], ["1"])
    found = metrics(page)
    assert (found["records"], found["device_rejected_lines", device.id, "Pier"]) == (41, 1)


def test_the_lake_is_shown_as_it_is(hub, tmp_path):
    def tile():
        return re.search(r'id="lake">(.*?)</div>', get(page).text, re.S)[1]

    page, lake, during = hub.serve_http("127.0.0.1:0"), tmp_path / "lake", []
    hub.log("readings").append({})
    assert "does not export" in tile()
    hub.export(lake, progress=lambda *_: during.append(tile()))
    assert "the first export is under way" in during[0] and "just now" in tile()
    (blocked := tmp_path / "file").write_text("in the way")
    with pytest.raises(LakeError):
        hub.export(blocked)
    assert "failing" in tile() and "the last that worked was at" in tile() and "just now" not in tile()
