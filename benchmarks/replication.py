"""A first sync over loopback TCP, beside Hypercore: the same work and span, runs interleaved, medians."""

import json
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from harness import (
    Verdicts,
    filled,
    follower,
    medians,
    print_share,
    serving,
    signature_rate,
    store_rate,
    timed_sync,
)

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
    middle = medians(runs, "rate", "wire", "cpu_seconds", "peak_mib")
    print(
        f"  {name:<10} {middle['rate']:>7,.0f} entries/s  {middle['rate'] * size / 1e6:>6.1f} MB/s"
        f"  {middle['wire']:>7,.0f} bytes an entry"
        f"  receiver: {middle['cpu_seconds']:.1f} s of CPU, {middle['peak_mib']:.0f} MiB"
    )
    return middle


def measure(workload: str, verdicts: Verdicts, runs: int, with_peers: bool) -> None:
    logs, entries, size = WORKLOADS[workload]
    is_bulk, results, signatures, stores = workload == "bulk", defaultdict(list), [], []
    with tempfile.TemporaryDirectory() as folder:
        source = filled(Path(folder, "source"), logs, entries, size)
        for _ in range(runs):
            signatures.append(signature_rate())
            stores.append(store_rate(size))
            results["logferry"].append(run_logferry(source, logs * entries))
            if with_peers and has_hypercore():
                results["Hypercore"].append(run_hypercore(workload))
    print(f"{workload}: {logs} x {entries:,} entries of {size:,} bytes")
    middle = {name: summary(name, each, size) for name, each in results.items()}
    ceiling = ("the store rate", median(stores)) if is_bulk else ("the signature rate", median(signatures))
    print_share("logferry", middle["logferry"]["rate"], *ceiling)
    if not (they := middle.get("Hypercore")):
        print("  Hypercore is left out" + "; it needs Node.js and npm" * with_peers)
        return
    verdicts.faster(workload, "Hypercore", middle["logferry"]["rate"] / they["rate"], 1.5 if is_bulk else 3)
    share = middle["logferry"]["peak_mib"] / they["peak_mib"]
    verdicts.under(f"{workload}: receiver's peak memory, as a share of Hypercore's", share, 0.5)
