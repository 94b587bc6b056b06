"""The network's own thread, so that neither a blocking caller nor a busy event loop can stall a link."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from logferry.mesh.context import LinkOptions
from logferry.node.home import Home
from logferry.node.network import Network
from logferry.node.rules import Rulebook

T = TypeVar("T")


class _Closable(Protocol):
    async def close(self) -> None: ...


N = TypeVar("N", bound=_Closable)


class NetworkThread(Generic[N]):
    def __init__(self, make_network: Callable[[], N]) -> None:
        started: Future[tuple[asyncio.AbstractEventLoop, N, asyncio.Event]] = Future()

        async def run() -> None:
            network, stop = make_network(), asyncio.Event()
            started.set_result((asyncio.get_running_loop(), network, stop))
            await stop.wait()
            await network.close()

        def run_on_own_loop() -> None:
            # Not the loop of the application's policy: uvloop's timers, for one, behave otherwise.
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(run())

        self._thread = threading.Thread(target=run_on_own_loop, name="logferry-network", daemon=True)
        self._thread.start()
        self._loop, self._network, self._stop = started.result()

    def submit(self, work: Callable[[N], Coroutine[Any, Any, T]]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work(self._network), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


class Background(NetworkThread[Network]):
    def __init__(self, home: Home, options: LinkOptions) -> None:
        self.options = options
        rulebook = Rulebook(home)  # on this thread, so that the caller hears of a damaged home
        super().__init__(lambda: Network(home, rulebook, options))
