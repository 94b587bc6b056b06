"""A first sync of SSB feeds between two nodes, beside JavaScript to JavaScript: runs interleaved, medians."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from harness import LOGFERRY, Verdicts, medians, peak_mib, print_share, signature_rate, timed_sync

from logferry import Node
from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.format import SSB
from logferry.replica import chains, ingest
from logferry.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.node_js import PEERS, installed

FEEDS, MESSAGES = 100, 1000
STACKS = {"ssb-db2": [], "ssb-db": ["--flume"]}


def follower(home: Path, feeds: list[str]) -> Path:
    with Node(home) as node:
        for feed in feeds:
            node.follow(author=feed)
    return home


def fill(home: Path, corpus: Path) -> list[str]:
    """Returns the feeds. Signatures are left to the receiver, whose work is what is measured."""
    authors: set[bytes] = set()
    with closing(Store(follower(home, []))) as store, store.transaction(), corpus.open("rb") as lines:
        while batch := [messages.decode(line) for line in islice(lines, 5000)]:
            ingest(store, b"", chains.Checked(chains.Arrivals(SSB, batch)), time.time())
            authors.update(message.author for message in batch)
    feeds = sorted(map(ids.feed_id, authors))
    follower(home, feeds)
    return feeds


def run_logferry(source: Path, feeds: list[str], count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        sender, receiver = shutil.copytree(source, Path(folder, "a")), follower(Path(folder, "b"), feeds)
        serve = [
            *LOGFERRY,
            "serve",
            "--home",
            sender,
            "--listen",
            "127.0.0.1:0",
            "--ssb",
            "127.0.0.1:0",
            "--json",
        ]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                address = json.loads(process.stdout.readline())["ssb_address"]
                first, again = timed_sync(receiver, address), timed_sync(receiver, address)
                sender_mib = peak_mib(process)
            finally:
                process.terminate()
    assert (first["received"], again["received"], first["method"]) == (count, 0, "ebt")
    reconnect = again["bytes_in"] + again["bytes_out"]
    return first | {"rate": count / first["seconds"], "reconnect": reconnect, "sender_mib": sender_mib}


def has_javascript() -> bool:
    return bool(shutil.which("npm"))


def write_corpus(path: Path, feeds: int, messages: int) -> Path:
    with path.open("wb") as file:
        script = installed(PEERS / "ssb") / "corpus.js"
        subprocess.run(["node", script, str(feeds), str(messages)], stdout=file, check=True)
    return path


def run_javascript(corpus: Path, stack: str, live_messages: int = 0) -> dict[str, Any]:
    script = installed(PEERS / "ssb") / "baseline.js"
    output = subprocess.check_output(
        ["node", script, corpus.parent, corpus, str(live_messages), *STACKS[stack]]
    )
    result = {key: value for line in output.splitlines() for key, value in json.loads(line).items()}
    return {
        "rate": result["msgsPerS"],
        "cpu_seconds": result["receiver"]["cpuS"],
        "peak_mib": result["receiver"]["peakRssMiB"],
        "sender_mib": result["sender"]["peakRssMiB"],
        "reconnect": result["reconnectBytes"][-1],
        "live_ms": result["liveMs"],
    }


def summary(name: str, runs: list[dict[str, float]]) -> dict[str, float]:
    middle = medians(runs, "rate", "cpu_seconds", "peak_mib", "sender_mib", "reconnect")
    print(
        f"  {name:<10} {middle['rate']:>7,.0f} messages/s"
        f"  receiver: {middle['cpu_seconds']:.1f} s of CPU, {middle['peak_mib']:.0f} MiB"
        f"  sender: {middle['sender_mib']:.0f} MiB  settled reconnect: {middle['reconnect']:,.0f} bytes"
    )
    return middle


def measure(verdicts: Verdicts, runs: int, with_peers: bool) -> None:
    if not has_javascript():
        print("SSB is left out: its corpus and its peers need Node.js and npm")
        return
    results, signatures = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        corpus = write_corpus(Path(folder, "corpus.jsonl"), FEEDS, MESSAGES)
        feeds = fill(source := Path(folder, "source"), corpus)
        for _ in range(runs):
            signatures.append(signature_rate())
            results["logferry"].append(run_logferry(source, feeds, FEEDS * MESSAGES))
            for stack in STACKS if with_peers else ():
                results[stack].append(run_javascript(corpus, stack))
    print(f"SSB: {FEEDS} feeds of {MESSAGES:,} messages")
    we, *others = [summary(name, each) for name, each in results.items()]
    print_share("logferry", we["rate"], "the signature rate", median(signatures))
    verdicts.under("SSB: bytes of a settled reconnect, with its goodbyes", we["reconnect"], 1000)
    if others:
        verdicts.faster("SSB", "the faster JavaScript", we["rate"] / max(they["rate"] for they in others), 2)
        share = we["peak_mib"] / min(they["peak_mib"] for they in others)
        verdicts.under("SSB: receiver's peak memory, as a share of the leaner JavaScript's", share, 0.5)
