"""What it costs two nodes with many logs to find their difference, by sets and by listing heights."""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from harness import TOPIC, Verdicts, author_key, filled, follower, peak_mib, serving

from logferry import Node
from logferry.replica.author import Author
from logferry.store import Store


def twins(folder: Path, logs: int, cache: Path) -> list[Path]:
    """Two hubs with different keys and equal stores."""
    source = cache / f"{logs}-logs"
    if not source.exists():
        shutil.move(filled(folder / "filling", logs, 1, 200), source)
    homes = [follower(folder / f"{name}-{logs}") for name in ("hub", "peer")]
    for home in homes:
        shutil.copyfile(source / "logferry.db", home / "logferry.db")
    return homes


def grow(home: Path, authors: range) -> None:
    with closing(Store(home)) as store, store.transaction():
        for number in authors:
            Author(store, author_key(number), TOPIC, time.time()).extend([bytes(200)])


def timed(node: Node, ticket: str, expect: int = 0, compare: str = "sets") -> tuple[float, int]:
    started = time.perf_counter()
    result = node.sync(ticket, compare=compare)
    assert result.received + result.sent == expect
    return time.perf_counter() - started, result.bytes_in + result.bytes_out


def bytes_spent(folder: Path, cache: Path, verdicts: Verdicts) -> None:
    hub, peer = twins(folder, 100_000, cache)
    with serving(hub) as (ticket, _), Node(peer) as node:
        for count, target in [(0, 2000), (1, 8000), (10, 40_000)]:
            grow(hub, range(count))
            what = f"100,000 logs, {count} with a new entry: bytes"
            verdicts.under(what, timed(node, ticket, count)[1], target)
        print(f"  listing heights, equal stores: {timed(node, ticket, compare='heights')[1]:,} bytes")


def time_spent(folder: Path, cache: Path, logs: int, verdicts: Verdicts) -> None:
    hub, peer = twins(folder, logs, cache)
    with serving(hub) as (ticket, process):
        with Node(peer) as node:
            cold = timed(node, ticket)[0]
            warm = median(timed(node, ticket)[0] for _ in range(5))
            listing, listed = timed(node, ticket, compare="heights")
        with Node(peer) as node:
            new_peer = timed(node, ticket)[0]
        print(f"  {logs:,} logs, listing heights: {listing:.1f} s, {listed / 1e6:.0f} MB")
        print(
            f"  by sets: {warm * 1e3:.0f} ms; {new_peer:.1f} s if the peer has just started, {cold:.1f} s if both"
        )
        verdicts.under("equal peer, both running: % of the time of listing", 100 * warm / listing, 10)
        verdicts.under(
            "equal peer that has just started: % of the time of listing", 100 * new_peer / listing, 10
        )

        with serving(follower(folder / "empty")) as (empty_ticket, _), Node(folder / "device") as device:
            spans: dict[str, list[float]] = {ticket: [], empty_ticket: []}
            for _ in range(21):
                device.log(TOPIC).append(bytes(200))
                for each, seconds in spans.items():
                    seconds.append(timed(device, each, 1)[0])
        full, empty = map(median, spans.values())
        print(f"  a device: {full * 1e3:.1f} ms to the full hub, {empty * 1e3:.1f} ms to an empty one")
        verdicts.under("device: time to the full hub, over that to an empty one", full / empty, 2)
        verdicts.under("hub's peak memory, MiB", peak_mib(process), 500)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=1_000_000, help="for the timed part")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the filled homes for the next run")
    arguments, verdicts = parser.parse_args(), Verdicts()
    with tempfile.TemporaryDirectory() as folder:
        bytes_spent(Path(folder), arguments.cache or Path(folder), verdicts)
    with tempfile.TemporaryDirectory() as folder:
        time_spent(Path(folder), arguments.cache or Path(folder), arguments.logs, verdicts)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
