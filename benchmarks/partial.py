"""What partial, resumed, compressed, forked and forgotten logs cost, between real processes."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from harness import TOPIC, Verdicts, author_key, filled, follower, peak_mib, serving, sync_command, timed_sync

import logferry
from logferry import Node, SyncResult
from logferry.formats.lipmaa import lower_pool
from logferry.replica.author import Author
from logferry.store import Store


def traffic(result: SyncResult) -> int:
    return result.bytes_in + result.bytes_out


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def fetch_one(folder: Path, verdicts: Verdicts) -> None:
    author, costs = author_key(0).public.hex(), []
    with serving(filled(folder / "hub", 1, 100_000, 200)) as (ticket, _):
        worst = max(range(1, 100_000), key=lambda seq: len(lower_pool(seq)))
        for seq in [worst, 100_000, *random.Random(0).sample(range(1, 100_000), 20)]:
            with Node(folder / f"reader-{seq}") as node:
                costs.append(traffic(node.fetch(TOPIC, ticket, author=author, first=seq, last=seq)))
                node.prove(TOPIC, seq, folder / "proof", author=author)
            assert logferry.verify(folder / "proof").seq == seq
    print(f"  one entry of 100,000, at {len(costs)} places: {min(costs):,} to {max(costs):,} bytes")
    verdicts.under("fetch of one entry: bytes, at worst", max(costs), 7000)


def resume(folder: Path, verdicts: Verdicts) -> None:
    size, file, copy = 500_000_000, folder / "large", follower(folder / "copy")
    with file.open("wb") as output:
        output.writelines(os.urandom(1_000_000) for _ in range(size // 1_000_000))
    with Node(folder / "source") as node:
        node.log(TOPIC).append_file(file, format="raw")
    with serving(folder / "source") as (ticket, sender):
        with subprocess.Popen(sync_command(copy, ticket), stdin=subprocess.DEVNULL) as receiver:
            while size_of(copy / "payloads") < size // 2 and receiver.poll() is None:
                time.sleep(0.005)
            first_peak = peak_mib(receiver)
            receiver.kill()
        second = timed_sync(copy, ticket)
        verdicts.under(
            "killed halfway through 500 MB: % that comes next", 100 * second["bytes_in"] / size, 55
        )
        verdicts.under("  the receiver's peak memory, MiB", max(first_peak, second["peak_mib"]), 150)
        verdicts.under("  the sender's", peak_mib(sender), 150)
    with Node(copy) as node:
        assert [record.size for record in node.read()] == [size]


def compressed_share(source: Path) -> float:
    costs = []
    for setting in ("auto", "off"):
        copy = follower(source.with_name(f"{source.name}-{setting}"))
        with serving(source, "--compression", setting) as (ticket, _), Node(copy) as node:
            costs.append(traffic(node.sync(ticket)))
    return 100 * costs[0] / costs[1]


def compression(folder: Path, verdicts: Verdicts, csv: Path | None) -> None:
    if csv:
        with Node(folder / "table") as node:
            node.log(TOPIC).append_file(csv)
        verdicts.under(
            f"{csv.name}: % of its uncompressed wire bytes", compressed_share(folder / "table"), 65
        )
    for count, size in [(10_000, 200), (200, 100_000)]:
        share = compressed_share(filled(folder / f"random-{size}", 1, count, size))
        verdicts.under(f"random payloads of {size:,} bytes: % of uncompressed", share, 101)


def fork(folder: Path, verdicts: Verdicts) -> None:
    for name in ("left", "right"):
        with closing(Store(filled(folder / name, 1, 700, 200))) as store, store.transaction():
            Author(store, author_key(0), TOPIC, time.time()).extend([name.encode()] * 300)
    with serving(folder / "left") as (ticket, _):
        for name in ("right", "third"):
            with Node(follower(folder / name)) as node:
                node.sync(ticket)
                assert [known["seq"] for known in node.status()["forks"]] == [701]
                verdicts.under(
                    f"fork known to the {name} node: bytes of its next sync", traffic(node.sync(ticket)), 4000
                )
    with Node(folder / "left") as node:
        assert [known["seq"] for known in node.status()["forks"]] == [701]


def forget(folder: Path, verdicts: Verdicts) -> None:
    home, mark = folder / "home", os.urandom(16)
    with Node(home) as node:
        for count, size in [(50_000, 2000), (20, 5_000_000)]:
            node.log(TOPIC).extend(
                b"".join(mark + os.urandom(84) for _ in range(size // 100)) for _ in range(count)
            )
    before = size_of(home)
    with serving(home), Node(home) as node:
        node.forget(TOPIC)
        verdicts.at_least("forgetting 200 MB: MB freed", (before - size_of(home)) / 1e6, 170)
        traces = sum(path.read_bytes().count(mark) for path in home.rglob("*") if path.is_file())
    verdicts.under("  100-byte pieces of them that remain", traces, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, help="real records, to measure compression on")
    arguments, verdicts = parser.parse_args(), Verdicts()
    for part in (fetch_one, resume, lambda *given: compression(*given, arguments.csv), fork, forget):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), verdicts)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
