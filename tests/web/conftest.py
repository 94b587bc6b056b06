import time

import pytest

from logferry import Node
from logferry.node.web import watch

from support.homes import give
from support.logs import key_of, signed_log
from support.web import DAY, HOUR, heard, hex_of, write_roster


@pytest.fixture
def always_fresh(monkeypatch):
    monkeypatch.setattr(watch, "FRESH_SECONDS", 0)
    monkeypatch.setattr(watch, "_REST", 0)


@pytest.fixture
def hub(tmp_path):
    with Node(tmp_path / "hub") as node:
        node.follow("readings")
        yield node


@pytest.fixture
def fleet(hub, tmp_path):
    """The address of a page with a device in each state."""
    with hub._home.writing() as store:
        heard(store, "Pier", 5, ago=3 * HOUR)
        heard(store, "Harbour", 9, ago=2 * HOUR, lost=4)
        heard(store, "Glacier", 5, ago=3 * HOUR)
        store.problems.record(key_of("Glacier").public, "the peer went silent", time.time_ns() // 1000)
        heard(store, "Weir", 5, ago=3 * DAY)
        heard(store, "Thief", 5, lost=1)
        heard(store, "Lighthouse", 5, ago=30 * DAY, lost=1)
    with hub._home.borrow() as store:
        for payloads in ([b"a", b"b"], [b"a", b"c"]):
            give(store, signed_log(payloads, author="Quarry"), payloads, now=time.time() - 5 * HOUR)
    hub.block(hex_of("Thief"))
    names = ["Pier", "Harbour", "Glacier", "Weir", "Thief", "Quarry", "Summit"]
    rows = [*((hex_of(name), name) for name in names), (hex_of("Lighthouse"), "Lighthouse", "", "2020-01-01")]
    return hub.serve_http("127.0.0.1:0", roster=write_roster(tmp_path / "fleet.csv", rows))
