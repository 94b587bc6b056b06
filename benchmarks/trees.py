"""Broadcast trees beside the JavaScript library, on the same graphs and a virtual clock. Nothing here is timed."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from harness import Verdicts

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.broadcast import Network
from support.node_js import installed

PEERS = 100
CASES = [  # authors, what is followed, milliseconds between messages, messages
    (1, "all", 500, 1000),
    (10, "all", 500, 1000),
    (1, "authors", 500, 1000),
    (10, "authors", 500, 1000),
    (1, "all", 10, 100),
    (10, "all", 10, 100),
]


def javascript(**options: object) -> dict[str, list[float]]:
    flags = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
    folder = installed(Path(__file__).parent / "ebt-sim")
    return json.loads(subprocess.check_output(["node", "baseline.js", *flags], cwd=folder))


def ours(seed: int, authors: int, follow: str, gap: int, messages: int) -> tuple[float, float]:
    """Redundancy, and notes for each delivery."""
    network = Network(PEERS, range(PEERS if follow == "all" else authors))
    for one, other, delay in javascript(graph=seed):
        network.connect(one, other, delay / 1000)
    network.run(1)
    network.counts.clear()
    for turn in range(messages):
        network.publish(turn % authors)
        network.run(gap / 1000)
    network.run(30)
    counts = network.counts
    assert counts["useful"] == messages * (PEERS - 1), "not all was delivered"
    return counts["copies"] / counts["useful"] - 1, counts["notes"] / counts["useful"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, verdicts = parser.parse_args().seeds, Verdicts()
    for case in CASES:
        authors, follow, gap, messages = case
        theirs = javascript(authors=authors, follow=follow, gap=gap, messages=messages, seeds=seeds)
        redundancy, notes = map(median, zip(*(ours(seed + 1, *case) for seed in range(seeds)), strict=True))
        print(f"{authors} writing, {follow} followed, a message each {gap} ms: all delivered")
        verdicts.under(f"  redundancy (JavaScript: {theirs['rmr'][1]:.4f})", redundancy, 0.01)
        their_notes = theirs["notes"][1]
        verdicts.under(
            f"  notes a delivery (JavaScript: {their_notes:.2f})", notes, their_notes / (2 if gap < 50 else 1)
        )
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
