"""A first sync of SSB feeds between two nodes, beside JavaScript to JavaScript: runs interleaved, medians."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median

from harness import LOGFERRY, Verdicts, peak_mib, timed_sync

from logferry import Node
from logferry.formats.ssb import ids, messages
from logferry.replica import ingest, ssb
from logferry.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.node_js import PEERS, installed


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
            ingest(store, b"", ssb.Checked(ssb.Batch(batch)), time.time())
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


def run_javascript(peers: Path, work: Path, corpus: Path, flags: list[str]) -> dict[str, float]:
    output = subprocess.check_output(["node", peers / "baseline.js", work, corpus, *flags])
    result = {key: value for line in output.splitlines() for key, value in json.loads(line).items()}
    return {
        "rate": result["msgsPerS"],
        "cpu_seconds": result["receiver"]["cpuS"],
        "peak_mib": result["receiver"]["peakRssMiB"],
        "sender_mib": result["sender"]["peakRssMiB"],
        "reconnect": result["reconnectBytes"][-1],
    }


def summary(name: str, runs: list[dict[str, float]]) -> dict[str, float]:
    keys = ("rate", "cpu_seconds", "peak_mib", "sender_mib", "reconnect")
    middle = {key: median(run[key] for run in runs) for key in keys}
    print(
        f"  {name:<10} {middle['rate']:>7,.0f} messages/s"
        f"  receiver: {middle['cpu_seconds']:.1f} s of CPU, {middle['peak_mib']:.0f} MiB"
        f"  sender: {middle['sender_mib']:.0f} MiB  settled reconnect: {middle['reconnect']:,.0f} bytes"
    )
    return middle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feeds", type=int, default=100)
    parser.add_argument("--messages", type=int, default=1000, help="in each feed")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--flume", action="store_true", help="compare with ssb-db, and not ssb-db2")
    parser.add_argument("--alone", action="store_true", help="without the JavaScript runs")
    arguments, verdicts, peers = parser.parse_args(), Verdicts(), installed(PEERS / "ssb")
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        work, corpus = Path(folder), Path(folder, "corpus.jsonl")
        with corpus.open("wb") as file:
            sizes = str(arguments.feeds), str(arguments.messages)
            subprocess.run(["node", peers / "corpus.js", *sizes], stdout=file, check=True)
        feeds = fill(work / "source", corpus)
        for _ in range(arguments.runs):
            ours.append(run_logferry(work / "source", feeds, arguments.feeds * arguments.messages))
            if not arguments.alone:
                theirs.append(run_javascript(peers, work, corpus, ["--flume"] * arguments.flume))
    print(f"{arguments.feeds} feeds of {arguments.messages:,} messages")
    we = summary("logferry", ours)
    if theirs:
        they = summary("JavaScript", theirs)
        verdicts.at_least(
            "SSB first sync: rate, as a multiple of JavaScript's", we["rate"] / they["rate"], 1.5
        )
    verdicts.under("SSB first sync: receiver's peak memory, MiB", we["peak_mib"], 150)
    verdicts.under("SSB settled reconnect: bytes, with handshake and goodbyes", we["reconnect"], 1000)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
