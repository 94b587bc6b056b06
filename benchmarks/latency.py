"""From an append until the entry is stored on a linked peer, one entry at a time, beside ssb-db with ssb-ebt."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import ssb
from harness import TOPIC, Verdicts, follower

from logferry import Node

ENTRIES = 200

_RECEIVE = """
import sys, time
from logferry import Node

with Node(sys.argv[1]) as node:
    node.connect(sys.argv[2])
    for record in node.read(follow=True):
        print(time.monotonic(), flush=True)
"""


def run_logferry(folder: Path) -> list[float]:
    with Node(folder / "author", listen="127.0.0.1:0") as author:
        command = [sys.executable, "-c", _RECEIVE, follower(folder / "peer"), author.invite(reader=True)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as peer:
            try:
                log, delays = author.log(TOPIC), []
                for number in range(ENTRIES + 1):
                    started = time.monotonic()
                    log.append(bytes(200))
                    delays.append(1e3 * (float(peer.stdout.readline()) - started))
                    time.sleep((10 + number * 37 % 20) / 1e3)
                return delays[1:]  # the first waits for the link
            finally:
                peer.terminate()


def flush_ms(folder: Path) -> float:
    with open(folder / "flushed", "wb", buffering=0) as file:
        spans = []
        for _ in range(50):
            started = time.perf_counter()
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
            spans.append(1e3 * (time.perf_counter() - started))
            time.sleep(0.01)
    return median(spans)


def summary(name: str, runs: list[list[float]]) -> float:
    middle, worst = median(map(median, runs)), quantiles([ms for run in runs for ms in run], n=100)[-1]
    print(f"  {name:<10} median {middle:.2f} ms, 99th percentile {worst:.2f} ms")
    return middle


def measure(verdicts: Verdicts, runs: int, with_peers: bool) -> None:
    ours, theirs, flushes = [], [], []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            flushes.append(flush_ms(Path(folder)))
            ours.append(run_logferry(Path(folder)))
            if with_peers and ssb.has_javascript():
                corpus = ssb.write_corpus(Path(folder, "corpus.jsonl"), 1, 1)
                theirs.append(ssb.run_javascript(corpus, "ssb-db", ENTRIES)["live_ms"])
    print(
        f"live: {ENTRIES} entries, one at a time; two flushes to this disk take {2 * median(flushes):.2f} ms"
    )
    we = summary("logferry", ours)
    if theirs:
        verdicts.at_most("live: median delay, as a multiple of ssb-db's", we / summary("ssb-db", theirs), 1)
    else:
        print("  ssb-db is left out" + "; it needs Node.js and npm" * with_peers)
