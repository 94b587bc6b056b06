"""What the page and the metrics know of a node: its health at once, and the rest from a cached snapshot."""

import logging
import os
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from logferry.errors import InputError, LogferryError
from logferry.node.home import quotas
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.net.traffic import Exports, Traffic
from logferry.node.ops.status import read_status
from logferry.node.web.devices import Device, Fleet, State
from logferry.records.roster import Roster, read_roster
from logferry.replica.accounts import FOREVER
from logferry.replica.quotas import is_in_reserve
from logferry.store.link_bytes import month_of
from logferry.store.overview import entries_held

FAILED_EXPORTS = 3  # in a row, before a node counts as unhealthy
FULL_HOME = 0.99  # of its quota; entries are refused just short of the whole
FRESH_SECONDS = 2.0
SAMPLE_SECONDS = 10.0
HISTORY_SECONDS = 3600
_NEARLY_FULL = "the disk is nearly full, so each author may add only its share of the rest"
_REST = 10  # a snapshot is kept at least this many times as long as it took to make

logger = logging.getLogger("logferry")


class Sample(NamedTuple):
    time: float  # monotonic
    entries: int
    bytes_in: int
    bytes_out: int


class Disk(NamedTuple):
    home: int
    free: int
    total: int


@dataclass(frozen=True)
class Snapshot:
    time: float
    own: Device
    devices: list[Device]  # the others, worst first
    by_key: dict[str, Device]  # in hex
    states: Counter[State]
    status: dict[str, Any]  # as `Node.status` has it, but for its logs
    logs: int
    traffic: Traffic
    samples: list[Sample]
    disk: Disk
    exports: Exports
    roster_problem: str | None

    @property
    def missing(self) -> int:
        return sum(each.missing for each in self.devices if each.state not in (State.BLOCKED, State.RETIRED))

    @property
    def records(self) -> int:
        return sum(each.records for each in self.by_key.values())

    @property
    def is_pruned(self) -> bool:
        return any(each.is_pruned for each in self.by_key.values())

    @property
    def rejects(self) -> int:
        return sum(each.rejects for each in self.by_key.values())

    @property
    def through(self) -> float | None:
        """The latest time through which an audit would find all data in. None if there is none, or nobody to ask."""
        asked = [each.through_us for each in self.by_key.values() if each.periods]
        return min(self.time, min(asked) / 1e6) if asked and min(asked) > -FOREVER else None


class Watch:
    def __init__(
        self,
        home: Home,
        traffic: Callable[[], Traffic],
        exports: Exports,
        roster: str | os.PathLike[str] | None,
    ) -> None:
        self._home, self._traffic, self._exports = home, traffic, exports
        self._roster = None if roster is None else _RosterFile(typed_path(roster).absolute())
        self._fleet = Fleet(home)
        self._quotas = quotas.QuotaWatch(home)
        self._quota_failure: str | None = None  # as of the last sample
        self._kept: tuple[Snapshot, float] | None = None  # and until when
        self._samples = deque([self._sample()], maxlen=int(HISTORY_SECONDS / SAMPLE_SECONDS) + 1)
        self._stop = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, name="logferry-rates", daemon=True)
        self._sampler.start()

    def close(self) -> None:
        self._stop.set()
        self._sampler.join()

    def failures(self) -> list[str]:
        """Why the node is unhealthy. It reads no database."""
        causes = [self._home.storage_failure, self._quota_failure]
        if (count := self._exports.failures_in_a_row) >= FAILED_EXPORTS:
            causes.append(f"the last {count:,} exports failed: {self._exports.last_failure}")
        return list(filter(None, causes))

    def snapshot(self) -> Snapshot:
        """For one thread at a time."""
        if self._kept is None or time.monotonic() >= self._kept[1]:
            began = time.monotonic()
            snapshot, ended = self._read(), time.monotonic()
            self._kept = snapshot, ended + max(FRESH_SECONDS, _REST * (ended - began))
        return replace(self._kept[0], exports=replace(self._exports))

    def _read(self) -> Snapshot:
        with self._home.reading() as store:  # before the unsaved ones, or a save between would count twice
            saved = store.link_bytes.of(month_of(time.time()))
        owner, traffic, now = self._home.key.public, self._traffic(), time.time()
        roster = self._roster.current() if self._roster else None
        with self._home.reading() as store:
            status = read_status(store, owner)
            status["quotas"] = quotas.describe(self._home, store, self._quotas)
            devices = self._fleet.read(store, status["peers"], roster, traffic, now)
            size = store.retention.size()
        for device in devices:
            device.link_bytes = saved.get(device.key, 0) + traffic.unsaved.get(device.key, 0)
        others = [device for device in devices if device.key != owner]
        disk = shutil.disk_usage(self._home.path)
        return Snapshot(
            time=now,
            own=next(device for device in devices if device.key == owner),
            devices=others,
            by_key={device.key.hex(): device for device in devices},
            states=Counter(device.state for device in others),
            logs=len(status.pop("logs")),
            status=status,
            traffic=traffic,
            samples=[*self._samples.copy(), self._sample()],
            disk=Disk(size, disk.free, disk.total),
            exports=self._exports,
            roster_problem=self._roster.problem if self._roster else None,
        )

    def _sample(self) -> Sample:
        traffic, quota = self._traffic(), self._quotas.current().home
        with self._home.reading() as store:
            if quota and (size := store.retention.size()) >= FULL_HOME * quota:
                self._quota_failure = f"the home has {size:,} bytes, and its `home_quota` is {quota:,}"
            else:
                self._quota_failure = _NEARLY_FULL if is_in_reserve(store) else None
            return Sample(time.monotonic(), entries_held(store), traffic.bytes_in, traffic.bytes_out)

    def _keep_sampling(self) -> None:
        while not self._stop.wait(SAMPLE_SECONDS):
            with suppress(LogferryError, TimeoutError):  # the page itself says why it cannot read
                self._samples.append(self._sample())


class _RosterFile:
    """Read again when it changes. After an edit that breaks it, the last good one stays in use."""

    def __init__(self, path: Path) -> None:
        self.problem: str | None = None
        self._path = path
        self._version = self._version_now()
        self._roster = read_roster(path)

    def current(self) -> Roster:
        if (version := self._version_now()) != self._version:
            self._version = version
            try:
                self._roster, self.problem = read_roster(self._path), None
            except InputError as error:
                self.problem = f"{error}; the earlier roster stays in use"
                logger.warning("%s", self.problem)
        return self._roster

    def _version_now(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            stat = self._path.stat()
            return stat.st_ino, stat.st_size, stat.st_ctime_ns
        return None
