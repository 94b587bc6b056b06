"""Stopping cleanly on SIGINT or SIGTERM. A second signal ends the process at once."""

import os
import select
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn


class Stopped(SystemExit):
    """Its exit code is the one that a shell gives for the signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class Stop:
    """A signal that waits until the program is ready for it."""

    def __init__(self, wakeup: int) -> None:
        self.signal = 0
        self._wakeup = wakeup

    def wait(self, seconds: float | None, *others: int) -> bool:
        """Until a signal has come, or one of the `others` can be read. True for a signal."""
        if not self.signal and self._wakeup in select.select([self._wakeup, *others], [], [], seconds)[0]:
            self.signal = os.read(self._wakeup, 1)[0]
        return bool(self.signal)


class StoppablePipe:
    """After a signal it gives what already waits in the pipe, and then raises `Stopped`."""

    def __init__(self, descriptor: int, stop: Stop) -> None:
        self.is_within_line = False
        self._descriptor, self._stop = descriptor, stop
        self._is_drained = False

    def read(self, size: int) -> bytes:
        if not self._stop.wait(None, self._descriptor):
            return self._take(size)
        was_drained, self._is_drained = self._is_drained, True
        if not was_drained and select.select([self._descriptor], [], [], 0)[0] and (data := self._take(size)):
            return data
        raise Stopped(self._stop.signal)  # not an end of input, which would make half a line a record

    def _take(self, size: int) -> bytes:
        if data := os.read(self._descriptor, size):
            self.is_within_line = not data.rstrip(b"\0").endswith((b"\n", b"\r"))
        return data


@contextmanager
def deferred() -> Iterator[Stop]:
    with ExitStack() as stack:
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        os.set_blocking(writer, False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        stack.enter_context(_handling(lambda _: None))
        yield Stop(reader)


@contextmanager
def raised() -> Iterator[None]:
    """For a main thread that only waits for others."""

    def stop(number: int) -> NoReturn:
        raise Stopped(number)

    with _handling(stop):
        yield


@contextmanager
def _handling(action: Callable[[int], None]) -> Iterator[None]:
    earlier = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if (handler := signal.getsignal(number)) != signal.SIG_IGN  # as a shell sets it for `command &`
    }

    def handle(number: int, _: object) -> None:
        for each in earlier:
            signal.signal(each, signal.SIG_DFL)
        action(number)

    try:
        for number in earlier:
            signal.signal(number, handle)
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
