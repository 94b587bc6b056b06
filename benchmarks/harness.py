"""What the benchmarks share: filled homes, nodes in processes of their own, and verdicts."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import tomlkit

from logferry import Node
from logferry.formats.bamboo import digest
from logferry.formats.keys import KeyPair, is_signed_by
from logferry.replica.author import Author
from logferry.store import Store

TOPIC = "readings"
LOGFERRY = [sys.executable, "-m", "logferry"]

_SYNC = """
import dataclasses, json, sys, time
from logferry import Node
import logferry.node.net.background, logferry.node.ops.sync, logferry.node.ssb.one_shot

with Node(sys.argv[1]) as node:
    started, cpu = time.perf_counter(), time.process_time()
    result = node.sync(sys.argv[2])
    span = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu}
    print(json.dumps(dataclasses.asdict(result) | span), flush=True)
    sys.stdin.read()  # while its processes are measured
"""


def author_key(number: int) -> KeyPair:
    return KeyPair(random.Random(number).randbytes(32))


def follower(home: Path, **settings: object) -> Path:
    with Node(home) as node:
        node.follow(TOPIC)
    config = home / "config.toml"
    config.write_text(tomlkit.dumps(tomllib.loads(config.read_text()) | settings))
    return home


def filled(home: Path, logs: int, entries: int, size: int) -> Path:
    """A hub that holds one log from each of `logs` authors, with payloads that do not compress."""
    noise = random.Random(0)
    with closing(Store(follower(home))) as store, store.transaction():
        for number in range(logs):
            author = Author(store, author_key(number), TOPIC, time.time())
            author.extend(noise.randbytes(size) for _ in range(entries))
    return home


@contextmanager
def serving(home: Path, *flags: str, reader: bool = True) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yields a ticket, by default a reader's, and the process."""
    command = [*LOGFERRY, "serve", "--home", str(home), "--listen", "127.0.0.1:0", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            assert process.stdout.readline()
            with Node(home) as node:
                ticket = node.invite(reader=reader)
            yield ticket, process
        finally:
            process.terminate()


def sync_command(home: Path, ticket: str) -> list[str]:
    return [sys.executable, "-c", _SYNC, str(home), ticket]


def timed_sync(home: Path, ticket: str) -> dict[str, float]:
    """One sync in a new process. The span runs from connecting until both sides have committed."""
    with subprocess.Popen(
        sync_command(home, ticket), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        result = json.loads(process.stdout.readline())
        result["cpu_seconds"] += sum(map(cpu_seconds, _children(process.pid)))
        return dict(result, peak_mib=peak_mib(process))


def peak_mib(process: subprocess.Popen[bytes] | None = None) -> float:
    """Of this process alone, or of another with those that it has started."""
    return sum(map(_peak_mib, [process.pid, *_children(process.pid)] if process else [os.getpid()]))


def cpu_seconds(pid: int) -> float:
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def medians(runs: list[dict[str, float]], *keys: str) -> dict[str, float]:
    return {key: median(run[key] for run in runs) for key in keys}


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _children(pid: int) -> list[int]:
    found = []
    for other in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            found += [other] * (_stat(other)[1] == str(pid))
    return found


def _peak_mib(pid: int) -> float:
    # Not `getrusage`, whose peak a child inherits from the process that started it.
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def signature_rate(count: int = 10_000) -> float:
    """Signatures that this machine checks in a second, on all its cores."""
    key, message, cores = author_key(0), bytes(170), os.cpu_count() or 1
    signature = key.sign(message)

    def check_many(_: int) -> bool:
        return all(is_signed_by(key.public, message, signature) for _ in range(count))

    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        assert all(pool.map(check_many, range(cores)))
    return cores * count / (time.perf_counter() - started)


def store_rate(size: int) -> float:
    """Entries a second that one thread can hash and put into SQLite, flushing each megabyte, and nothing else."""
    payload, group = os.urandom(size), max(1, (1 << 20) // (size + 250))
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, "db"))) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (a, b)")
        started = time.perf_counter()
        for _ in range(50):
            rows = ((digest(digest(payload) * 4) * 4, payload) for _ in range(group))
            db.executemany("INSERT INTO t VALUES (?, ?)", rows)
            db.commit()
        return 50 * group / (time.perf_counter() - started)


def print_share(what: str, rate: float, ceiling_name: str, ceiling: float) -> None:
    print(f"  {what} reaches {rate / ceiling:.0%} of {ceiling_name}, {ceiling:,.0f} a second")


class Verdicts:
    """Prints each figure beside its target."""

    def __init__(self) -> None:
        self.missed = 0
        self.speedups: list[tuple[str, float]] = []

    def faster(self, what: str, than: str, multiple: float, target: float) -> None:
        self.speedups.append((f"{what}, against {than}", multiple))
        self.at_least(f"{what}: rate, as a multiple of {than}'s", multiple, target)

    def at_least(self, what: str, figure: float, target: float) -> None:
        self._print(what, figure, f"at least {target:,g}", figure >= target)

    def at_most(self, what: str, figure: float, target: float) -> None:
        self._print(what, figure, f"at most {target:,g}", figure <= target)

    def under(self, what: str, figure: float, target: float) -> None:
        self._print(what, figure, f"under {target:,g}", figure < target)

    def _print(self, what: str, figure: float, target: str, is_met: bool) -> None:
        self.missed += not is_met
        print(f"{what:<66} {figure:>12,.2f}   {target:<16} {'met' if is_met else 'MISSED'}", flush=True)
