import time

import pytest

from logferry import Node
from logferry.node.web import server

from support.homes import give
from support.logs import key_of, signed_log
from support.web import DAY, HOUR, always_fresh, heard, hex_of, write_roster  # noqa: F401


@pytest.fixture(autouse=True)
def quick_to_close(monkeypatch):
    monkeypatch.setattr(server, "_POLL_SECONDS", 0.01)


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
        heard(store, "Lighthouse", 5, ago=30 * DAY)
        heard(store, "Mill", 5, ago=HOUR, clock=400 * DAY)
        store.problems.record(key_of("Ford").public, "the key is not allowed", time.time_ns() // 1000)
    with hub._home.borrow() as store:
        for payloads in ([b"a", b"b"], [b"a", b"c"]):
            give(store, signed_log(payloads, author="Quarry"), payloads, now=time.time() - 5 * HOUR)
    hub.block(hex_of("Thief"))
    names = ["Pier", "Harbour", "Glacier", "Weir", "Quarry", "Summit", "Mill", "Ford"]
    rows = [(hex_of(name), name) for name in names]
    rows += [(hex_of(name), name, "", "2020-01-01") for name in ("Lighthouse", "Thief")]
    hub.allow(roster=write_roster(tmp_path / "allowed.csv", [row for row in rows if row[1] != "Ford"]))
    return hub.serve_http("127.0.0.1:0", roster=write_roster(tmp_path / "fleet.csv", rows))
