"""The network's own thread, so that neither a blocking caller nor a busy event loop can stall a link."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from logferry.mesh.context import LinkOptions
from logferry.node.home import Home
from logferry.node.network import Network

T = TypeVar("T")


class Background:
    def __init__(self, home: Home, options: LinkOptions) -> None:
        self.options = options
        started: Future[tuple[asyncio.AbstractEventLoop, Network, asyncio.Event]] = Future()

        async def run() -> None:
            network, stop = Network(home, options), asyncio.Event()
            started.set_result((asyncio.get_running_loop(), network, stop))
            await stop.wait()
            await network.close()

        self._thread = threading.Thread(
            target=lambda: asyncio.run(run()), name="logferry-network", daemon=True
        )
        self._thread.start()
        self._loop, self._network, self._stop = started.result()

    def submit(self, work: Callable[[Network], Coroutine[Any, Any, T]]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work(self._network), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
