"""Sync 500 devices with one hub at once, while other connections to both its ports send noise or nothing."""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Verdicts, follower, peak_mib

from logferry import Node
from logferry.node.home.address import Address
from logferry.node.ssb.addresses import SsbAddress

from support.commands import Cli
from support.crowd import Device, pestered, sync_at_once

KINDS = [(60, 20_000, None), (1000, 100, None), (60, 20_000, None), (1000, 100, None), (10, 100, "firmware")]
FIRMWARE = 20, 100_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=500)
    parser.add_argument("--silent", type=int, default=600, help="connections kept open at each port")
    options = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16_384), hard))
    kinds = [KINDS[number % len(KINDS)] for number in range(options.devices)]
    devices = [Device(f"device {number}", *kind) for number, kind in enumerate(kinds)]

    with tempfile.TemporaryDirectory() as folder:
        hub = Cli(follower(Path(folder, "hub")))
        with Node(hub.home) as node:
            node.log("firmware").extend(os.urandom(FIRMWARE[1]) for _ in range(FIRMWARE[0]))
        with hub.serving("--ssb", "127.0.0.1:0") as server:
            ports = [Address.parse(server.address), SsbAddress.parse(server.ssb_address).place]
            with pestered(ports, options.silent, noisy_a_second=100) as pests:
                started = time.perf_counter()
                links = sync_at_once(devices, server.ticket)
                seconds = time.perf_counter() - started
            peak = peak_mib(server)
        stored = sum(log["entries"] for log in hub.json("status")["logs"] if log["topic"] == "readings")

    up, down = (sum(getattr(link.report, name) for link in links) / 1e6 for name in ("bytes_out", "bytes_in"))
    print(f"{up:,.0f} MB up and {down:,.0f} MB down in {seconds:.0f} s")
    print(f"beside {pests['silent']:,} silent and {pests['noisy']:,} noisy connections")
    for failure in {link.failure for link in links if not link.report.is_complete}:
        print(f"failed: {failure}")
    verdicts = Verdicts()
    verdicts.at_least(
        "syncs complete on the first link", sum(link.report.is_complete for link in links), len(kinds)
    )
    verdicts.at_least("entries stored", stored, sum(entries for entries, _, _ in kinds))
    verdicts.under("the hub's peak memory, MiB", peak, 500)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
