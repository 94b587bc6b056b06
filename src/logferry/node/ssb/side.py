"""What `Node` does as an SSB peer. Its links have a thread of their own, started on first use."""

import ipaddress
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from logferry.errors import HomeError, UsageError
from logferry.formats.ssb import ids
from logferry.node.home import bell
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.home.results import SyncResult
from logferry.node.ssb import restarts
from logferry.node.ssb.addresses import SsbAddress, parse_cap, parse_invite
from logferry.store.ssb_peers import Pub

if TYPE_CHECKING:
    from logferry.node.net.background import NetworkThread
    from logferry.node.ssb.network import SsbNetwork

logger = logging.getLogger("logferry")


class SsbSide:
    def __init__(self, home: Home) -> None:
        self.bound: SsbAddress | None = None
        self._home = home
        self._cap = parse_cap(None)
        self._is_cap_given = self._is_serving = False
        self.thread: NetworkThread[SsbNetwork] | None = None  # until it is first used
        self._lock = threading.Lock()
        self._lookout: threading.Thread | None = None
        self._closing = threading.Event()

    def start(self, listen: str | None, cap: str | None, announces: bool, is_serving: bool) -> None:
        self._cap, self._is_cap_given = parse_cap(cap), cap is not None
        self._is_serving = is_serving or listen is not None
        address = None if listen is None else Address.parse(listen)
        if announces and not (address and _is_on_lan(address.host)):
            raise UsageError(
                "to be announced, SSB must listen on an IPv4 address of the local network, or on 0.0.0.0"
            )
        if address:
            self.bound = self._network().submit(lambda network: network.listen(address, announces)).result()
        if self._is_serving and (address or self.pubs()):
            self._serve()
        elif self._is_serving:
            self._lookout = threading.Thread(target=self._await_a_pub, name="logferry-pubs", daemon=True)
            self._lookout.start()

    def close(self) -> None:
        self._closing.set()
        if self._lookout:
            self._lookout.join()
        with self._lock:
            thread, self.thread = self.thread, None
        if thread:
            thread.close()

    def connect(self, text: str) -> None:
        address = SsbAddress.parse(text)
        self._network().submit(lambda network: network.stay_connected(address)).result()

    def start_sync(
        self, text: str, progress: Callable[[SyncResult], None] | None, seconds: float | None
    ) -> Future[SyncResult]:
        from logferry.node.ssb.one_shot import sync

        address = SsbAddress.parse(text)
        self._home.check_peer(address.key)
        remembered = (pub.network for pub in self.pubs() if pub.key == address.key and not self._is_cap_given)
        cap = next(remembered, self._cap)
        return self._network().watch(partial(sync, self._home, address, cap, seconds), progress)

    def pubs(self) -> list[Pub]:
        with self._home.reading() as store:
            return store.ssb_peers.pubs()

    def add_pub(self, text: str) -> str:
        from logferry.node.ssb.one_shot import redeem

        address, seed = parse_invite(text)
        if seed:
            self._network().submit(partial(redeem, self._home, address, seed)).result()
        with self._home.writing() as store:
            store.ssb_peers.add_pub(Pub(address.key, str(address), self._cap))
        if self._is_serving:
            self._serve()
        return str(address)

    def remove_pub(self, text: str) -> bool:
        key = ids.parse_feed_id(text) if ids.looks_like_feed_id(text) else parse_invite(text)[0].key
        with self._home.writing() as store:
            return store.ssb_peers.remove_pub(key)

    def _serve(self) -> None:
        self._network().submit(lambda network: network.serve()).result()

    def _await_a_pub(self) -> None:
        """By polling, so that a hub without SSB pays nothing for each of its commits."""
        while not self._closing.wait(bell.POLL_SECONDS):
            try:
                if self.pubs():
                    self._serve()
                    return
            except HomeError as error:
                logger.warning("%s", error)

    def _network(self) -> "NetworkThread[SsbNetwork]":
        from logferry.node.net.background import NetworkThread
        from logferry.node.ssb.network import SsbNetwork

        with self._lock:
            self._home.check_open()
            if self.thread is None:
                run = restarts.Run(self._home)
                self.thread = NetworkThread(partial(SsbNetwork, self._home, self._cap, run))
            return self.thread


def _is_on_lan(host: str) -> bool:
    try:
        return not ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return False
