"""A node's SSB listener and connections. Everything here runs on one event loop."""

import asyncio
import logging
import os
import random
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from logferry.errors import HomeError, PeerError, SetupError
from logferry.formats.keys import KeyPair
from logferry.formats.ssb import ids
from logferry.mesh.context import SHUTTING_DOWN
from logferry.mesh.ssb.context import Context, SsbReport
from logferry.mesh.ssb.invites import Redemption
from logferry.mesh.ssb.link import Role, SsbLink
from logferry.mesh.ssb.replication import Replication
from logferry.mesh.ssb.swarm import MAX_FEEDS, Swarm, View
from logferry.node.home import bell
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.net.admission import Admission, Bounds
from logferry.node.net.connection import Driver
from logferry.node.net.endpoint import CONNECT_SECONDS, Endpoint, cause_of
from logferry.node.ssb import restarts
from logferry.node.ssb.addresses import SsbAddress
from logferry.node.ssb.lan import Lan
from logferry.protocols.handshake import ClientHandshake, ServerHandshake
from logferry.store import Store
from logferry.store.ssb_peers import Pub

MAX_CONNECTIONS = 100
MAX_LAN_PEERS = 16

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 30.0

logger = logging.getLogger("logferry")


class SsbConnection(Driver[SsbLink]):
    is_live = True

    def __str__(self) -> str:
        return f"{ids.feed_id(self.link.peer)} at {self.address}" if self.link.peer else self.address

    def _flush(self) -> None:
        super()._flush()
        if self._transport:  # SSB has no flow control but TCP's
            (self._transport.resume_reading if self.link.wants_input else self._transport.pause_reading)()


