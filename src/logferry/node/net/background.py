"""The network's own thread, so that neither a blocking caller nor a busy event loop can stall a link."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from logferry.errors import UsageError
from logferry.mesh.context import LinkOptions
from logferry.node.home.folder import Home
from logferry.node.net.access_rules import Rulebook
from logferry.node.net.network import Network

T = TypeVar("T")
P = TypeVar("P")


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
        self.check_caller()
        return asyncio.run_coroutine_threadsafe(work(self._network), self._loop)

    def watch(
        self,
        work: Callable[[Callable[[P], None] | None, N], Coroutine[Any, Any, T]],
        progress: Callable[[P], None] | None,
    ) -> Future[T]:
        """What `progress` raises cancels the work and goes to the caller. On the loop it would strand the link."""
        if progress is None:
            return self.submit(partial(work, None))
        outcome: Future[T] = Future()

        def report(state: P) -> None:
            try:
                if outcome.cancelled() or not outcome.done():  # a cancelled link still commits, and counts
                    progress(state)
            except BaseException as error:
                with suppress(InvalidStateError):
                    outcome.set_exception(error)

        def finish(done: Future[T]) -> None:
            with suppress(InvalidStateError):
                if done.cancelled():
                    outcome.cancel()
                elif error := done.exception():
                    outcome.set_exception(error)
                else:
                    outcome.set_result(done.result())

        running = self.submit(partial(work, report))
        running.add_done_callback(finish)
        outcome.add_done_callback(lambda _: running.cancel())
        return outcome

    def check_caller(self) -> None:
        if threading.current_thread() is self._thread:
            raise UsageError("a progress callback cannot sync, connect or close; it can raise, to stop")

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


class Background(NetworkThread[Network]):
    def __init__(self, home: Home, options: LinkOptions) -> None:
        self.options = options
        rulebook = Rulebook(home)  # on this thread, so that the caller hears of a damaged home
        super().__init__(lambda: Network(home, rulebook, options))
