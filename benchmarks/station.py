"""`collect` under abuse, beside a Mosquitto bridge, and what it costs a station. Name the parts to run, or none.

In the soak a writer rotates, compresses, truncates and tears lines, and publishes to Mosquitto, while `collect`,
the broker and the hub are stopped at random. `collect` and the hub get `kill -9`. The broker gets SIGTERM,
since Mosquitto itself saves its queue only then, or by a timer.

The bridge runs over TLS at QoS 1. Bytes are those of TCP's payload in both directions, once a link is up.
"""

import argparse
import gzip
import itertools
import json
import logging
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from harness import LOGFERRY, TOPIC, Verdicts, cpu_seconds, follower, peak_mib, serving, timed_sync
from paho.mqtt import client, enums

from logferry.replica.author import Author
from logferry.store import Store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from logferry import Node
from logferry.records import Options
from logferry.sources.files import Files

from support.broker import Broker, certified
from support.commands import eventually, json_lines, run
from support.stations import data_of, rejects_of

HEADER = "time,n,celsius\n"


def row(n: int) -> str:
    return f"2024-01-31T10:{n // 60 % 60:02}:{n % 60:02}Z,{n},20.5\n"


def started(home: Path, *arguments: object) -> subprocess.Popen[bytes]:
    command = [*LOGFERRY, *map(str, arguments), "--home", home]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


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
    address = f"127.0.0.1:{free_port()}"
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
            query = f"SELECT data.n, data.m, NULL AS line FROM {TOPIC}"
            query += " UNION ALL SELECT NULL, NULL, line FROM logferry_rejects"
            data = json_lines(run("sql", folder / "lake", query, "--json").stdout)
            rejects = [each["line"] for each in data if each.get("line") is not None]
    lines, messages = (Counter(each[key] for each in data if each.get(key) is not None) for key in "nm")
    assert lines == Counter(writer.good), (lines - Counter(writer.good), Counter(writer.good) - lines)
    assert sorted(rejects) == sorted(writer.torn), set(rejects) ^ set(writer.torn)
    assert messages.keys() == set(range(published)), set(range(published)) - messages.keys()
    print(
        f"{kills} stops: each of {len(writer.good):,} good lines once, all {len(writer.torn):,} torn ones in the "
        f"rejects, and all {published:,} messages, of which {messages.total() - published:,} came twice"
    )


def written_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def readings(count: int) -> Iterator[str]:
    """One a second, of about 88 bytes, whose values drift."""
    random, values = Random(1), [20.5, 60.0, 1013.2]
    for second in range(count):
        values = [round(value + random.gauss(0, 0.1), 2) for value in values]
        now = datetime.fromtimestamp(1_700_000_000 + second, UTC).strftime("%FT%TZ")
        reading = {"time": now, **dict(zip(("celsius", "humidity", "pressure"), values, strict=True))}
        yield json.dumps(reading, separators=(",", ":"))


class Meter(threading.Thread):
    """Passes connections on to a port, and counts their bytes."""

    def __init__(self, port: int) -> None:
        super().__init__(daemon=True)
        self._server, self._target = socket.create_server(("127.0.0.1", 0)), port
        self.port, self.bytes = self._server.getsockname()[1], 0
        self.start()

    def run(self) -> None:
        other: dict[socket.socket, socket.socket] = {}
        while True:
            ready = select.select([self._server, *other], [], [])[0][0]
            with suppress(OSError):
                if ready is self._server:
                    near, far = ready.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                    other |= {near: far, far: near}
                    continue
                if data := ready.recv(1 << 16):
                    self.bytes += len(data)
                    other[ready].sendall(data)
                    continue
            if ready in other:
                other.pop(partner := other.pop(ready)).close()
                partner.close()


