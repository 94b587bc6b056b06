"""Finding peers on the local network: each broadcasts its address as plain text."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

from logferry.errors import UsageError
from logferry.node.ssb.addresses import SsbAddress

PORT = 8008
ANNOUNCE_SECONDS = 2.0

_EVERYONE = ("255.255.255.255", PORT)

logger = logging.getLogger("logferry")


class Lan:
    def __init__(self, own: SsbAddress, on_heard: Callable[[SsbAddress], None]) -> None:
        self._own = own
        self._on_heard = on_heard
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            self._socket.setsockopt(
                socket.SOL_SOCKET, socket.SO_REUSEADDR, 1
            )  # other SSB programs listen too
            self._socket.setblocking(False)
            self._socket.bind(("", PORT))
        except OSError:
            self._socket.close()
            raise

    async def run(self) -> None:
        loop, last_failure = asyncio.get_running_loop(), None
        loop.add_reader(self._socket, self._hear)
        try:
            while True:
                failure = self._announce()
                if failure and failure != last_failure:
                    logger.warning("cannot announce this node on the local network: %s", failure)
                last_failure = failure
                await asyncio.sleep(ANNOUNCE_SECONDS)
        finally:
            loop.remove_reader(self._socket)
            self._socket.close()

    def _announce(self) -> str | None:
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                sender.setblocking(False)
                sender.bind((self._own.place.host, 0))
                sender.connect(_EVERYONE)  # which picks our address, if we listen on all
                place = self._own.place._replace(host=sender.getsockname()[0])
                sender.send(str(self._own._replace(place=place)).encode())
        except OSError as error:
            return str(error)
        return None

    def _hear(self) -> None:
        with suppress(OSError, UsageError):
            data, (source, _) = self._socket.recvfrom(2048)
            for choice in data.decode(errors="replace").split(";"):
                # Only the sender itself, so that a stranger cannot point this node at another machine.
                if (
                    choice.startswith(f"net:{source}:")
                    and (heard := SsbAddress.parse(choice)).place.host == source
                ):
                    self._on_heard(heard)
