import json
import os
from xml.etree import ElementTree

import pytest

from logferry.sim.fleet import Fleet
from logferry.sim.machine import Machine
from logferry.sim.scenario import Kind, scenario
from logferry.sim.world import World

from support.commands import run
from support.logs import key_of


@pytest.mark.parametrize("seed", range(2, 5))
def test_a_fleet_under_faults_loses_nothing_and_converges(seed):
    result = World(scenario(seed)).run()
    assert result.violations == [], f"replay it with: logferry simulate --seed {seed}"


@pytest.mark.parametrize("seed", [*range(40), 421, 912, 1040])
def test_so_does_a_small_fleet(seed):
    small = {"nodes": 3, "seconds": 12, "appends": 12, "entry_bytes": 200, "link_kbps": 10_000, "loss": 0}
    assert World(scenario(seed, **small)).run().violations == []


def test_a_seed_gives_one_trace_whatever_the_hash_seed():
    def traces(hash_seed):
        done = run(
            "simulate", "--runs", 2, "--seconds", 15, "--json", env=os.environ | {"PYTHONHASHSEED": hash_seed}
        )
        return [json.loads(line)["trace"] for line in done.stdout.splitlines()]

    first = traces("1")
    assert first == traces("2") and len(set(first)) == 2


def test_a_slower_link_shows_in_the_delivery_times_and_the_plot(tmp_path):
    def median(kbps):
        flags = (
            "--nodes",
            5,
            "--faults",
            "none",
            "--entry-bytes",
            50_000,
            "--appends",
            5,
            "--delay-ms",
            10,
            "--loss",
            0,
        )
        result = json.loads(
            run("simulate", *flags, "--link-kbps", kbps, "--json", "--plot", tmp_path / "p.svg").stdout
        )
        assert (result["converged"], result["deliveries"], result["redundancy"]) == (True, 20, 0)
        return result["delivery_seconds"]["median"]

    assert median(100_000) < 0.5 and 1 < median(400) < 4
    assert "20 deliveries" in "".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())


def test_an_entry_crosses_a_link_that_takes_minutes_over_it():
    plan = scenario(0, nodes=2, faults="none", seconds=2, appends=1, entry_bytes=100_000, link_kbps=8, loss=0)
    assert World(plan).run().converged


def test_switching_suppliers_does_not_choke_slow_links(monkeypatch):
    monkeypatch.setattr("logferry.sim.world.SETTLE_SECONDS", 300)
    plan = scenario(0, nodes=5, faults="none", seconds=5, appends=20, entry_bytes=8000, link_kbps=6, loss=0)
    assert World(plan).run().converged


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--nodes", 5000], "2 to 1,024"), (["--faults", "flood"], "not a fault")]
)
def test_what_cannot_be_simulated_is_refused(flags, cause):
    assert cause in run("simulate", *flags, expect=2).stderr


def test_an_idle_leaf_uses_under_200_kb_a_day():
    fleet = Fleet(scenario(0, faults="none", loss=0))
    leaf = Machine(1, Kind.LEAF, [fleet.add_host()], key_of("leaf"), "readings", 0.01, fleet.clock)
    fleet.plug_in(leaf)
    fleet.append(leaf, [b"one"])
    fleet.clock.run(86400)
    [socket] = fleet.running[leaf].sockets
    assert socket.link.report.sent == 1
    assert fleet.network.datagram_bytes == 0
    assert 10_000 < fleet.network.stream_bytes < 60_000  # which leaves 140 kB for TCP and IP
