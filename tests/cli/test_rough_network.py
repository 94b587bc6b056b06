"""The short form of benchmarks/stalls.py."""

import subprocess

from support import rough_network
from support.needs import lacking, program


def test_a_sync_ends_unaided_over_a_lossy_line_that_goes_silent(tmp_path):
    program("unshare")
    trial = [*rough_network.ISOLATED, program("ip"), "tuntap", "add", "trial", "mode", "tun"]
    if (tried := subprocess.run(trial, capture_output=True, text=True)).returncode:
        lacking(f"no network namespace with a TUN device can be made: {tried.stderr.strip()}")
    ran = rough_network.run(
        tmp_path, 200, megabytes=2, loss=0.01, delay=0.002, silences=[(1_500_000, None)], ping_seconds=0.75
    )
    assert (ran["exit"], ran["is_all_in"], ran["line"]["silences"]) == (0, True, 1)
    assert ran["line"]["lost"] > 0
    for side in ("device", "hub"):
        assert ran[side]["peers"][0]["stalls"] >= 1
        assert any("nothing came from the peer" in each["cause"] for each in ran[side]["problems"])
