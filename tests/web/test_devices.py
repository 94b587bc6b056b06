"""What the page and the metrics make of a home."""

import asyncio
import re
import time

import pytest

from logferry import AsyncNode, InputError, Node, SyncError
from logferry.node.web import pictures, watch
from logferry.node.web.devices import State
from logferry.node.web.watch import Sample
from logferry.store.peers import Holding

from support.commands import eventually
from support.homes import give
from support.logs import key_of, numbered, signed_log
from support.needs import PROJECT
from support.web import DAY, get, heard, hex_of, metrics, shown, states, write_roster


def test_each_state_is_counted_and_each_metric_is_in_the_manual(fleet, hub, tmp_path):
    hub.export(tmp_path / "lake")
    assert states(fleet) == {state.name.lower(): 1 for state in State}
    found = metrics(fleet)
    assert (found["missing_entries"], found["forks"], found["stalls_total"], found["healthy"]) == (4, 1, 1, 1)
    assert found["entries"] == hub.status()["entries"]
    assert found["topic_entries", "readings"] == 6 * 5 + 4 + 1 + 2, "with both branches of the fork"
    assert ("device_last_contact_timestamp_seconds", hex_of("Summit"), "Summit") not in found
    names = set(re.findall(r"^# TYPE (logferry_\w+)", get(fleet, "/metrics").text, re.M))
    assert names == set(re.findall(r"logferry_\w+", (PROJECT / "docs/reference/monitoring.md").read_text()))


@pytest.mark.parametrize(
    ("follow", "missing"),
    [({}, 4 + 2), ({"tail": 3}, 3), ({"tail": 5}, 4 + 1), ({"max_payload": 4}, 4), (None, 0)],
)
def test_only_what_is_wanted_is_missing(hub, follow, missing):
    """Six entries of ten are here, the last two without their payloads."""
    with hub._home.borrow() as store:
        give(store, signed_log(numbered(6)), [*numbered(4), None, None])
        with store.transaction():
            [log] = store.logs.by_author(key_of("alice").public)
            store.peers.record(key_of("relay").public, [Holding(log.id, 10, 10)], 1)
    hub.unfollow("readings") if follow is None else hub.follow("readings", **follow)
    assert metrics(hub.serve_http("127.0.0.1:0"))["missing_entries"] == missing


def test_only_the_entries_of_others_are_to_send(hub):
    with hub._home.borrow() as store:
        give(store, signed_log(numbered(6)), numbered(6))
        with store.transaction():
            [log] = store.logs.by_author(key_of("alice").public)
            for name in ("alice", "relay"):
                store.peers.record(key_of(name).public, [Holding(log.id, 2, 2)], 1)
    assert sorted(shown(hub.serve_http("127.0.0.1:0"), "awaits")) == ["0", "4"]


def test_a_checkpoint_shows_a_log_of_which_nothing_came(hub):
    with hub._home.writing() as store:
        heard(store, "device", 0, topics=(), named=["readings", "photos"])
    address = hub.serve_http("127.0.0.1:0")
    assert metrics(address)["missing_entries"] == 2
    assert "not followed" in get(address, f"/?device={hex_of('device')}").text


def test_a_stall_is_over_once_the_device_has_synced_again(fleet, hub, always_fresh):
    assert states(fleet)["stalled"] == 1
    with hub._home.writing() as store:
        heard(store, "Glacier", 1)
    assert "stalled" not in states(fleet)


def test_a_full_home_is_unhealthy_and_a_linked_device_that_it_refuses_is_stalled(hub, tmp_path, always_fresh):
    config = tmp_path / "hub" / "config.toml"
    settings = config.read_text()
    config.write_text(f"home_quota = 1000\n{settings}")
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as served, Node(tmp_path / "device") as device:
        address = served.serve_http("127.0.0.1:0")
        device.log("readings").append(b"refused")
        device.connect(served.ticket)
        eventually(lambda: served.status()["problems"])
        assert states(address) == {"stalled": 1} and metrics(address)["connections"]
        assert (
            get(address, "/healthz").status == 503
            and "`home_quota` is 1,000" in get(address, "/healthz").text
        )
        config.write_text(settings)
        eventually(lambda: states(address) == {"ok": 1})
        assert get(address, "/healthz").status == 200


