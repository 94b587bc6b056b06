"""The paths that a node serves."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files

from logferry.errors import LogferryError
from logferry.node.home.address import Address
from logferry.node.web import metrics, page
from logferry.node.web.server import Response, Server, plain
from logferry.node.web.watch import Watch

_REST = 4  # after an answer, this many times its processor time passes before the next
_ASSETS = {
    "/style.css": "text/css; charset=utf-8",
    "/icon.svg": "image/svg+xml",
    "/refresh.js": "text/javascript",
}


class Site:
    def __init__(self, address: Address, watch: Watch) -> None:
        """It closes `watch` when it closes, or cannot start."""
        self._watch = watch
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._next_turn = 0.0
        try:
            self._server = Server(address, self._answer)
        except BaseException:
            watch.close()
            raise
        self.address = self._server.address

    def close(self) -> None:
        self._closing.set()
        self._server.close()
        self._watch.close()

    def _answer(self, path: str, query: dict[str, str]) -> Response:
        failures = self._watch.failures()
        if path == "/healthz":
            return (
                plain(HTTPStatus.SERVICE_UNAVAILABLE, *failures) if failures else plain(HTTPStatus.OK, "ok")
            )
        if path in _ASSETS:
            return Response(files("logferry.node.web").joinpath(f"assets{path}").read_bytes(), _ASSETS[path])
        if path not in ("/", "/metrics"):
            return plain(HTTPStatus.NOT_FOUND, "there are /, /metrics and /healthz")
        with self._turn():
            if self._closing.is_set():
                return plain(HTTPStatus.SERVICE_UNAVAILABLE, "the node is stopping")
            try:
                snapshot = self._watch.snapshot()
            except TimeoutError:
                return plain(HTTPStatus.SERVICE_UNAVAILABLE, "the node is too busy to say how it is")
            except (LogferryError, OSError) as error:
                return plain(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            began = time.thread_time()
            response = (
                page.render(snapshot, failures, query) if path == "/" else metrics.render(snapshot, failures)
            )
            self._next_turn = time.monotonic() + _REST * (time.thread_time() - began)
            return response

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """However many ask, the links keep most of the interpreter."""
        with self._lock:
            self._closing.wait(max(0, self._next_turn - time.monotonic()))
            yield
