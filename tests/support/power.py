"""Power cuts at seeded writes of append and of both ends of a sync, and what must hold afterwards.

The victim is a real process, which notes what each flush has made durable, and dies at a chosen write or flush.
Its home is then set to what a disk could hold: all that was flushed, and any of the blocks written since. A
*lying* disk has also lost its last few flushes, so the home may lack what it has already sent.
"""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import apsw

from logferry import Node, SyncError
from logferry.cli import main

_BLOCK = 4096
_PRELOADED = (
    "cli.app cli.append cli.link_commands node.net.background node.ops.sync store.documents store.feeds"
)


class _Recorder(apsw.VFS):
    """In the victim. Each flush leaves a copy of its file, or a list of its folder, in `journal`."""

    def __init__(self, home, journal, steps, last_step):
        super().__init__("recorded", "", makedefault=True)
        self._home, self._journal, self._steps, self._last_step = home, journal, steps, last_step
        self._numbers = itertools.count()
        os.fsync = lambda descriptor: self.flush(Path(os.readlink(f"/proc/self/fd/{descriptor}")))

    def step(self):
        self._steps.value += 1
        if self._steps.value == self._last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def flush(self, path):
        self.step()
        if path.is_relative_to(self._home):
            content = " ".join(os.listdir(path)).encode() if path.is_dir() else path.read_bytes()
            (self._journal / "new").write_bytes(content)
            name = str(path.relative_to(self._home)).replace("/", "+")
            (self._journal / "new").rename(self._journal / f"{next(self._numbers):06} {name}")

    def xOpen(self, name, flags):
        return _RecordedFile(self, name, flags)


class _RecordedFile(apsw.VFSFile):
    def __init__(self, recorder, name, flags):
        super().__init__("unix", name, flags)
        self._recorder, self._path = (
            recorder,
            Path(name if isinstance(name, str) else name.filename() if name else ""),
        )

    def xWrite(self, data, offset):
        self._recorder.step()
        super().xWrite(data, offset)

    def xSync(self, flags):
        self._recorder.flush(self._path)