def test_a_device_that_a_quota_keeps_out_is_not_up_to_date(hub, tmp_path, always_fresh):
    config = tmp_path / "hub" / "config.toml"
    settings = config.read_text()
    config.write_text(f'author_quota = "10kB"\n{settings}')
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as served, Node(tmp_path / "device") as device:
        address = served.serve_http("127.0.0.1:0")
        device.log("readings").append(bytes(20_000))
        served.follow("notes")
        device.log("notes").extend([b"these fit, and come after the refusal"] * 20)
        with pytest.raises(SyncError):
            device.sync(served.ticket)
        eventually(lambda: not metrics(address)["connections"])
        assert states(address) == {"stalled": 1} and "author_quota" in get(address).text
        assert metrics(address)["quota_used_ratio", "author"] < 1
        config.write_text(settings)
        device.sync(served.ticket)
        eventually(lambda: states(address) == {"ok": 1})


def test_the_roster_of_allow_is_used_and_makes_silence_of_others_no_matter(hub, tmp_path, always_fresh):
    with hub._home.writing() as store:
        heard(store, "visitor", 1, ago=2 * DAY)
    address = hub.serve_http("127.0.0.1:0")
    assert states(address) == {"quiet": 1}
    hub.allow(roster=write_roster(tmp_path / "fleet.csv", [(hex_of("Summit"), "Summit")]))
    assert states(address) == {"ok": 1, "unheard": 1}


def test_an_edited_roster_is_read_again_unless_it_is_broken(hub, tmp_path, always_fresh):
    roster = tmp_path / "fleet.csv"
    with pytest.raises(InputError, match=r"fleet\.csv"):
        hub.serve_http("127.0.0.1:0", roster=roster)
    address = hub.serve_http("127.0.0.1:0", roster=write_roster(roster, [(hex_of("a"), "a")]))
    write_roster(roster, [(hex_of("a"), "a"), (hex_of("b"), "b")])
    assert states(address) == {"unheard": 2}
    roster.write_text("nonsense")
    assert states(address) == {"unheard": 2} and "the earlier roster stays in use" in get(address).text


def test_a_name_stays_one_label(hub, tmp_path):
    name = 'a\\"} 1 <b>\x1b[2J\u2028 # é'
    address = hub.serve_http("127.0.0.1:0", roster=write_roster(tmp_path / "r.csv", [(hex_of("a"), name)]))
    assert ("device_missing_entries", hex_of("a"), 'a\\"} 1 <b>\\u001b[2J\\u2028 # é') in metrics(address)


def test_bytes_of_links_that_have_ended_stay_counted(tmp_path, always_fresh):
    with (
        Node(tmp_path / "hub", listen="127.0.0.1:0", ssb="127.0.0.1:0") as hub,
        Node(tmp_path / "d") as device,
    ):
        hub.follow("readings")
        hub.follow(author=device.ssb_id)
        address = hub.serve_http("127.0.0.1:0")
        device.log("readings").extend([{}] * 50)
        device.publish({"type": "post"})
        results = [device.sync(hub.ticket), device.sync(hub.ssb_address)]
        eventually(lambda: not metrics(address)["connections"])
        assert metrics(address)["received_bytes_total"] == pytest.approx(
            sum(r.bytes_out for r in results), abs=300
        )
        assert states(address) == {"ok": 1}


def test_requests_share_one_snapshot(hub, monkeypatch):
    monkeypatch.setattr(watch, "FRESH_SECONDS", 3600)
    address = hub.serve_http("127.0.0.1:0")
    assert metrics(address)["entries"] == 0
    hub.log("readings").append({})
    assert metrics(address)["entries"] == 0


def test_rates():
    samples = [Sample(seconds, 2 * max(0, seconds - 30), 100 * seconds, 0) for seconds in range(0, 151, 10)]
    assert pictures.rates(samples) == (2, 100, 0, [(0, 120), (1, 120)])
    assert pictures.rates(samples[:1]) == (0, 0, 0, [])


def test_an_async_node_serves_it_until_it_closes(tmp_path):
    async def run():
        async with AsyncNode(tmp_path) as node:
            address = await node.serve_http("127.0.0.1:0")
            assert get(address, "/healthz").text == "ok\n"
        return address

    with pytest.raises(ConnectionRefusedError):
        get(asyncio.run(run()))


def test_times_from_a_clock_that_ran_ahead_hide_neither_silence_nor_recovery(hub):
    key, now = key_of("alice").public, time.time()
    with hub._home.borrow() as store:
        give(store, signed_log(numbered(1)), numbered(1), now=now + 365 * DAY)
        with store.transaction():
            store.peers.record(key, [], round((now + 365 * DAY) * 1e6))
            store.problems.record(key, "a stall", round((now + 365 * DAY) * 1e6))
            store.peers.record(key, [], round((now - 2 * DAY) * 1e6))
    assert states(hub.serve_http("127.0.0.1:0")) == {"quiet": 1}
