"""What the native and the SSB network both keep: a listener, connections, background tasks and workers."""

import asyncio
import os
import resource
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

from logferry.errors import SetupError
from logferry.mesh.budget import Budget
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.home.quotas import QuotaWatch
from logferry.node.net import tasks
from logferry.node.net.admission import Admission, Bounds
from logferry.node.net.connection import Driver
from logferry.node.net.meter import Meter
from logferry.node.net.traffic import Traffic
from logferry.node.net.workers import Workers

CONNECT_SECONDS = 10.0
RENEW_SECONDS = 300.0  # a live link that met a quota is made anew after this, in case there is room by now
_QUOTA_POLL_SECONDS = 2.0
_ACCEPTS_IN_A_ROW = 32  # so that a flood cannot push out a newcomer before its first bytes are read
_OPEN_FILES = 8192

C = TypeVar("C", bound=Driver[Any])


class Endpoint(Generic[C]):
    def __init__(self, home: Home, bounds: Bounds, budget: Budget) -> None:
        self._home = home
        self._loop = asyncio.get_running_loop()
        self._admission = Admission(bounds, self._loop.time())
        self._budget = budget
        self._quotas = QuotaWatch(home)
        self._workers = Workers(home)
        self._meter = Meter(self._workers)
        budget.verify = self._workers.verifiers.are_signed
        self._connections: dict[C, None] = {}  # oldest first
        self._server: asyncio.Server | None = None
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._past = Traffic()  # of the connections that have ended
        self._is_shut = False

    async def traffic(self) -> Traffic:
        links = [connection.link for connection in self._connections]
        linked = frozenset(link.peer for link in links if link.peer and not link.is_closed)
        bytes_in = sum(link.report.bytes_in for link in links)
        bytes_out = sum(link.report.bytes_out for link in links)
        refused = linked.intersection(link.peer for link in links if link.report.is_over_quota)
        return self._past.plus(
            Traffic(linked, len(links), bytes_in, bytes_out, refused, self._meter.unsaved())
        )

    async def _listen(self, accept: Callable[[], C], address: Address, backlog: int) -> Address:
        def admit() -> C:
            self._admission.accept(connection := accept())
            return connection

        _allow_open_files()
        try:
            self._server = await self._loop.create_server(admit, *address, backlog=_ACCEPTS_IN_A_ROW)
            for listener in self._server.sockets:
                with listener.dup() as same:
                    same.listen(backlog)  # asyncio has one number for both
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot listen on {address}: {cause_of(error)}") from error
        return Address(*self._server.sockets[0].getsockname()[:2])

    def _start(self, name: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._tasks or self._tasks[name].done() or self._tasks[name].cancelling():
            self._tasks[name] = tasks.start(work())

    def _keep(self, connection: C) -> C:
        self._update_quotas()
        self._meter.add(connection)
        if not self._is_shut:
            self._start(QuotaWatch, self._watch_quotas)
            self._start(Meter, self._meter.run)
        self._connections[connection] = None
        connection.on_step = lambda: self._admission.review(connection, self._loop.time())
        connection.finished.add_done_callback(lambda _: self._drop(connection))
        return connection

    def _drop(self, connection: C) -> None:
        del self._connections[connection]
        self._meter.remove(connection)
        report = connection.link.report
        self._past = self._past.plus(Traffic(bytes_in=report.bytes_in, bytes_out=report.bytes_out))

    def _is_live(self, connection: C) -> bool:
        raise NotImplementedError

    async def _watch_quotas(self) -> None:
        since: dict[C, float] = {}
        while self._connections:
            await asyncio.sleep(_QUOTA_POLL_SECONDS)
            self._update_quotas()
            now = self._loop.time()
            since = {each: since.get(each, now) for each in self._short_of_room()}
            for connection, then in since.items():
                if now >= then + RENEW_SECONDS:
                    connection.close(None)

    def _update_quotas(self) -> None:
        """A link asks only once for what a quota refuses, so its successor has to."""
        if (quotas := self._quotas.current()) != self._budget.quotas:
            self._budget.quotas = quotas
            for connection in self._short_of_room():
                connection.close(None)

    def _short_of_room(self) -> list[C]:
        return [each for each in self._connections if each.link.report.is_over_quota and self._is_live(each)]

    async def _shut_down(self, reason: str | None) -> None:
        self._is_shut = True
        if self._server:
            self._server.close()
        running = list(self._tasks.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        while self._connections:
            for connection in self._connections:
                connection.close(reason, may_pass=True)
            await asyncio.wait([connection.finished for connection in self._connections])
        if self._server:  # or a station would pay one more commit for each sync
            self._meter.save()
        await asyncio.to_thread(self._workers.close)


def _allow_open_files() -> None:
    """The usual soft limit leaves no room beside the connections that both ports allow."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        with suppress(OSError, ValueError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES) if hard >= 0 else _OPEN_FILES, hard)
            )


def cause_of(error: OSError | UnicodeError) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS:.0f} seconds"
    number = getattr(error, "errno", None) or 0
    return os.strerror(number).lower() if number > 0 else str(error)
