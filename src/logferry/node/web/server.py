"""A small HTTP server that no client can tie up: one request a connection, in bounded time and memory."""

import ipaddress
import logging
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from logferry.errors import SetupError
from logferry.formats.text import escape_controls
from logferry.node.home.address import Address
from logferry.node.net.endpoint import cause_of

MAX_CLIENTS = 32
MAX_HEAD_BYTES = 32 << 10
CLIENT_SECONDS = 10.0  # to send a request, and again to read the answer
_ACCEPT_PAUSE_SECONDS = 0.005
_POLL_SECONDS = 0.2  # for whether it is to close

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

logger = logging.getLogger("logferry")


class Response(NamedTuple):
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK


def plain(status: HTTPStatus, *lines: str) -> Response:
    text = "".join(f"{escape_controls(line)}\n" for line in lines)
    return Response(text.encode(), "text/plain; charset=utf-8", status)


@dataclass
class _Client:
    is_asking: bool = True  # its request is not yet whole


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address: Address, answer: Callable[[str, dict[str, str]], Response]) -> None:
        """`answer` takes a path and a query, on any thread."""
        self.answer = answer
        self._clients: dict[socket.socket, _Client] = {}  # oldest first
        self._lock = threading.Lock()
        try:
            self.address_family, *_, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
            super().__init__(place, _Handler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot serve HTTP on {address}: {cause_of(error)}") from error
        self.address = Address(*self.socket.getsockname()[:2])
        self._given_host = address.host.lower()
        self._thread = threading.Thread(
            target=self.serve_forever, args=(_POLL_SECONDS,), name="logferry-http", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self.shutdown()
        with self._lock:
            for client in self._clients:
                _hang_up(client)
        self.server_close()

    def admits_host(self, header: str | None) -> bool:
        """Any web site can point a name of its own at 127.0.0.1, and then read what a browser finds there."""
        if header is None or not ipaddress.ip_address(self.address.host).is_loopback:
            return True
        with suppress(ValueError):
            host = urlsplit(f"//{header}").hostname or ""
            return host in ("localhost", self._given_host) or bool(ipaddress.ip_address(host))
        return False

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """When it is full, the longest idler makes way, or idle sockets could lock out a health check."""
        time.sleep(_ACCEPT_PAUSE_SECONDS)  # a flood waits in the kernel, and takes no time from the links
        with self._lock:
            if len(self._clients) >= MAX_CLIENTS:
                idler = next((each for each, client in self._clients.items() if client.is_asking), None)
                if idler is None:
                    return False
                _hang_up(idler)
                del self._clients[idler]
            self._clients[request] = _Client()
        return True

    def has_asked(self, request: socket.socket) -> None:
        with self._lock:
            self._clients.get(request, _Client()).is_asking = False

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            logger.exception("the status page had an internal error")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    error_message_format = "%(code)d %(explain)s\n"
    error_content_type = "text/plain; charset=utf-8"

    def handle(self) -> None:
        head = _read_head(self.request)
        self.server.has_asked(self.request)
        self.request.settimeout(CLIENT_SECONDS)  # for the whole of each `sendall`
        if len(head) > MAX_HEAD_BYTES:
            self.requestline = self.request_version = self.command = ""
            self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        else:
            self.rfile.close()
            self.rfile = BytesIO(head)
            self.handle_one_request()

    def do_GET(self) -> None:
        response = self._response()
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    do_HEAD = do_GET

    def _response(self) -> Response:
        if not self.server.admits_host(self.headers["Host"]):
            return plain(
                HTTPStatus.FORBIDDEN, "on loopback, ask for this page as localhost or by its IP address"
            )
        try:
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query, max_num_fields=16))
        except ValueError:
            return plain(HTTPStatus.BAD_REQUEST, "this is no address of the status page")
        return self.server.answer(url.path, query)

    def end_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        super().end_headers()

    def version_string(self) -> str:
        return "logferry"

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing: a client must not be able to fill the log."""


def _read_head(client: socket.socket) -> bytes:
    """Up to the empty line, or a little over the limit. Empty if the client gives up first."""
    head, deadline = b"", time.monotonic() + CLIENT_SECONDS
    while b"\n\r\n" not in head and b"\n\n" not in head and len(head) <= MAX_HEAD_BYTES:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        client.settimeout(seconds)
        if not (data := client.recv(2 * MAX_HEAD_BYTES)):
            return b""
        head += data
        if len(data) < 64:
            time.sleep(_ACCEPT_PAUSE_SECONDS)  # or a request sent byte by byte would keep a core busy
    return head


def _hang_up(client: socket.socket) -> None:
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
