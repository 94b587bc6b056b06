"""Evidence for a month's report on a fleet: its size, and its average worked out again without any extra."""

import argparse
import gzip
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from functools import cache
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import numpy
import orjson
from harness import TOPIC, Verdicts

import logferry.spark
from logferry import Node

START = datetime(2026, 3, 1)
BATCH = 360

_WITHOUT_EXTRAS = (
    "import runpy, sys; sys.modules.update(pyarrow=None, pyspark=None, pandas=None, deltalake=None); "
    "runpy.run_module('logferry', run_name='__main__')"
)


@cache
def times_of(hour: int) -> list[str]:
    return [(START + timedelta(hours=hour, seconds=n * 3600 // BATCH)).isoformat() for n in range(BATCH)]


def hours_of(station: int, hours: range) -> Iterator[list[dict[str, object]]]:
    noise, celsius, hpa, wind = numpy.random.default_rng(station), 9.0, 1013.0, 4.0
    for hour in hours:
        batch, steps = [], noise.normal((0, 0, 0.4), (0.03, 0.02, 0.5), (BATCH, 3)).tolist()
        for moment, step, humidity in zip(
            times_of(hour), steps, noise.integers(55, 62, BATCH).tolist(), strict=True
        ):
            celsius, hpa, wind = celsius + step[0], hpa + step[1], abs(0.9 * wind + step[2])
            values = {"celsius": round(celsius * 100) / 100, "hpa": round(hpa * 10) / 10}
            batch.append({"time": moment, **values, "wind": round(wind * 10) / 10, "humidity": humidity})
        yield batch


def write_stick(home: Path, number: int, ticket: str, days: int) -> int:
    """With an hour more on either side. Returns the size of the report's rows as CSV under gzip."""
    lines: list[str] = []
    with Node(home, join=ticket) as station:
        for hour, batch in enumerate(hours_of(number, range(-1, 24 * days + 1)), -1):
            station.log(TOPIC).extend(map(orjson.dumps, batch), batch=True)
            if 0 <= hour < 24 * days:
                rows = orjson.dumps([tuple(record.values()) for record in batch]).decode()
                lines.append(rows[2:-2].replace("],[", "\n").replace('"', "") + "\n")
        station.checkpoint()
        station.bundle(home / "stick", plain=True)
    return len(gzip.compress("".join(lines).encode(), 6))  # the level of the gzip command


def fill(folder: Path, stations: int, days: int) -> int:
    homes = [folder / f"station{number}" for number in range(stations)]
    with Node(folder / "hub") as hub, ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        gzipped = sum(pool.map(write_stick, homes, range(stations), repeat(hub.invite()), repeat(days)))
        for home in homes:
            hub.import_file(home / "stick")
        hub.export(folder / "lake")
    return gzipped


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, default=30)
    parser.add_argument("--days", type=int, default=31)
    parser.add_argument(
        "--python", help="That of a plain install. By default this one, with the extras hidden."
    )
    options = parser.parse_args()
    spark, verdicts = logferry.spark.session(), Verdicts()
    where = f"data.time >= '{START}' AND data.time < '{START + timedelta(options.days)}'"
    with tempfile.TemporaryDirectory() as scratch:
        lake, file, lines = (Path(scratch, name) for name in ("lake", "march.evidence", "march.jsonl"))
        gzipped = fill(Path(scratch), options.stations, options.days)
        query = f"SELECT avg(data.celsius), count(*) FROM {TOPIC} WHERE {where}"
        [(mean, count)] = logferry.spark.sql(spark, lake, query).collect()
        started = time.perf_counter()
        written = logferry.spark.evidence(spark, lake, TOPIC, where, file)
        middle = time.perf_counter()
        program = (
            [options.python, "-m", "logferry"] if options.python else [sys.executable, "-c", _WITHOUT_EXTRAS]
        )
        subprocess.run([*program, "verify", file, "--out", lines], check=True, stdout=subprocess.DEVNULL)
        print(
            f"{count:,} records: written in {middle - started:.1f} s, checked in {time.perf_counter() - middle:.1f} s"
        )
        with lines.open() as records:
            values = [orjson.loads(line)["data"]["celsius"] for line in records]
    again = math.fsum(values) / len(values)
    print(f"the report's average is {mean:.12f}, and the evidence's {again:.12f}")
    print(f"the file has {written.size:,} bytes, and the CSV under gzip {gzipped:,}")
    verdicts.at_most("records that one has and the other lacks", abs(len(values) - count), 0)
    verdicts.at_most("difference of the averages, in billionths", abs(again - mean) * 1e9, 1)
    verdicts.at_most("size, as a multiple of the CSV's under gzip", written.size / gzipped, 1.5)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
