"""Drives one link over one TCP connection."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from logferry.errors import LogferryError
from logferry.mesh.jobs import Commit, Job
from logferry.mesh.link import Link
from logferry.node.home.address import Address
from logferry.node.net.workers import Workers
from logferry.store import Store

if TYPE_CHECKING:
    from logferry.mesh.ssb.link import SsbLink

L = TypeVar("L", bound="Link | SsbLink")

MAX_UNSENT_BYTES = 16 << 20  # only a peer that provokes answers and does not read them gets this far
_CLOSING_SECONDS = 3.0

logger = logging.getLogger("logferry")


class Driver(asyncio.Protocol, Generic[L]):
    def __init__(self, link: L, workers: Workers) -> None:
        self.link = link
        self.on_progress: Callable[[], None] = lambda: None
        self.on_step: Callable[[], None] = lambda: None  # for its endpoint
        self._workers = workers
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        self._transport: asyncio.Transport | None = None
        self.address = self.local_host = ""
        self._timer: asyncio.TimerHandle | None = None
        self._is_flush_due = self._is_closing = self._is_recording = False
        link.on_wake = lambda: self._wake_at(0)

    def __str__(self) -> str:
        return f"{self.link.peer.hex()[:12]} at {self.address}" if self.link.peer else self.address

    @property
    def buffered(self) -> int:
        return self.link.buffered + (self._transport.get_write_buffer_size() if self._transport else 0)

    def drop_unsent(self) -> None:
        if self._transport and self._transport.get_write_buffer_size():
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.address = str(Address(*(transport.get_extra_info("peername") or ("unknown", 0))[:2]))
        self.local_host = (transport.get_extra_info("sockname") or ("",))[0]
        self.drive(lambda _: None)

    def data_received(self, data: bytes) -> None:
        self.drive(lambda now: self.link.receive(data, now))

    def pause_writing(self) -> None:
        self.drive(lambda now: self.link.set_writable(False, now))

    def resume_writing(self) -> None:
        self.drive(lambda now: self.link.set_writable(True, now))

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.drive(lambda _: self.link.connection_lost())

    def close(self, reason: str | None, may_pass: bool = False) -> None:
        self.drive(lambda _: self.link.close(reason, may_pass))

    def drive(self, action: Callable[[float], None]) -> None:
        try:
            action(self._loop.time())
        except Exception as error:
            self._report_bug(error)
            self.link.close("an internal error; see the node's log")
        if not self._is_flush_due:
            self._is_flush_due = True
            self._loop.call_soon(self._flush)

    def _job_done(self, job: Job, result: Any, error: Exception | None) -> None:
        if error is None:
            self.drive(lambda now: self.link.job_done(job, result, now))
            return
        if not isinstance(error, LogferryError):
            self._report_bug(error)
        elif self.link.is_closed:
            logger.warning("%s: %s", self, error)
        self.drive(lambda _: self.link.job_failed(error))

    def _report_bug(self, error: Exception) -> None:
        logger.error("%s: internal error", self, exc_info=error)

    def _flush(self) -> None:
        self._is_flush_due = False
        link = self.link
        self.on_step()
        if self._transport and not self._is_closing:
            self._write(self._transport)
        for job in link.jobs.take():
            self._workers.submit(job, self._job_done)
        while link.warnings:
            logger.warning("%s: %s", self, link.warnings.pop(0))
        while link.report.steps:
            logger.debug("%s: %s", self, link.report.steps.pop(0))
        self._record_problems()
        self.on_progress()
        self._wake_at(link.deadline)
        if link.is_finished and not (self._transport or self._is_recording or self.finished.done()):
            if self._timer:
                self._timer.cancel()
            self.finished.set_result(None)

    def _record_problems(self) -> None:
        report, peer = self.link.report, self.link.peer
        if report.unrecorded and peer and not self._is_recording:
            causes, report.unrecorded, self._is_recording = report.unrecorded, [], True
            self._workers.submit(Commit(partial(_record, peer, causes), lambda _: None), self._recorded)

    def _recorded(self, job: Job, result: None, error: Exception | None) -> None:
        """A home that cannot be written says so by itself, and that is no reason to close the link."""
        self._is_recording = False
        if error and not isinstance(error, LogferryError):
            self._report_bug(error)
        self.drive(lambda _: None)

    def _write(self, transport: asyncio.Transport) -> None:
        if transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.link.close("the peer does not read what it asks for")
        if data := self.link.data_to_send():
            transport.write(data)
        if self.link.is_closed:
            # Half-closed first: a full close with input unread would reset, and lose our last words.
            self._is_closing = True
            with suppress(OSError):
                transport.write_eof()
            self._loop.call_later(_CLOSING_SECONDS if self.link.peer else 0, transport.abort)

    def _wake_at(self, deadline: float) -> None:
        if deadline < (self._timer.when() if self._timer else inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._wake)

    def _wake(self) -> None:
        self._timer = None
        self.drive(self.link.tick)


class Connection(Driver[Link]):
    """A native link's."""


def _record(peer: bytes, causes: list[str], store: Store, now: float) -> None:
    for cause in causes:
        store.problems.record(peer, cause, round(now * 1e6))
