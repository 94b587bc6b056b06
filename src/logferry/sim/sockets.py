"""Drives one `Link` over virtual pipes, as `node.connection` does over TCP."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from logferry.mesh.jobs import Job
from logferry.mesh.link import Link
from logferry.sim.clock import Alarm
from logferry.sim.machine import Machine
from logferry.sim.network import Network, Pipe
from logferry.sim.watch import Watch

_SOCKET_BUFFER_BYTES = 256 << 10


class Owner(Protocol):
    host: Machine
    network: Network
    watch: Watch

    def run(self, action: Callable[[], None]) -> None: ...
    def submit(self, socket: "Socket", job: Job) -> None: ...


class Socket:
    other: "Socket"
    _out: Pipe

    def __init__(self, process: Owner, link: Link, on_finished: Callable[["Socket"], None]) -> None:
        self.process, self.link = process, link
        self.is_fetch = False
        self.committed = 0  # entries that came on this link, and have been through a commit
        self._on_finished = on_finished
        self._clock = process.network.clock
        self._alarm = Alarm(self._clock, partial(self.drive, link.tick))
        self._is_writable = True
        self._has_ended = self._has_finished = False
        link.on_wake = lambda: self._alarm.set(self._clock.now)

    @property
    def unsent(self) -> int:
        return self._out.queued

    def join(self, other: "Socket") -> None:
        for near, far in ((self, other), (other, self)):
            numbers = near.process.host.number, far.process.host.number
            near.other, near._out = far, Pipe(near.process.network, *numbers, far._receive)
        for socket in (self, other):
            socket.drive(lambda _: None)

    def drive(self, action: Callable[[float], None]) -> None:
        self.process.run(partial(self._step, action))

    def sever(self, is_silent: bool) -> None:
        """Its process has died. Unless the whole machine went, the peer hears of it."""
        self._out.is_dead = is_silent
        self._end()

    def job_done(self, job: Job, result: Any) -> None:
        self.drive(lambda now: self.link.job_done(job, result, now))

    def _step(self, action: Callable[[float], None]) -> None:
        link = self.link
        action(self._clock.now)
        if (data := link.data_to_send()) and not self._has_ended:
            self._out.write(data)
        if self._is_writable and self.unsent > _SOCKET_BUFFER_BYTES:
            self._is_writable = False
            link.set_writable(False, self._clock.now)
        for job in link.jobs.take():
            self.process.submit(self, job)
        link.warnings.clear()
        self._alarm.set(link.deadline)
        self.process.watch.after_step(self.process.host, link, self.unsent, self.other.committed)
        if link.is_closed:
            self._end()
        if link.is_finished and not self._has_finished:
            self._has_finished = True
            self._on_finished(self)

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._out.write(b"")

    def _receive(self, data: bytes) -> None:
        self.drive(partial(self.link.receive, data) if data else lambda _: self.link.connection_lost())
        sender = self.other
        if not sender._is_writable and sender.unsent < _SOCKET_BUFFER_BYTES // 4:
            sender._is_writable = True
            sender.drive(partial(sender.link.set_writable, True))
