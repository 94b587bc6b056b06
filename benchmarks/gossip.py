"""How many rounds gossip takes, in the simulator. Nothing here is timed."""

import argparse
import sys
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Verdicts

from logferry.protocols.gossip import Status

from support.gossip_cluster import Cluster

TARGETS = {16: (7, 4, 25), 64: (15, 7, 30), 256: (65, 14, 75)}  # join, update, detection


def joined(size: int, seed: int, loss: float = 0) -> tuple[Cluster, int]:
    """All start within one round, with one seed and one key each."""
    cluster = Cluster(seed, loss=loss)
    first = cluster.start()
    for _ in range(size - 1):
        cluster.start(first)
    for node in cluster.nodes.values():
        node.set(b"role", b"sensor")
    rounds = cluster.rounds_until(
        lambda: all(cluster.all_hold(owner, b"role", b"sensor") for owner in cluster.nodes)
    )
    assert rounds
    return cluster, rounds


def measure(size: int, seed: int) -> tuple[float, float, float, float]:
    cluster, join = joined(size, seed)
    cluster.run(30)
    before = cluster.bytes_sent
    cluster.run(10)
    idle_bytes = (cluster.bytes_sent - before) / 10 / size
    *_, writer, victim = cluster.nodes
    cluster.nodes[writer].set(b"news", b"1")
    update = cluster.rounds_until(lambda: cluster.all_hold(writer, b"news", b"1"))
    del cluster.nodes[victim]
    views = [node.members[victim] for node in cluster.nodes.values()]
    detection = cluster.rounds_until(
        lambda: 2 * sum(view.status is Status.DOWN for view in views) > len(views)
    )
    assert update and detection
    return join, update, detection, idle_bytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments, verdicts = parser.parse_args(), Verdicts()
    for size in arguments.sizes:
        *rounds, idle_bytes = map(
            median, zip(*(measure(size, seed) for seed in range(arguments.seeds)), strict=True)
        )
        print(f"{size} nodes: {idle_bytes:,.0f} bytes sent by each in an idle round")
        for what, figure, target in zip(("join", "update", "detection"), rounds, TARGETS[size], strict=True):
            verdicts.at_most(f"  {what}: rounds", figure, target)
        lossy, _ = joined(size, 0, loss=0.1)
        lossy.run(200)
        verdicts.at_most(
            "  live nodes marked down, joining and in 200 rounds at 10% loss", lossy.false_downs, 0
        )
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
