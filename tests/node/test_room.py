"""With no quota set, nobody can fill a hub's disk and so stop the stations that it knew before."""

import random
from contextlib import suppress

import pytest

from logferry import SyncError
from logferry.replica.quotas import share_of
from logferry.store.retention import Retention
from logferry.store.usage import Standing

DISK = 4_000_000


def size_of(node):
    with node._home.reading() as store:
        return store.retention.size()


def has_delivered(node, size, seed=0):
    node.log("readings").extend([random.Random(seed + n).randbytes(10_000) for n in range(size // 10_000)])
    with suppress(SyncError):
        node.sync()
    return not node.status()["undelivered"]


@pytest.fixture
def disk(monkeypatch):
    sizes = [DISK]
    monkeypatch.setattr(Retention, "capacity", lambda _: sizes[-1])
    return sizes


@pytest.mark.parametrize("role", ["hub", "relay"])
def test_fresh_keys_cannot_stop_a_station_that_was_known_before(nodes, disk, role):
    target = hub = nodes.serving("hub")
    if role == "relay":
        target = nodes("relay", join=hub.ticket, listen="127.0.0.1:0")
        target.follow("readings")
        hub.close()
    greedy, station = (nodes(name, join=target.ticket) for name in ("greedy", "station"))
    has_delivered(greedy, 10_000)
    has_delivered(station, 10_000)
    for number in range(4):
        has_delivered(nodes(f"fresh{number}", join=target.ticket), DISK // 2, number * 1000)
    has_delivered(greedy, DISK)
    with pytest.raises(SyncError, match="the disk is nearly full, and its author has had its share"):
        greedy.sync()

    has_delivered(station, 200_000, 9000)
    assert station.sync().unheld == 0
    assert size_of(target) < 0.8 * DISK


def test_a_listed_station_has_its_share_though_it_comes_last(nodes, disk):
    hub = nodes.serving("hub")
    greedy, late = (nodes(name, join=hub.ticket) for name in ("greedy", "late"))
    hub.allow(greedy.id, late.id)
    assert not has_delivered(greedy, DISK)
    assert has_delivered(late, 450_000)


def test_a_share_is_given_once_until_there_is_room_again(nodes, disk):
    hub = nodes.serving("hub")
    greedy = nodes("greedy", join=hub.ticket)
    assert not has_delivered(greedy, DISK)
    before = len(list(hub.read("readings")))
    assert not has_delivered(greedy, 0) and len(list(hub.read("readings"))) == before
    disk.append(3 * DISK)
    assert has_delivered(greedy, 0)
    with hub._home.reading() as store:
        assert store.usage.standing(bytes.fromhex(greedy.id)).drawn == 0


@pytest.mark.parametrize(("known", "listed"), [(0, None), (1, None), (50_000, None), (10, 3)])
def test_the_shares_of_any_number_of_keys_fit_in_the_reserve(known, listed):
    shares = [share_of(Standing(rank, 0, known, listed, rank <= 3)) for rank in range(1, 100_000)]
    assert sum(shares) < 1 and shares[0] > 0.05


def test_the_capacity_is_that_of_the_real_disk(nodes):
    with (node := nodes("node"))._home.reading() as store:
        assert store.retention.capacity() > size_of(node)
