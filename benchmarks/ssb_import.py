"""Peak memory of importing an SSB archive, and one ten times as long. Needs Node.js, to write the archives."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Verdicts, signature_rate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.node_js import PEERS, installed

NOISE = 1.1  # between two runs of one import, as threads take turns

_IMPORT = """
import json, sys, time
from logferry import Node

with Node(sys.argv[1]) as node:
    started = time.perf_counter()
    result = node.import_file(sys.argv[2], format="ssb")
    seconds = time.perf_counter() - started
peak_kib = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(json.dumps({"stored": result.stored, "seconds": seconds, "peak_mib": peak_kib / 1024}))
"""


def corpus(folder: Path, feeds: int, length: int, seed: int) -> Path:
    path = folder / f"corpus-{feeds}-{length}-{seed}.jsonl"
    if not path.exists():
        command = ["node", installed(PEERS / "ssb") / "corpus.js", str(feeds), str(length), str(seed)]
        with path.with_suffix(".unfinished").open("wb") as file:
            subprocess.run(command, stdout=file, check=True)
        path.with_suffix(".unfinished").replace(path)
    return path


def measure(work: Path, parts: list[Path], expected: int) -> float:
    archive = work / f"{expected}.jsonl"
    with archive.open("wb") as file:
        file.writelines(part.read_bytes() for part in parts)
    run = json.loads(subprocess.check_output([sys.executable, "-c", _IMPORT, work / str(expected), archive]))
    assert run["stored"] == expected, run
    print(
        f"{expected:>10,} messages, {archive.stat().st_size / 1e6:,.0f} MB: {run['seconds']:.1f} s, "
        f"{expected / run['seconds']:,.0f} a second, peak {run['peak_mib']:.1f} MiB",
        flush=True,
    )
    return float(run["peak_mib"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feeds", type=int, default=100)
    parser.add_argument("--messages", type=int, default=1000, help="in each feed")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the generated corpora here")
    options, verdicts = parser.parse_args(), Verdicts()
    with tempfile.TemporaryDirectory() as work:
        cache = options.cache or Path(work)
        cache.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # ten seeds, since they can be signed side by side
            parts = list(pool.map(lambda n: corpus(cache, options.feeds, options.messages, n), range(1, 11)))
        print(f"this machine checks {signature_rate():,.0f} signatures a second", flush=True)
        count = options.feeds * options.messages
        small, large = measure(Path(work), parts[:1], count), measure(Path(work), parts, 10 * count)
    verdicts.at_most("peak memory, ten times the corpus over the corpus", large / small, NOISE)
    return verdicts.missed


if __name__ == "__main__":
    sys.exit(main())
