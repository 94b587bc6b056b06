"""What the native and the SSB network both keep: a listener, connections, background tasks and workers."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from logferry.errors import SetupError
from logferry.node import tasks
from logferry.node.address import Address
from logferry.node.connection import Driver
from logferry.node.home import Home
from logferry.node.traffic import Traffic
from logferry.node.workers import Workers

CONNECT_SECONDS = 10.0

C = TypeVar("C", bound=Driver[Any])


class Endpoint(Generic[C]):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._loop = asyncio.get_running_loop()
        self._workers = Workers(home)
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
        return self._past.plus(Traffic(linked, len(links), bytes_in, bytes_out))

    async def _listen(self, accept: Callable[[], C], address: Address, backlog: int) -> Address:
        try:
            self._server = await self._loop.create_server(accept, *address, backlog=backlog)
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot listen on {address}: {cause_of(error)}") from error
        return Address(*self._server.sockets[0].getsockname()[:2])

    def _start(self, name: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._tasks or self._tasks[name].done() or self._tasks[name].cancelling():
            self._tasks[name] = tasks.start(work())

    def _keep(self, connection: C) -> C:
        self._connections[connection] = None
        connection.finished.add_done_callback(lambda _: self._drop(connection))
        return connection

    def _drop(self, connection: C) -> None:
        del self._connections[connection]
        report = connection.link.report
        self._past = self._past.plus(Traffic(bytes_in=report.bytes_in, bytes_out=report.bytes_out))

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
        await asyncio.to_thread(self._workers.close)


def cause_of(error: OSError | UnicodeError) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS:.0f} seconds"
    number = getattr(error, "errno", None) or 0
    return os.strerror(number).lower() if number > 0 else str(error)
