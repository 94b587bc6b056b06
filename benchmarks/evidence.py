"""Evidence for a month's report on a fleet: its size, and its average worked out again without any extra."""

import argparse
import gzip
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from harness import TOPIC, Verdicts

import logferry.spark
from logferry import Node

START = datetime(2026, 3, 1)
BATCH = 360

_WITHOUT_EXTRAS = (
    "import runpy, sys; sys.modules.update(pyarrow=None, pyspark=None, pandas=None, deltalake=None); "
    "runpy.run_module('logferry', run_name='__main__')"
)


def hours_of(station: int, hours: range) -> Iterator[list[dict[str, object]]]:
    noise, celsius, hpa, wind = random.Random(station), 9.0, 1013.0, 4.0
    for hour in hours:
        batch = []
        for step in range(BATCH):
            celsius, hpa = celsius + noise.gauss(0, 0.03), hpa + noise.gauss(0, 0.02)
            wind = abs(0.9 * wind + noise.gauss(0.4, 0.5))
            moment = (START + timedelta(hours=hour, seconds=step * 3600 // BATCH)).isoformat()
            values = round(celsius, 2), round(hpa, 1), round(wind, 1), noise.randrange(55, 62)
            batch.append(
                dict(zip(("time", "celsius", "hpa", "wind", "humidity"), (moment, *values), strict=True))
            )
        yield batch


def fill(folder: Path, stations: int, days: int) -> int:
    """With an hour more on either side. Returns the size of the report's rows as one CSV file under gzip."""
    with Node(folder / "hub") as hub, gzip.open(folder / "rows.csv.gz", "wt") as csv:
        for number in range(stations):
            with Node(folder / f"station{number}", join=hub.invite()) as station:
                for hour, batch in enumerate(hours_of(number, range(-1, 24 * days + 1)), -1):
                    station.log(TOPIC).extend(batch, batch=True)
                    if 0 <= hour < 24 * days:
                        csv.writelines(",".join(map(str, record.values())) + "\n" for record in batch)
                station.checkpoint()
                station.bundle(folder / "stick", plain=True)
            hub.import_file(folder / "stick")
            hub.export(folder / "lake")
    return (folder / "rows.csv.gz").stat().st_size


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
            values = [json.loads(line)["data"]["celsius"] for line in records]
    again = math.fsum(values) / len(values)
    print(f"the report's average is {mean:.12f}, and the evidence's {again:.12f}")
    print(f"the file has {written.size:,} bytes, and the CSV under gzip {gzipped:,}")
    verdicts.at_most("records that one has and the other lacks", abs(len(values) - count), 0)
    verdicts.at_most("difference of the averages, in billionths", abs(again - mean) * 1e9, 1)
    verdicts.at_most("size, as a multiple of the CSV's under gzip", written.size / gzipped, 1.5)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