class SsbNetwork(Endpoint[SsbConnection]):
    def __init__(self, home: Home, cap: bytes, process: restarts.Run) -> None:
        self._swarm = Swarm(home.key.public, frozenset(ticket.key for ticket in home.config.peers))
        super().__init__(
            home, Bounds(*[MAX_CONNECTIONS] * 4), self._swarm.budget
        )  # the swarm bounds a key's links
        self._cap = cap
        self._process = process
        self._pubs: set[Pub] | None = None  # those being dialled, once the node serves
        self._neighbours: set[str] = set()
        self._has_warned = False

    async def listen(self, address: Address, announces: bool) -> SsbAddress:
        await self._refresh()  # so that the first handshake knows whom we block
        bound = SsbAddress(await self._listen(self._accept, address, MAX_CONNECTIONS), self._swarm.own)
        if announces:
            try:
                self._start(Lan, Lan(bound, self._heard_on_lan).run)
            except OSError as error:
                raise SetupError(f"cannot listen for announcements: {cause_of(error)}") from error
        return bound

    async def serve(self) -> None:
        """Pass on what the home gains, and keep a link to each of its pubs."""
        self._pubs = self._pubs or set()
        self._start(bell, self._watch_home)

    async def stay_connected(self, address: SsbAddress) -> None:
        self._start(bell, self._watch_home)
        self._start(str(address), partial(self._redial, address, self._cap))

    async def sync(
        self, address: SsbAddress, cap: bytes, on_progress: Callable[[SsbReport], None], seconds: float | None
    ) -> SsbReport:
        """One link, until both sides have settled. Whatever went wrong is in the report's problems."""
        role = partial(Replication, self._swarm, True, False)
        return await self._run(address, cap, self._home.key, role, on_progress, seconds)

    async def redeem(self, address: SsbAddress, seed: bytes) -> SsbReport:
        role = partial(Redemption, self._swarm.own)
        return await self._run(address, self._cap, KeyPair(seed), role, lambda _: None, None)

    async def close(self) -> None:
        await self._shut_down(None)
        await asyncio.to_thread(self._process.stop_cleanly)

    async def _run(
        self,
        address: SsbAddress,
        cap: bytes,
        key: KeyPair,
        role: Callable[[Context], Role],
        on_progress: Callable[[SsbReport], None],
        seconds: float | None,
    ) -> SsbReport:
        if self._is_shut:
            return SsbReport(problems=[SHUTTING_DOWN])
        deadline = None if seconds is None else self._loop.time() + seconds
        try:
            connection = await self._dial(
                address, cap, key, role, min(seconds or CONNECT_SECONDS, CONNECT_SECONDS)
            )
        except PeerError as error:
            return SsbReport(problems=[str(error)], may_resume=True)
        link, connection.is_live = connection.link, False
        connection.on_progress = lambda: on_progress(link.report)
        try:
            await asyncio.wait([connection.finished], timeout=deadline and deadline - self._loop.time())
            connection.close("the deadline passed")
            await asyncio.shield(connection.finished)
        finally:
            connection.close("the sync was interrupted")
        if not link.report.is_complete and (link.failure or not link.report.problems):
            link.report.problems.append(f"{connection}: {link.failure or 'the peer closed the connection'}")
        link.report.may_resume &= not self._is_shut
        return link.report

    def _is_live(self, connection: SsbConnection) -> bool:
        return connection.is_live

    def _connection(
        self, handshake: ClientHandshake | ServerHandshake, role: Callable[[Context], Role]
    ) -> SsbConnection:
        link = SsbLink(handshake, role, self._swarm.refuses, self._loop.time())
        return self._keep(SsbConnection(link, self._workers))

    def _accept(self) -> SsbConnection:
        handshake = ServerHandshake(self._cap, self._home.key, os.urandom(32))
        connection = self._connection(handshake, partial(Replication, self._swarm, False, True))
        connection.on_progress = _MethodLog(connection)
        connection.finished.add_done_callback(lambda _: _log_end(connection, self._admission))
        return connection

    async def _dial(
        self,
        address: SsbAddress,
        cap: bytes,
        key: KeyPair,
        role: Callable[[Context], Role],
        seconds: float = CONNECT_SECONDS,
    ) -> SsbConnection:
        def connection() -> SsbConnection:
            return self._connection(ClientHandshake(cap, key, address.key, os.urandom(32)), role)

        try:
            async with asyncio.timeout(seconds):
                return (await self._loop.create_connection(connection, *address.place))[1]
        except (OSError, UnicodeError) as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else cause_of(error)
            raise PeerError(f"cannot reach {address.place}: {cause}") from error

    async def _live_link(self, address: SsbAddress, cap: bytes) -> str:
        """Returns why it ended."""
        try:
            connection = await self._dial(
                address, cap, self._home.key, partial(Replication, self._swarm, True, True)
            )
        except PeerError as error:
            return str(error)
        connection.on_progress = _MethodLog(connection)
        try:
            await asyncio.shield(connection.finished)
        finally:
            connection.close(None)
        return f"{connection}: {connection.link.failure or 'the peer closed the connection'}"

    async def _redial(self, address: SsbAddress, cap: bytes) -> None:
        pause, last_failure = _FIRST_RETRY_SECONDS, None
        while True:
            started = self._loop.time()
            failure = await self._live_link(address, cap)
            if self._loop.time() - started > _LONGEST_RETRY_SECONDS:
                pause, last_failure = _FIRST_RETRY_SECONDS, None
            if failure != last_failure:
                logger.warning("%s; trying again", last_failure := failure)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _heard_on_lan(self, address: SsbAddress) -> None:
        known = {self._swarm.own, *(connection.link.peer for connection in self._connections)}
        if address.key in known or self._swarm.refuses(address.key) or str(address) in self._neighbours:
            return
        if len(self._neighbours) < MAX_LAN_PEERS:
            self._neighbours.add(str(address))
            self._start((Lan, address), partial(self._visit, address))

    async def _visit(self, address: SsbAddress) -> None:
        logger.info("%s", await self._live_link(address, self._cap))
        await asyncio.sleep(_LONGEST_RETRY_SECONDS)  # it may be of another network, and goes on announcing
        self._neighbours.remove(str(address))
        del self._tasks[Lan, address]

    async def _watch_home(self) -> None:
        with closing(bell.Bell(self._home.path)) as listener:
            while True:
                listener.clear()
                try:
                    await self._refresh()
                except HomeError as error:
                    logger.warning("%s", error)
                with suppress(TimeoutError):
                    async with asyncio.timeout(bell.POLL_SECONDS):
                        await self._loop.sock_recv(listener.socket, 1)

    async def _refresh(self) -> None:
        view, pubs = await asyncio.to_thread(self._read, self._swarm.reader())
        self._swarm.apply(view, self._loop.time())
        if self._swarm.graph.left_out and not self._has_warned:
            self._has_warned = True
            logger.warning("the follow graph reaches over %d feeds; the furthest are left out", MAX_FEEDS)
        if self._pubs is not None:
            for pub in self._pubs - pubs:
                self._tasks[pub].cancel()
            for pub in pubs - self._pubs:
                self._start(pub, partial(self._redial, SsbAddress.parse(pub.address), pub.network))
            self._pubs = pubs

    def _read(self, read_view: Callable[[Store], View]) -> tuple[View, set[Pub]]:
        with self._home.reading() as store:
            return read_view(store), set(store.ssb_peers.pubs())


class _MethodLog:
    def __init__(self, connection: SsbConnection) -> None:
        self._connection = connection
        self._method = ""

    def __call__(self) -> None:
        if (method := self._connection.link.report.method) != self._method:
            self._method = method
            logger.info("%s: replicating by %s", self._connection, method)


def _log_end(connection: SsbConnection, admission: Admission) -> None:
    link = connection.link
    if link.failure and link.report.bytes_in:
        admission.warn(connection, asyncio.get_running_loop().time())
    elif link.peer:
        logger.info("%s: closed: %d received", connection, link.report.received)
