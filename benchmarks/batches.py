"""What batches cost on a link, a stick and a disk, beside gzip; and how quick they are, beside plain entries."""

import argparse
import gzip
import itertools
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness import LOGFERRY, TOPIC, follower, peak_mib, serving, timed_sync
from replication import HYPERCORE, has_hypercore

from logferry import Node, records

DAY = 1440


def size_of(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file())


def wait_until(condition) -> None:
    while not condition():
        time.sleep(0.05)


def show_bytes(work: str, measured: float, gzipped: float | None, target: int) -> None:
    beside = f"{gzipped:,.0f}" if gzipped else ""
    print(f"{work:48} {measured:9,.0f} {beside:>9} {target:9,}  {'met' if measured <= target else 'MISSED'}")


def bytes_table(folder: Path, csv: Path) -> None:
    header, *lines = csv.read_bytes().splitlines(keepends=True)
    with records.read_file(csv, records.Options()) as source:
        readings = list(source)
    unused = iter(zip(readings, lines, strict=True))

    def append(count: int) -> int:
        """Returns what gzip makes of the same rows."""
        taken = list(itertools.islice(unused, count))
        station.log(TOPIC).extend([reading for reading, _ in taken], batch=True)
        return len(gzip.compress(header + b"".join(line for _, line in taken))) if count else 0

    def sync(ticket: str | None = None) -> int:
        return (result := station.sync(ticket)).bytes_in + result.bytes_out

    def live_bytes() -> int:
        wait_until(lambda: hub.status()["entries"] == station.status()["entries"])
        time.sleep(0.5)  # for the acknowledgement
        return (traffic := station._traffic()).bytes_in + traffic.bytes_out

    print(f"{'bytes':48} {'logferry':>9} {'gzip':>9} {'target':>9}")
    with Node(follower(folder / "hub"), listen="127.0.0.1:0") as hub:
        with Node(folder / "station", join=hub.ticket) as station:
            append(60)
            sync()
            for count, target in ((0, 750), (1, 1300), (60, 2400), (DAY, 17_000)):
                gzipped = append(count)
                show_bytes(f"a sync of {count:,} readings", sync(), gzipped, target)
            with Node(folder / "carrier", join=hub.ticket, listen="127.0.0.1:0") as carrier:
                carrier.follow(TOPIC)
                append(1)
                sync(carrier.ticket)
                gzipped = append(DAY)
                show_bytes("1,440 readings to a carrier, sealed", sync(carrier.ticket), gzipped, 19_000)
            station.connect(hub.ticket)
            append(1)
            before, gzipped = live_bytes(), append(60)
            show_bytes("60 readings on a live link", live_bytes() - before, gzipped, 1400)
        Node(folder / "kept", join=hub.ticket).close()
        empty, count = size_of(folder / "kept", "*"), len(readings) // DAY * DAY
        with Node(folder / "kept") as station:
            unused = iter(zip(readings, lines, strict=True))
            gzipped = sum(append(DAY) for _ in range(count // DAY)) / count
            station.bundle(folder / "stick")
        with Node(follower(folder / "exporter")) as exporter, Node(folder / "kept") as station:
            station.bundle(folder / "plain", plain=True)
            exporter.import_file(folder / "plain")
            exporter.export(folder / "lake")
    for work, size, target in (
        ("a stick", (folder / "stick").stat().st_size, 14),
        ("a home, beyond an empty one", size_of(folder / "kept", "*") - empty, 20),
        ("the lake's segments", size_of(folder / "lake", "*.parquet"), 20),
    ):
        show_bytes(f"{work}, per reading", size / count, gzipped, target)


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak of its memory in MiB."""
    started = time.perf_counter()
    peak = 0.0
    with subprocess.Popen([*LOGFERRY, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # it has just ended
                peak = max(peak, peak_mib(process))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, peak


def measure(
    folder: Path, csv: Path, count: int, flags: list[str], audits: bool
) -> dict[str, tuple[float, float]]:
    """Seconds and peak memory of each kind of work, on so many readings."""
    folder.mkdir()
    header, *lines = csv.read_bytes().splitlines(keepends=True)
    with records.read_file(csv, records.Options()) as source:
        readings = [reading + b"\n" for reading in source]
    results = {}
    for kind, start, rows in (("csv", header, lines), ("jsonl", b"", readings)):
        with (file := folder / f"input.{kind}").open("wb") as output:
            output.write(start)
            output.writelines(itertools.islice(itertools.cycle(rows), count))
        results[f"append of {kind}"] = timed("append", TOPIC, file, *flags, "--home", follower(folder / kind))
        file.unlink()
    with serving(folder / "jsonl"), Node(folder / "jsonl") as hub:
        with Node(folder / "reader", join=(ticket := hub.invite(reader=True))) as reader:
            reader.follow(TOPIC)
        synced = timed_sync(folder / "reader", ticket)
        results["first sync"] = synced["seconds"], synced["peak_mib"]
        results["blocks"] = synced["received"], synced["bytes_in"] // synced["received"]
        if audits:
            hub.export(folder / "lake")
    if audits:
        results["full audit"] = timed("audit", folder / "lake")
    return results


def speed_table(folder: Path, csv: Path, count: int, plain_count: int, audits: bool) -> None:
    plain = measure(folder / "unbatched", csv, plain_count, [], audits)
    tenth = measure(folder / "tenth", csv, count // 10, ["--batch"], audits)
    whole = measure(folder / "whole", csv, count, ["--batch"], audits)
    print(
        f"\n{'records a second':18} {'plain':>9} {'batches':>11} {'times':>6} {'target':>6}  for ten times the records"
    )
    for work, target in (
        ("append of csv", 4),
        ("append of jsonl", 4),
        ("first sync", 50),
        ("full audit", 10),
    ):
        if work in whole:
            slow, quick = plain_count / plain[work][0], count / whole[work][0]
            print(
                f"{work:18} {slow:9,.0f} {quick:11,.0f} {quick / slow:6.1f} {target:6}  "
                f"{whole[work][0] / tenth[work][0]:.1f} times the time, "
                f"{tenth[work][1]:.0f} to {whole[work][1]:.0f} MiB"
            )
    if has_hypercore():
        blocks = {"BASELINE_BLOCKS": "{} {}".format(*whole["blocks"])}
        output = subprocess.check_output(
            ["node", "baseline.js", "batches"], cwd=HYPERCORE, env=os.environ | blocks
        )
        rate = json.loads(output)["entries_per_s"] * count / whole["blocks"][0]
        print(f"Hypercore, with as many blocks of the same size, syncs {rate:,.0f} records a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="readings with a header; at least 3,100 rows")
    parser.add_argument("--records", type=int, default=2_000_000, help="for the speeds; 0 leaves them out")
    parser.add_argument(
        "--plain-records", type=int, help="for the speeds without batches; by default as many"
    )
    parser.add_argument("--no-audit", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bytes_table(Path(folder), options.csv)
        if count := options.records:
            speed_table(
                Path(folder), options.csv, count, options.plain_records or count, not options.no_audit
            )


if __name__ == "__main__":
    main()