class Bridge:
    """A station's broker, which passes `site/#` on to a remote one."""

    def __init__(self, folder: Path, is_metered: bool) -> None:
        for name in ("local", "remote"):
            (folder / name).mkdir()
        key, self._certificate = certified(folder)
        unbounded = ["allow_anonymous true", "max_queued_messages 0"]
        self.remote = Broker(folder / "remote", f"keyfile {key}", f"certfile {self._certificate}", *unbounded)
        self.meter = Meter(self.remote.port) if is_metered else None
        self.local = Broker(
            folder / "local",
            *unbounded,
            "connection uplink",
            f"address 127.0.0.1:{(self.meter or self.remote).port}",
            f"bridge_cafile {self._certificate}",
            "notifications false",
            "topic site/# out 1",
        )

    def listen(self, filter: str, stack: ExitStack) -> list[float]:
        """When each such message reaches the remote broker."""
        times, is_ready = list[float](), threading.Event()
        listener = client.Client(enums.CallbackAPIVersion.VERSION2)
        listener.tls_set(str(self._certificate))
        listener.on_message = lambda *_: times.append(time.perf_counter())
        listener.on_subscribe = lambda *_: is_ready.set()
        listener.connect("127.0.0.1", self.remote.port)
        listener.subscribe(filter, 1)
        listener.loop_start()
        stack.callback(listener.loop_stop)
        assert is_ready.wait(20)
        return times


def link(folder: Path, verdicts: Verdicts, batches: int, every: float) -> None:
    """The same readings go to the bridge, to a station that reads a file, and to one that reads the local broker."""
    bridge, path = Bridge(folder, True), folder / "data.jsonl"
    first, *rest = readings(round((batches + 2) * every) + 10)
    with ExitStack() as stack:
        stack.enter_context(bridge.remote)
        arrived = bridge.listen("site/#", stack)
        stack.enter_context(bridge.local).publish("site/a", first, retain=True)
        path.write_text(first + "\n")
        hubs, meters = {}, {"the bridge": bridge.meter}
        for name, source in (("a file", path), ("MQTT", bridge.local.source("site/#"))):
            meters[name] = meter = Meter(port := free_port())
            home = follower(folder / f"hub of {name}")
            hub = Node(home, listen=f"127.0.0.1:{port}", advertise=f"127.0.0.1:{meter.port}")
            hubs[name] = stack.enter_context(hub)
            Node(folder / name, join=hub.ticket).close()
            collect = ["collect", TOPIC, source]
            assert started(folder / name, *collect, "--once").wait() == 0
            process = stack.enter_context(started(folder / name, *collect, "--every", every))
            stack.callback(process.terminate)
        eventually(lambda: arrived and all(data_of(hub, "checkpoints") for hub in hubs.values()))
        before, begun = {name: meter.bytes for name, meter in meters.items()}, time.monotonic()
        spent: dict[str, float] = {}  # for each reading, over whole batches
        for second, reading in enumerate(rest):
            closed = {
                name: records
                for name, hub in hubs.items()
                if (records := list(hub.read(TOPIC)))[-1].seq > batches
            }
            time.sleep(max(0.3 * bool(closed), begun + second - time.monotonic()))  # also for the receipt
            for name in closed.keys() - spent.keys():
                spent[name] = (meters[name].bytes - before[name]) / (len(closed[name]) - 1)
            if len(spent) == len(hubs):
                break
            bridge.local.publish("site/a", reading)
            with path.open("a") as file:
                print(reading, file=file)
        spent["the bridge"] = (bridge.meter.bytes - before["the bridge"]) / (len(arrived) - 1)
    print("bytes for each reading:", ", ".join(f"{name} {size:.1f}" for name, size in spent.items()))
    for name in hubs:
        verdicts.at_least(
            f"the bridge's bytes, as a multiple of collect's from {name}",
            spent["the bridge"] / spent[name],
            8,
        )


