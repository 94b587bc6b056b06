"""`logferry append` as a whole process: of a large file, and of one record as cron would run it."""

import compileall
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import TOPIC, Verdicts, author_key, follower

import logferry

RECORDS = 100_000
COMMAND = Path(sys.executable).with_name("logferry")


def seconds(*command: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def signing_rate(count: int = 10_000) -> float:
    key, started = author_key(0), time.perf_counter()
    for _ in range(count):
        key.sign(bytes(170))
    return count / (time.perf_counter() - started)


def measure(verdicts: Verdicts, runs: int) -> None:
    compileall.compile_dir(Path(logferry.__file__).parent, quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = [
            json.dumps({"n": n, "celsius": n % 400 / 10, "note": "x" * 160}) + "\n" for n in range(RECORDS)
        ]
        (folder / "many.jsonl").write_text("".join(lines))
        (folder / "one.jsonl").write_text(lines[0])
        ceilings, rates = [], []
        for run in range(runs):
            append = COMMAND, "append", "--home", follower(folder / str(run)), TOPIC
            ceilings.append(signing_rate())
            rates.append(RECORDS / seconds(*append, folder / "many.jsonl"))
        pairs = [
            (seconds(*append, folder / "one.jsonl"), seconds(sys.executable, "-c", "pass"))
            for _ in range(7 * runs)
        ]
    rate, ceiling, one, bare = map(median, (rates, ceilings, *zip(*pairs, strict=True)))
    print(f"append: {rate:,.0f} records/s of a file; one thread signs {ceiling:,.0f}/s")
    print(f"  one record: {one * 1e3:.0f} ms; `python -c pass`: {bare * 1e3:.1f} ms")
    verdicts.at_least("append of a file: share of the one-thread signing rate", rate / ceiling, 0.5)
    verdicts.under("append of one record: multiple of `python -c pass`", one / bare, 12)