def _run(commands, home, journal, steps, last_step, done, flushes):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(journal.with_suffix(".err"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    recorder = _Recorder(home, journal, steps, last_step)
    if not flushes:
        recorder.flush = lambda path: recorder.step()
    for command in commands:
        sys.argv = ["logferry", *map(str, command), "--home", str(home)]
        try:
            main()
        except SystemExit as exit:
            # A sync that finds the node's own fork says so by failing, and the next goes on.
            has_forked = command[0] == "sync" and "has forked" in journal.with_suffix(".err").read_text()
            if exit.code and not has_forked:
                raise
        done.value += 1


class PowerCuts:
    def __init__(self, folder, seed, is_lying, flushes=True):
        """Without `flushes`, the victims flush nothing, which shows that the checks can fail."""
        self.device, self.hub = folder.resolve() / "device", folder.resolve() / "hub"
        self.cuts = Counter()
        self.kept = set()  # each record that the hub had, or that survived on the device
        self._folder, self._random, self._is_lying, self._flushes = folder, Random(seed), is_lying, flushes
        self._steps, self._serial = {}, itertools.count()

    def run(self, cuts):
        """Returns the hub's status, once it has each kept record exactly once."""
        with Node(self.hub, listen="127.0.0.1:0") as hub:
            hub.follow(everything=True)
            Node(self.device, join=hub.ticket).close()
        for round in itertools.count():
            assert round < 20 + 3 * cuts, "the cuts keep missing"
            if self.cuts.total() >= cuts:
                break
            self._cut_hub() if round % 4 == 3 else self._cut_device()
        with Node(self.hub, listen="127.0.0.1:0") as hub, Node(self.device) as device:
            with suppress(SyncError):
                device.sync(hub.ticket)
            device.sync(hub.ticket)
            held = Counter(_records(hub))
            assert not self.kept - held.keys(), f"{len(self.kept - held.keys())} records are lost"
            assert set(held.values()) == {1}, "a record is there twice"
            assert (device.check().damage, hub.check().damage, device.status()["undelivered"]) == ((), (), 0)
            assert self._is_lying or not hub.status()["forks"]
            return hub.status()

    def _cut_device(self):
        files = [self._input(name) for name in ("first", "second")]
        with Node(self.hub, listen="127.0.0.1:0") as hub:
            commands = [
                command
                for path, _ in files
                for command in (["append", "readings", path, "--format", "lines"], ["sync", hub.ticket])
            ]
            done = self._cut("device", self.device, commands)
            self.kept.update(_records(hub))
        with Node(self.device) as device:
            self.kept.update(survivors := set(_records(device)))
        for _, records in () if self._is_lying else files[: (done + 1) // 2]:
            assert survivors.issuperset(records), "an acknowledged record is lost"

    def _cut_hub(self):
        with Node(self.device, listen="127.0.0.1:0") as device:
            device.log("readings").extend(records := self._input("first")[1])
            self.kept.update(records)
            self._cut("hub", self.hub, [["sync", device.ticket]])
            is_delivered = device.status()["undelivered"] == 0
        with Node(self.hub) as hub:
            is_held = set(_records(hub)).issuperset(records)
        assert is_held or self._is_lying or not is_delivered, "an acknowledged record is lost"

    def _input(self, name):
        records = [b"record %d" % next(self._serial) for _ in range(self._random.randint(1, 30))]
        if self._random.random() < 0.1:
            records[-1] += b" large enough to be a file" * 11_000
        (path := self._folder / name).write_bytes(b"".join(record + b"\n" for record in records))
        return path, records

    def _cut(self, kind, home, commands):
        """Returns how many commands had ended. The first of each kind is not cut, but has its steps counted."""
        shutil.rmtree(journal := self._folder / "journal", ignore_errors=True)
        journal.mkdir()
        durable = {"logferry.db": (home / "logferry.db").read_bytes()}
        earlier = {path.name: path.stat().st_mtime_ns for path in home.glob("payloads/*")}
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([f"logferry.{name}" for name in _PRELOADED.split()])
        steps, done = context.RawValue("i"), context.RawValue("i")
        last_step = self._random.randint(1, self._steps[kind]) if kind in self._steps else 0
        victim = context.Process(
            target=_run, args=(commands, home, journal, steps, last_step, done, self._flushes)
        )
        victim.start()
        victim.join(120)
        assert victim.exitcode in (0, -signal.SIGKILL), journal.with_suffix(".err").read_text()
        if victim.exitcode == 0:
            self._steps[kind] = steps.value * 11 // 10
        else:
            self.cuts[kind] += 1
            self._set_back(home, journal, durable, earlier)
        return done.value

    def _set_back(self, home, journal, durable, earlier):
        flushes = [
            (path.name[7:].replace("+", "/"), path.read_bytes()) for path in sorted(journal.glob("0*"))
        ]
        files = [path for path in (home / "logferry.db", home / "logferry.db-wal") if path.exists()]
        files += [
            path for path in home.glob("payloads/*") if earlier.get(path.name) != path.stat().st_mtime_ns
        ]
        written = {str(path.relative_to(home)): path.read_bytes() for path in files}
        lost = min(len(flushes), self._random.randint(1, 12)) if self._is_lying else 0
        durable |= flushes[: len(flushes) - lost]
        listed = {*earlier, *durable.get("payloads", b"").decode().split()}
        for name in sorted({*written, *durable} - {"payloads", "."}):
            if lost:
                new = flushes[-lost][1] if flushes[-lost][0] == name else durable.get(name, b"")
            else:
                new = written.get(name, durable.get(name))
            old = durable.get(name, new if Path(name).name in earlier else b"")
            if name.startswith("payloads/") and Path(name).name not in listed:
                (home / name).unlink(missing_ok=True)
            else:
                (home / name).write_bytes(self._mixed(old, new))
        (home / "logferry.db-shm").unlink(missing_ok=True)

    def _mixed(self, old, new):
        """Each block that was written since the last flush has reached the disk, or not; often none has."""
        share = self._random.choice([0, 0, 0.5, 0.9])
        size = len(new if self._random.random() < share else old)
        old, new = old.ljust(size, b"\0"), new + old.ljust(size, b"\0")[len(new) :]
        blocks = range(0, size, _BLOCK)
        return b"".join((new if self._random.random() < share else old)[at : at + _BLOCK] for at in blocks)[
            :size
        ]


def _records(node):
    return [record.payload for record in node.read("readings")]