def drain(folder: Path, verdicts: Verdicts, count: int) -> None:
    """The station's backlog is in batches of 60, and its hub commits them. The remote broker keeps nothing."""
    bridge, backlog = Bridge(folder, False), list(readings(count))
    with bridge.local:
        bridge.local.publish("site/edge", backlog[0])
        bridge.local.publish("site/a", *backlog[1:-1])
        bridge.local.publish("site/edge", backlog[-1])
    with bridge.remote, ExitStack() as stack:
        edges = bridge.listen("site/edge", stack)
        with bridge.local:
            eventually(lambda: len(edges) == 2, 600)
    theirs = edges[1] - edges[0]
    with serving(follower(folder / "hub")) as (ticket, _):
        with Node(folder / "station", join=ticket) as node, node._home.writing() as store:
            author = Author(store, node._home.key, TOPIC, time.time())
            for at in range(0, count, 60):
                author.extend(map(str.encode, backlog[at : at + 60]), batch=True)
        ours = timed_sync(folder / "station", ticket)["seconds"]
    with Node(folder / "hub") as hub:
        assert len(data_of(hub)) == count
    print(f"readings a second, of {count:,}: the bridge {count / theirs:,.0f}, logferry {count / ours:,.0f}")
    verdicts.faster("draining a backlog", "the bridge", theirs / ours, 10)


def cost(folder: Path, verdicts: Verdicts, batches: int, every: float) -> None:
    """Of one reading a second from a file, with a live link to a hub."""
    (path := folder / "data.csv").write_text(HEADER + row(0))
    with Node(follower(folder / "hub"), listen="127.0.0.1:0") as hub:
        Node(folder / "station", join=hub.ticket).close()
        with started(folder / "station", "collect", TOPIC, path, "--every", every) as process:
            eventually(lambda: data_of(hub) and data_of(hub, "checkpoints"))
            cpu, written = cpu_seconds(process.pid), written_bytes(process.pid)
            for n in range(1, (seconds := round(batches * every) + 1) + 1):
                with path.open("a") as file:
                    file.write(row(n))
                time.sleep(1)
            verdicts.under("a station's memory, MiB", peak_mib(process), 60)
            verdicts.under("its share of a core, %", (cpu_seconds(process.pid) - cpu) / seconds * 100, 1)
            written = written_bytes(process.pid) - written
            assert written, "this file system counts no writes; set TMPDIR to a folder on a disk"
            verdicts.under("written for each batch, kB", written / batches / 1000, 200)
            process.terminate()


class _Forgetful:
    def remembered(self, prefix: str) -> dict[str, bytes]:
        return {}

    def sign(self, batches: object, changes: object) -> None:
        pass


def passes(folder: Path, verdicts: Verdicts) -> None:
    """Each reads 60 new rows. The commit, which is the same for both, is left out."""
    sources, seconds = {}, {0: list[float](), 2000: list[float]()}
    for old_files in seconds:
        (logs := folder / str(old_files)).mkdir()
        for day in range(old_files + 1):
            (path := logs / f"{day:05}.csv").write_text(HEADER + row(day))
        os.utime(logs, (0, 0))
        sources[old_files] = path, Files([str(logs)], Options(), _Forgetful())
    for turn, old_files in itertools.product(range(200), seconds):
        path, files = sources[old_files]
        with path.open("a") as file:
            file.writelines(map(row, range(60 * turn, 60 * turn + 60)))
        begun = time.process_time()
        files.collect()
        seconds[old_files].append(time.process_time() - begun)
    one, many = (sum(each[1:]) / len(each[1:]) for each in seconds.values())
    print(f"a pass: {one * 1000:.2f} ms with one file, and {many * 1000:.2f} ms beside 2,000 old ones")
    verdicts.at_most("a pass beside 2,000 old files, as a multiple", many / one, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="soak|link|drain|cost|passes")
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-sql", action="store_true", help="read the hub's home, and not its lake")
    parser.add_argument("--batches", type=int, default=2, help="over which bytes and cost are taken")
    parser.add_argument("--every", type=float, default=60)
    parser.add_argument("--backlog", type=int, default=100_000)
    options, verdicts = parser.parse_args(), Verdicts()
    logging.getLogger("logferry").setLevel(logging.ERROR)
    parts = {
        "soak": lambda folder: soak(folder, options.kills, options.seed, not options.no_sql),
        "link": lambda folder: link(folder, verdicts, options.batches, options.every),
        "drain": lambda folder: drain(folder, verdicts, options.backlog),
        "cost": lambda folder: cost(folder, verdicts, options.batches, options.every),
        "passes": lambda folder: passes(folder, verdicts),
    }
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
    sys.exit(bool(verdicts.missed))


if __name__ == "__main__":
    main()
