"""What an idle hub costs, and how a first sync grows with ten times the entries or the logs."""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import TOPIC, Verdicts, cpu_seconds, filled, medians, serving
from replication import run_logferry

from logferry import Node

LINKS, LOGS, IDLE_SECONDS = 100, 100_000, 60


def measure_idle(verdicts: Verdicts) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        home = filled(Path(folder, "hub"), LOGS, 1, 200)
        ticket, process = stack.enter_context(serving(home))
        for number in range(LINKS):
            device = stack.enter_context(Node(Path(folder, str(number))))
            device.log(TOPIC).append(bytes(200))
            device.connect(ticket)
        hub = stack.enter_context(Node(home))
        while not next(hub.read(TOPIC, author=device.id), None):
            time.sleep(0.5)
        time.sleep(5)
        before = cpu_seconds(process.pid)
        time.sleep(IDLE_SECONDS)
        spent = cpu_seconds(process.pid) - before
        assert hub.status()["entries"] >= LOGS + LINKS
        assert len(os.listdir(f"/proc/{process.pid}/fd")) > LINKS
    verdicts.under(f"idle hub, {LINKS} links and {LOGS:,} logs: % of a core", 100 * spent / IDLE_SECONDS, 2)


def measure_growth(verdicts: Verdicts, runs: int) -> None:
    for what, sizes in (("entries", [(1, 30_000), (1, 300_000)]), ("logs", [(2000, 1), (20_000, 1)])):
        with tempfile.TemporaryDirectory() as folder:
            sources = {
                logs * each: filled(Path(folder, str(logs * each)), logs, each, 200) for logs, each in sizes
            }
            pairs = [[run_logferry(source, count) for count, source in sources.items()] for _ in range(runs)]
        small, large = (medians(list(each), "seconds", "peak_mib") for each in zip(*pairs, strict=True))
        for count, result in zip(sources, (small, large), strict=True):
            print(f"  {count:>7,} {what}: {result['seconds']:.2f} s, {result['peak_mib']:.0f} MiB")
        verdicts.at_most(
            f"ten times the {what}: multiple of the time", large["seconds"] / small["seconds"], 11
        )
        if what == "entries":
            growth = large["peak_mib"] / small["peak_mib"]
            verdicts.at_most("ten times the entries: multiple of the receiver's peak memory", growth, 1.1)
