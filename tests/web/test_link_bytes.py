"""Each device's bytes on the link this month, and what it costs to count them."""

import os
import time

import pytest

from logferry import Node
from logferry.node.net import meter
from logferry.store.link_bytes import LinkBytes, month_of, start_of

from support.commands import eventually
from support.logs import key_of
from support.web import heard, metrics, shown


@pytest.fixture
def saves(monkeypatch):
    """The counts of each commit, of any node."""
    saved, add = [], LinkBytes.add
    monkeypatch.setattr(LinkBytes, "add", lambda *given: (add(*given), saved.append(given[2])))
    return saved


def test_they_outlast_a_restart_of_the_hub_and_cost_a_station_no_write(tmp_path, always_fresh, saves):
    total = 0
    for _ in range(2):
        with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
            hub.follow("readings")
            page = hub.serve_http("127.0.0.1:0")
            with Node(tmp_path / "device") as device:
                device.log("readings").append(os.urandom(50_000))
                result = device.sync(hub.ticket)
            total += result.bytes_in + result.bytes_out
            eventually(lambda page=page: not metrics(page)["connections"])
            counted = metrics(page)["device_month_link_bytes", device.id, ""]
            assert counted == pytest.approx(total, abs=300)
            assert shown(page, "bytes") == [f"{counted / 1000:.1f} kB"]
    assert [list(each) for each in saves] == [[bytes.fromhex(device.id)]] * 2


def test_a_live_link_is_saved_only_once_it_has_carried_much(tmp_path, always_fresh, saves, monkeypatch):
    monkeypatch.setattr(meter, "SAVE_SECONDS", 0.001)
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub, Node(tmp_path / "device") as device:
        hub.follow("readings")
        page = hub.serve_http("127.0.0.1:0")
        device.connect(hub.ticket)
        device.log("readings").append({})
        eventually(lambda: metrics(page)["entries"])
        assert saves == []
        device.log("readings").append(os.urandom(meter.SAVE_BYTES))
        eventually(lambda: len(saves) == 2)
        series = "device_month_link_bytes", device.id, ""
        eventually(lambda: 1 < metrics(page)[series] / meter.SAVE_BYTES < 1.1)


def test_a_month_starts_at_nothing_and_strangers_get_no_row(hub):
    month, known, stranger = month_of(time.time()), key_of("Pier").public, key_of("stranger").public
    assert start_of(month) <= time.time() < start_of(month + 1)
    with hub._home.writing() as store:
        heard(store, "Pier", 1)
        for ago in (2, 1, 0):
            store.link_bytes.add(month - ago, {known: 10 + ago, stranger: 5})
        assert [store.link_bytes.of(month - ago) for ago in (2, 1, 0)] == [{}, {known: 11}, {known: 10}]
