"""A first sync over loopback TCP, beside Hypercore: the same work and span, runs interleaved, medians."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import Verdicts, filled, follower, serving, signature_rate, timed_sync

WORKLOADS = {"many": (100, 1000, 200), "long": (1, 100_000, 200), "bulk": (1, 4096, 65_536)}
HYPERCORE = Path(__file__).parent / "hypercore"


def has_hypercore() -> bool:
    if not shutil.which("npm"):
        return False
    command = ["npm", "ci", "--silent", "--no-audit", "--no-fund"]
    return (HYPERCORE / "node_modules").exists() or subprocess.run(command, cwd=HYPERCORE).returncode == 0


def run_hypercore(workload: str) -> dict[str, float]:
    result = json.loads(subprocess.check_output(["node", "baseline.js", workload], cwd=HYPERCORE))
    return {
        "rate": result["entries_per_s"],
        "wire": result["wire_bytes_per_entry"],
        "cpu_seconds": result["fetcher"]["cpu_s"],
        "peak_mib": result["fetcher"]["peak_rss_mib"],
    }


def run_logferry(source: Path, count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, serving(source) as (ticket, _):
        result = timed_sync(follower(Path(folder, "copy")), ticket)
    assert result["received"] == count
    wire = (result["bytes_in"] + result["bytes_out"]) / count
    return result | {"rate": count / result["seconds"], "wire": wire}


def summary(name: str, runs: list[dict[str, float]], size: int) -> dict[str, float]:
    middle = {key: median(run[key] for run in runs) for key in ("rate", "wire", "cpu_seconds", "peak_mib")}
    print(
        f"  {name:<10} {middle['rate']:>7,.0f} entries/s  {middle['rate'] * size / 1e6:>6.1f} MB/s"
        f"  {middle['wire']:>7,.0f} bytes an entry"
        f"  receiver: {middle['cpu_seconds']:.1f} s of CPU, {middle['peak_mib']:.0f} MiB"
    )
    return middle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["many"], help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without Hypercore")
    arguments, verdicts = parser.parse_args(), Verdicts()
    compares = not arguments.alone and has_hypercore()
    if not compares:
        print("Hypercore is left out; it needs Node.js and npm")
    for workload in arguments.workloads:
        logs, entries, size = WORKLOADS[workload]
        ours, theirs, ceilings = [], [], []
        with tempfile.TemporaryDirectory() as folder:
            source = filled(Path(folder, "source"), logs, entries, size)
            for _ in range(arguments.runs):
                ceilings.append(signature_rate())
                ours.append(run_logferry(source, logs * entries))
                if compares:
                    theirs.append(run_hypercore(workload))
        print(f"{workload}: {logs} x {entries:,} entries of {size:,} bytes")
        print(f"  signatures alone, on all cores: {median(ceilings):,.0f}/s")
        we = summary("logferry", ours, size)
        if compares:
            they = summary("Hypercore", theirs, size)
            verdicts.at_least(
                f"{workload}: rate, as a multiple of Hypercore's", we["rate"] / they["rate"], 1.5
            )
        verdicts.under(f"{workload}: receiver's peak memory, MiB", we["peak_mib"], 150)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
