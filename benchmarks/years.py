"""One more export, and its audit, after a few small exports and after many. Spark's start is left out."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from harness import TOPIC, Verdicts
from pyspark.sql import SparkSession

import logferry.spark
from logferry import Node


def export_one(node: Node, lake: Path) -> float:
    node.log(TOPIC).append({"celsius": 21.5})
    started = time.perf_counter()
    node.export(lake)
    return time.perf_counter() - started


def export_many(folder: Path, count: int) -> None:
    with Node(folder / "hub") as node:
        for _ in range(count):
            export_one(node, folder / "lake")


def grown(spark: SparkSession, folder: Path, exports: int, compact_every: int) -> str:
    """Returns the digest of the first compaction. The hub goes on exporting during all but the last."""
    counts = [min(compact_every, exports - done) for done in range(0, exports, compact_every)]
    with ProcessPoolExecutor(1, get_context("spawn")) as hub:
        rounds = hub.map(partial(export_many, folder), counts)
        digests = [logferry.spark.compact(spark, folder / "lake").audit.digest for _ in rounds]
    return digests[0]


def one_more(spark: SparkSession, folder: Path) -> tuple[float, float]:
    with Node(folder / "hub") as node:
        exporting = median(export_one(node, folder / "lake") for _ in range(3))
    started = time.perf_counter()
    report = logferry.spark.audit(spark, folder / "lake")
    assert (report.checked, report.findings, report.rebuilt_because) == (3, [], None)
    return exporting, time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", type=int, default=200)
    parser.add_argument("--exports", type=int, default=20_000)
    parser.add_argument("--compact-every", type=int, default=4000)
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    spark, verdicts = logferry.spark.session(), Verdicts()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(scratch, str(count)) for count in (options.few, options.exports)}
        for count, folder in folders.items():
            first = grown(spark, folder, count, options.compact_every)
            assert not logferry.spark.audit(spark, folder / "lake", expect=first).findings
            files = [path for path in (folder / "lake").rglob("*") if path.is_file()]
            derived = sum("tables" in path.parts for path in files)
            print(f"after {count:,} exports: {len(files) - derived:,} files, and {derived:,} of the tables")
        # In turn, so that a warmer JVM favours neither.
        runs = [[one_more(spark, folder) for folder in folders.values()] for _ in range(options.runs)]
    for index, what in enumerate(("one more export", "its audit")):
        early, late = (median(run[lake][index] for run in runs) for lake in (0, 1))
        print(f"{what}: {early * 1000:,.1f} ms, then {late * 1000:,.1f} ms")
        verdicts.at_most(f"{what}: after {options.exports:,}, against {options.few:,}", late / early, 1.5)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
