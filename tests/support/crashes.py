"""`kill -9` at seeded moments of append, sync and export, and what must hold afterwards.

The commands run in real processes, forked from one that has imported everything, so no kill is spent on Python's start.
"""

import json
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager
from hashlib import sha256
from random import Random

from logferry import Node
from logferry.cli import main
from logferry.lake import manifests
from logferry.lake.folder import Folder
from logferry.node.net import redials
from logferry.store import Store

from support.commands import Cli, eventually, json_lines

KINDS = ("append", "sync", "hub", "export")  # "hub" is the other end of a sync
QUERY = "SELECT topic, seq, sha2(payload, 256) AS digest FROM entries"

_ROWS = 100
_BEGUN, _WRITING, _FINISHED = range(3)
_PRELOADED = """cli.app cli.append cli.home_commands cli.link_commands node.background node.syncing lake.export
    store.documents store.feeds"""
_ARROWS_OWN = ["pandas", "pyarrow.compute", "pyarrow.pandas_compat"]  # it imports them on first use


def _run_commands(commands, output, state):
    """In the victim. `state` is shared memory, which outlives it."""
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(os.open(output.with_suffix(".err"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    if commands[0][0] == "export":  # a short one spends most of its time before it touches the lake
        Folder.write = _announced(Folder.write, state)
    else:
        Store.snapshot = _announced(Store.snapshot, state)
        Store.transaction = _announced(Store.transaction, state)
    Store.transaction = _counted(Store.transaction, state)
    redials.FIRST_PAUSE_SECONDS = 0  # a killed hub comes back at another port
    for command in commands:
        sys.argv = ["logferry", *map(str, command), "--json"]
        try:
            main()
        except SystemExit as exit:
            if exit.code:
                raise
        state[_FINISHED] += 1


def _announced(method, state):
    def announced(*arguments):
        state[_BEGUN] = 1
        return method(*arguments)

    return announced


def _counted(transaction, state):
    @contextmanager
    def counted(store):
        state[_WRITING] += 1
        try:
            with transaction(store):
                yield
        finally:
            state[_WRITING] -= 1

    return counted


class Victim:
    def __init__(self, output, *commands):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([f"logferry.{name}" for name in _PRELOADED.split()] + _ARROWS_OWN)
        output.write_text("")
        self.output, self.commands, self.state = output, commands, context.RawArray("i", 3)
        self.process = context.Process(target=_run_commands, args=(commands, output, self.state), daemon=True)
        self.process.start()
        while not self.state[_BEGUN] and self.process.is_alive():
            time.sleep(0.0005)
        self.begun_at = time.monotonic()

    @property
    def errors(self):
        return self.output.with_suffix(".err").read_text()

    def wait(self):
        self.process.join(120)
        assert self.process.exitcode is not None and "Traceback" not in self.errors, self.errors
        return self.process.exitcode

    def kill(self):
        """Whether it died after it had begun to use its home, and before its last command was done."""
        self.process.kill()
        assert self.wait() in (0, -signal.SIGKILL), self.errors
        return self.state[_FINISHED] < len(self.commands)


class Crashes:
    def __init__(self, folder, seed):
        self.device, self.hub, self.lake = folder / "device", folder / "hub", folder / "lake"
        self.kills, self.too_late = Counter(), Counter()
        self.while_writing = (
            Counter()
        )  # kills in a transaction, or after the work had changed a home or the lake
        self._folder, self._random = folder, Random(seed)
        self._expected = {
            "readings": [],
            "growing": [],
            "blobs": [],
        }  # digests of what must be held, in order
        self._written = []  # the growing file's rows
        self._seconds = {}  # that each kind of work takes
        self._serial = 0

    def run(self, kills):
        """Until so many kills have landed. It ends with all delivered and exported."""
        with Node(self.hub) as hub:
            hub.follow(everything=True)
        self._start_hub()
        try:
            Node(self.device, join=self._ticket).close()
            for kind in KINDS:
                self._round(kind)  # not killed, but timed
            while self.kills.total() < kills:
                assert self.too_late.total() < 20 + 3 * kills, "the kills keep missing"
                self._round(KINDS[self.kills.total() % len(KINDS)])
            self._seconds.clear()
            for kind in KINDS:
                self._round(kind)
        finally:
            self._server.kill()

    def expected_rows(self):
        return sorted(
            (topic, seq, digest)
            for topic, held in self._expected.items()
            for seq, digest in enumerate(held, 1)
        )

    def assert_all_agree(self, sql_rows):
        """`sql_rows` are the answer to `QUERY`."""
        expected = self.expected_rows()
        assert sorted((row["topic"], row["seq"], row["digest"]) for row in sql_rows) == expected
        assert self._rows_in_lake() == len(expected)  # SQL would merge what was exported twice
        for cli in map(Cli, (self.device, self.hub)):
            status = cli.json("status")
            assert (status["entries"], status["forks"], status["undelivered"]) == (len(expected), [], 0)
            lines = json_lines(cli("cat", "--json").stdout)
            assert sorted((line["topic"], line["seq"], _digest(line["data"])) for line in lines) == expected
            assert cli.json("check")["damage"] == []

    def _round(self, kind):
        getattr(self, f"_{kind}")()
        for home in (self.device, self.hub):
            with closing(Store(home)) as store, store.snapshot():
                assert not store.logs.proofs_after(0), f"a fork in {home}"

    def _append(self):
        rows, grown, blob = self._records(_ROWS), self._records(_ROWS), self._blob()
        (self._folder / "rows.txt").write_text("".join(f"{row}\n" for row in rows))
        (self._folder / "blob").write_text(blob)
        with (self._folder / "growing.txt").open("a") as file:
            file.writelines(f"{row}\n" for row in grown)
        self._written += grown
        due = {
            "readings": (["rows.txt", "--format", "lines"], rows),
            "growing": (
                ["growing.txt", "--format", "lines", "--new"],
                self._written[self._held("growing") :],
            ),
            "blobs": (["blob", "--format", "raw"], [blob]),
        }
        commands = (
            ["append", topic, self._folder / file, *flags, "--home", self.device]
            for topic, ((file, *flags), _) in due.items()
        )
        victim = self._victim(*commands)
        self._strike("append", victim, victim)
        acknowledged = victim.output.read_text().count("appended")
        for index, (topic, (_, records)) in enumerate(due.items()):
            gained = self._held(topic) - len(self._expected[topic])
            assert gained == len(records) or (gained == 0 and index >= acknowledged), (
                f"{topic} gained {gained}"
            )
            self._expected[topic] += map(_digest, records[:gained])

    def _sync(self, kind="sync"):
        self._add_records()
        client = self._victim(["sync", self._ticket, "--home", self.device])
        self._strike(kind, client, self._server if kind == "hub" else client)
        if not self._server.process.is_alive():
            self._start_hub()
        with closing(Store(self.device)) as device, closing(Store(self.hub)) as hub:
            believed = device.peers.holdings(bytes.fromhex(self._hub_id)) or {}
            for log in device.logs.changed_after(0, 100):
                due = (
                    log.top
                    if client.process.exitcode == 0
                    else believed[log.id].delivered
                    if log.id in believed
                    else 0
                )
                there = hub.logs.get(log.name.key)
                assert (there.complete if there else 0) >= due, f"the hub has lost some of {log.name}"

    def _hub(self):
        self._sync("hub")

    def _export(self):
        self._add_records()
        with Node(self.device) as device:
            device.sync(self._ticket)
        victim = self._victim(["export", self.lake, "--home", self.hub])
        self._strike("export", victim, victim)
        held, exported = sum(map(len, self._expected.values())), self._rows_in_lake()
        assert exported == held if victim.output.read_text() else exported <= held

    def _strike(self, kind, worker, victim):
        """Kill `victim` while `worker` works. With no time known for that, take the time instead."""
        if kind not in self._seconds:
            assert worker.wait() == 0, worker.errors
            self._seconds[kind] = time.monotonic() - worker.begun_at
            return
        delay = self._random.uniform(0, self._seconds[kind])
        time.sleep(max(0, worker.begun_at + delay - time.monotonic()))
        has_landed = victim.kill()
        if victim is not worker:
            status = worker.wait()
            has_landed = status == 1 and json.loads(worker.output.read_text())["bytes_out"] > 0
            if status and not has_landed:
                return  # before the link began
        (self.kills if has_landed else self.too_late)[kind] += 1
        self.while_writing[kind] += has_landed and (
            victim.state[_WRITING] > 0 or self._traces() != self._before
        )
        # Follow the machine's load, so that about one kill in six is too late and the very end is hit too.
        self._seconds[kind] *= 1.07 if has_landed else 0.7

    def _traces(self):
        with closing(Store(self.device)) as device, closing(Store(self.hub)) as hub:
            return device.last_arrival(), hub.last_arrival(), len(list(self.lake.rglob("*")))

    def _victim(self, *commands):
        self._before = self._traces()
        return Victim(self._folder / "command.out", *commands)

    def _start_hub(self):
        self._server = Victim(
            self._folder / "hub.out", ["serve", "--listen", "127.0.0.1:0", "--home", self.hub]
        )
        eventually(
            lambda: self._server.output.read_text().endswith("\n") or not self._server.process.is_alive()
        )
        ready = json.loads(self._server.output.read_text())
        self._ticket, self._hub_id = ready["ticket"], ready["id"]

    def _add_records(self):
        with Node(self.device) as device:
            for topic, records in (("readings", self._records(3 * _ROWS)), ("blobs", [self._blob()])):
                device.log(topic).extend(records)
                self._expected[topic] += map(_digest, records)

    def _records(self, count):
        self._serial += count
        return [f"record {n}" for n in range(self._serial - count, self._serial)]

    def _blob(self):
        """Large enough to be a file."""
        return "blob " + self._random.randbytes(140_000).hex()

    def _held(self, topic):
        with Node(self.device) as device:
            return sum(log["entries"] for log in device.status()["logs"] if log["topic"] == topic)

    def _rows_in_lake(self):
        lake = Folder(self.lake)
        published = (manifests.load(lake, name) for name in manifests.listed(lake, self._hub_id))
        return sum(segment.rows for manifest in published for segment in manifest.segments)


def _digest(text):
    return sha256(text.encode()).hexdigest()
