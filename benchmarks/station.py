"""`collect` under abuse, and what it costs a station.

In the soak a writer rotates, compresses, truncates and tears lines, and publishes to Mosquitto, while `collect`,
the broker and the hub are stopped at random. `collect` and the hub get `kill -9`. The broker gets SIGTERM,
since Mosquitto itself saves its queue only then, or by a timer.
"""

import argparse
import gzip
import itertools
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

from harness import LOGFERRY, TOPIC, cpu_seconds, follower, peak_mib

from logferry.store import Store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from logferry import Node
from logferry.records import Options
from logferry.sources.files import Files

from support.broker import Broker
from support.commands import eventually, json_lines, run
from support.stations import rejects_of

HEADER = "time,n,celsius\n"


def row(n: int) -> str:
    return f"2024-01-31T10:{n // 60 % 60:02}:{n % 60:02}Z,{n},20.5\n"


def started(home: Path, *arguments: object) -> subprocess.Popen[bytes]:
    command = [*LOGFERRY, *map(str, arguments), "--home", home]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


class Writer:
    def __init__(self, path: Path, random: Random) -> None:
        self.good, self.torn = list[int](), list[str]()
        self._path, self._random, self._numbers = path, random, itertools.count()
        path.write_text(HEADER)

    def step(self) -> None:
        random, path = self._random, self._path
        with path.open("a") as file:
            for n in itertools.islice(self._numbers, random.randint(1, 20)):
                if random.random() < 0.03:
                    self.torn.append(row(n).rpartition(",")[0] + random.choice(["", ',"', "\0\0\0,x,y,z"]))
                    file.write(self.torn[-1] + "\n")
                else:
                    self.good.append(n)
                    file.write(row(n))
        if random.random() < 0.15:
            random.choice([shutil.copy, os.rename])(
                path, old := path.with_name(f"data.csv.{next(self._numbers)}")
            )
            path.write_text(HEADER)
            if random.random() < 0.5:
                Path(f"{old}.gz").write_bytes(gzip.compress(old.read_bytes()))
                old.unlink()

    def finish(self) -> None:
        for path in self._path.parent.iterdir():
            os.utime(path, (0, 0))  # as if an hour had passed, so that an open quote counts as torn


def soak(folder: Path, kills: int, seed: int, by_sql: bool) -> None:
    (folder / "logs").mkdir()
    random, hub, station = Random(seed), follower(folder / "hub"), folder / "station"
    writer, broker, published = Writer(folder / "logs/data.csv", random), Broker(folder), 0
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with Node(hub, advertise=address) as node:
        Node(station, join=node.ticket).close()
    collect = ["collect", TOPIC, folder / "logs/data.csv", broker.source("site/#")]
    commands = {hub: ["serve", "--listen", address], station: [*collect, "--every", 0.05]}

    def wait_for_work() -> None:
        """Or most kills would hit a process that is still starting, while the broker's queue overflows."""
        with closing(Store(station)) as store:
            before = store.last_arrival()
            eventually(lambda: writer.step() or time.sleep(0.1) or store.last_arrival() > before)

    with broker, ExitStack() as stack:
        running = {hub: started(hub, *commands[hub])}
        stack.callback(lambda: [(process.kill(), process.wait()) for process in running.values()])
        subprocess.run([*LOGFERRY, *map(str, collect), "--once", "--home", station], capture_output=True)
        running[station] = started(station, *commands[station])
        for _ in range(kills):
            wait_for_work()
            for _ in range(random.randint(1, 5)):
                writer.step()
                broker.publish("site/a", *(f'{{"m":{m}}}' for m in range(published, published + 3)))
                published += 3
                time.sleep(random.uniform(0, 0.2))
            if (victim := random.choice([station, station, hub, None])) is None:
                broker.__exit__()
                broker.__enter__()
            else:
                assert running[victim].poll() is None, f"{commands[victim][0]} has ended by itself"
                running[victim].kill()
                running[victim].wait()
                running[victim] = started(victim, *commands[victim])
        (last := running.pop(station)).kill()
        last.wait()
        writer.finish()
        eventually(lambda: started(station, *collect, "--once").wait() == 0)
    with Node(hub) as node:
        data, rejects = (
            [record.data for record in node.read(TOPIC)],
            [each["line"] for each in rejects_of(node)],
        )
        if by_sql:
            node.export(folder / "lake")
            data = json_lines(
                run("sql", folder / "lake", f"SELECT data.n, data.m FROM {TOPIC}", "--json").stdout
            )
    lines, messages = (Counter(each[key] for each in data if each.get(key) is not None) for key in "nm")
    assert lines == Counter(writer.good), (lines - Counter(writer.good), Counter(writer.good) - lines)
    assert set(rejects) == set(writer.torn), set(rejects) ^ set(writer.torn)
    assert messages.keys() == set(range(published)), set(range(published)) - messages.keys()
    print(
        f"{kills} stops: each of {len(writer.good):,} good lines once, all {len(writer.torn):,} torn ones in the "
        f"rejects, and all {published:,} messages, of which {messages.total() - published:,} came twice"
    )


def written_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def cost(folder: Path, batches: int, every: float) -> None:
    """Of one reading a second from a file, with a live link to a hub."""
    (path := folder / "data.csv").write_text(HEADER + row(0))
    with Node(follower(folder / "hub"), listen="127.0.0.1:0") as hub:
        Node(folder / "station", join=hub.ticket).close()
        with started(folder / "station", "collect", TOPIC, path, "--every", every) as process:
            eventually(lambda: hub.status()["records"])
            cpu, written = cpu_seconds(process.pid), written_bytes(process.pid)
            for n in range(1, (seconds := round(batches * every) + 1) + 1):
                with path.open("a") as file:
                    file.write(row(n))
                time.sleep(1)
            print(
                f"a station: {peak_mib(process):.0f} MiB, {(cpu_seconds(process.pid) - cpu) / seconds:.2%} of a core, "
                f"{(written_bytes(process.pid) - written) / batches / 1000:.0f} kB written for each batch"
            )
            process.terminate()


class _Forgetful:
    remembered = dict

    def sign(self, batches: object, changes: object) -> None:
        pass


def pass_seconds(folder: Path, old_files: int) -> float:
    """Of reading 60 new rows, without the commit, which is the same for both."""
    folder.mkdir()
    for day in range(old_files + 1):
        (path := folder / f"{day:05}.csv").write_text(HEADER + row(day))
    os.utime(folder, (0, 0))
    (files := Files([str(folder)], Options(), _Forgetful())).collect()
    begun = time.process_time()
    for _ in range(50):
        with path.open("a") as file:
            file.writelines(map(row, range(60)))
        files.collect()
    return (time.process_time() - begun) / 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300, help="0 leaves the soak out")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-sql", action="store_true", help="read the hub's home, and not its lake")
    parser.add_argument(
        "--batches", type=int, default=2, help="over which the cost is taken; 0 leaves that out"
    )
    parser.add_argument("--every", type=float, default=60)
    options = parser.parse_args()
    logging.getLogger("logferry").setLevel(logging.ERROR)
    if options.kills:
        with tempfile.TemporaryDirectory() as folder:
            soak(Path(folder), options.kills, options.seed, not options.no_sql)
    with tempfile.TemporaryDirectory() as folder:
        if options.batches:
            cost(Path(folder), options.batches, options.every)
            one, many = pass_seconds(Path(folder, "one"), 0), pass_seconds(Path(folder, "many"), 2000)
            print(
                f"a pass: {one * 1000:.1f} ms with one file, and {many * 1000:.1f} ms beside 2,000 old ones"
            )


if __name__ == "__main__":
    main()
