"""Spark's audit, beside this machine's rate of checking signatures. Spark's start is left out."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

from harness import TOPIC, Verdicts, author_key, peak_mib, signature_rate
from pyspark.sql import SparkSession

import logferry.spark
from logferry.formats import bamboo
from logferry.formats.topics import log_id
from logferry.lake import manifests, marker, segments
from logferry.lake.manifests import Manifest
from logferry.lake.segments import Row

LOGS = 100
SEGMENT_ROWS = 32_768  # about what a hub's export makes of such entries
NOW_US = 1_700_049_600_000_000

Share = tuple[int, int]  # an author's number, and how many entries it signs


def signed(author: int) -> Iterator[Row]:
    """An endless log of JSON records of 200 bytes, mostly random hex digits."""
    key, noise, targets = author_key(author), random.Random(author), bamboo.LinkTargets(bytes)
    for seq in range(1, sys.maxsize):
        start = b'{"n":%d,"celsius":%.2f,"raw":"' % (seq, noise.uniform(-20, 40))
        payload = (start + noise.randbytes(100).hex().encode())[:198] + b'"}'
        entry = bamboo.sign(key, log_id(TOPIC), seq, targets.hash_of, payload)
        targets.add(entry)
        yield Row(0, entry, NOW_US + seq // 256, payload)


def publish(lake: Path, hub: int, rows: list[Row]) -> None:
    folder, key = marker.create_lake(lake), author_key(1000 + hub)
    segment = segments.write(folder, key.public.hex(), TOPIC, rows)
    folder.write(*manifests.sign(Manifest(key.public.hex(), os.urandom(8).hex(), 1, [], [segment], {}), key))


def fill(folder: Path, shares: list[Share], with_extras: bool) -> None:
    """Extras are a second hub's copy of everything, and a further 1% of each log, in lakes of their own."""
    logs = [(signed(author), count) for author, count in shares]
    rows = (row for log, count in logs for row in islice(log, count))
    while batch := list(islice(rows, SEGMENT_ROWS)):
        publish(folder / "first", 0, batch)
        if with_extras:
            publish(folder / "second", 1, batch)
    if with_extras:
        publish(folder / "new", 0, [row for log, count in logs for row in islice(log, count // 100)])


def make_lakes(folder: Path, entries: int) -> None:
    def even(count: int, logs: int = LOGS) -> list[Share]:
        return [(author, count // logs) for author in range(logs)]

    skewed = [(LOGS, entries * 9 // 10), *even(entries // 10)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = [
            pool.submit(fill, folder / "even", even(entries), True),
            pool.submit(fill, folder / "skewed", skewed, False),
            pool.submit(fill, folder / "tenth", even(entries // 10), False),
        ]
        for job in jobs:
            job.result()


def link(lake: Path, *sources: Path) -> Path:
    for source in sources:
        for file in (path for path in source.rglob("*") if path.is_file()):
            if not (target := lake / file.relative_to(source)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.hardlink_to(file)
    return lake


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def driver_memory(spark: SparkSession) -> float:
    """Python's peak, and the JVM's heap after a collection, in MiB. Embedded, that heap has the executors' too."""
    jvm = spark.sparkContext._jvm
    for _ in range(2):  # Spark lets go of finished jobs only after the first
        jvm.System.gc()
        time.sleep(0.5)
    heap = jvm.java.lang.management.ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed()
    print(f"    the driver: Python's peak {peak_mib():.0f} MiB, the JVM's live heap {heap / 2**20:.0f} MiB")
    return peak_mib() + heap / 2**20


def timed_audit(spark: SparkSession, what: str, lake: Path, expected: int) -> float:
    started = time.perf_counter()
    report = logferry.spark.audit(spark, lake)
    seconds = time.perf_counter() - started
    assert (report.entries, report.findings, report.rebuilt_because) == (expected, [], None), report
    print(f"  {what:<40} {seconds:>7.1f} s  {report.checked / seconds:>8,.0f} rows/s", flush=True)
    return seconds


def one_round(spark: SparkSession, folder: Path, entries: int) -> dict[str, float]:
    even, scratch = folder / "even", folder / "round"
    lake, rates = link(scratch / "even", even / "first"), [signature_rate(50_000)]
    full = timed_audit(spark, "a full audit", lake, entries)
    rates.append(signature_rate(50_000))
    print(f"    signatures alone, on {os.cpu_count()} cores: {rates[0]:,.0f}/s before, {rates[1]:,.0f} after")
    memory, tables = driver_memory(spark), bytes_in(lake / "tables")
    stored = bytes_in(lake) - tables
    print(
        f"    bytes an entry: {stored / entries:.0f} in a hub's segments, {tables / entries:.0f} in the tables"
    )
    new = timed_audit(spark, "1% new entries", link(lake, even / "new"), entries + entries // 100)
    doubled = link(scratch / "doubled", even / "first", even / "second")
    twice = timed_audit(spark, "two hubs hold everything", doubled, entries)
    skewed = timed_audit(
        spark, "one log holds 90%", link(scratch / "skewed", folder / "skewed/first"), entries
    )
    shutil.rmtree(scratch)
    share = entries / full / mean(rates)
    return {
        "share": share,
        "skewed": skewed / full,
        "twice": twice / full - 1,
        "new": new / full,
        "memory": memory,
    }


def measure(folder: Path, entries: int, rounds: int) -> int:
    spark, verdicts = logferry.spark.session(), Verdicts()
    timed_audit(spark, "a tenth, which also warms Spark up", folder / "tenth/first", entries // 10)
    small_memory = driver_memory(spark)
    results = [one_round(spark, folder, entries) for _ in range(rounds)]
    share, skewed, twice, new, memory = (median(each[name] for each in results) for name in results[0])
    verdicts.at_least("a full audit's rate, as a share of the signature rate", share, 0.7)
    verdicts.under("one log holds 90%: time, as a multiple of the full audit's", skewed, 1.3)
    verdicts.under("a second hub's copy: time added, as a share", twice, 0.3)
    verdicts.under("1% new entries: time, as a share of the full audit's", new, 0.2)
    verdicts.under("the driver's memory, as a multiple of that at a tenth", memory / small_memory, 1.1)
    return bool(verdicts.missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000, help="a multiple of 10,000")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    options = parser.parse_args()
    entries = options.entries
    if entries < 10_000 or entries % 10_000:
        parser.error("--entries takes a multiple of 10,000")
    with tempfile.TemporaryDirectory() as folder:
        print(f"audit: {entries:,} entries of 200 bytes, in {LOGS} logs", flush=True)
        make_lakes(Path(folder), entries)
        return measure(Path(folder), entries, max(1, options.rounds))


if __name__ == "__main__":
    sys.exit(main())
