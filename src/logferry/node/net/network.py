"""A node's listener and its connections. Everything here runs on one event loop."""

import asyncio
import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from logferry.errors import HomeError, LinkBroken, PeerError
from logferry.formats.reading_keys import Grant
from logferry.formats.topics import LogName
from logferry.mesh.budget import Budget
from logferry.mesh.catalog import Catalog
from logferry.mesh.changes import Changes, Position, current_position, read_changes
from logferry.mesh.context import SHUTTING_DOWN, LinkOptions, Report
from logferry.mesh.link import Link
from logferry.node.home import bell
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.home.ticket import Ticket
from logferry.node.net.access_rules import Rulebook
from logferry.node.net.admission import Admission, Bounds
from logferry.node.net.connection import Connection
from logferry.node.net.endpoint import CONNECT_SECONDS, Endpoint, cause_of
from logferry.node.net.live_links import Meshing
from logferry.protocols.ebt import Suppliers
from logferry.protocols.handshake import ClientHandshake, ServerHandshake

MAX_CONNECTIONS = 5000
MAX_HANDSHAKES = 2500
MAX_LINKS = 4000  # so that there is room to tell a newcomer why it is refused
MAX_LINKS_OF_A_KEY = 32
_LINKS_JUDGED_A_SECOND = 100  # for the passing of time alone

logger = logging.getLogger("logferry")


class Network(Endpoint[Connection]):
    def __init__(self, home: Home, rulebook: Rulebook, options: LinkOptions) -> None:
        super().__init__(
            home, Bounds(MAX_CONNECTIONS, MAX_HANDSHAKES, MAX_LINKS, MAX_LINKS_OF_A_KEY), Budget()
        )
        self._options = options
        self._rulebook = rulebook
        self._applied: tuple[object, float] = (None, 0.0)  # the rules that the links last heard of, and when
        self._catalog = Catalog(home.key.public)
        self._suppliers: Suppliers[Any, LogName] = Suppliers()
        self._accepted: set[Connection] = set()
        self._meshing: Meshing | None = None

    async def listen(self, address: Address, advertised: Address | None) -> Address:
        meshing = self._mesh()
        bound = await self._listen(self._accept, address, MAX_CONNECTIONS)
        await meshing.serve(bound, advertised)
        return bound

    async def stay_connected(self, ticket: Ticket) -> None:
        self._mesh().pin(ticket)

    async def sync(
        self,
        ticket: Ticket,
        options: LinkOptions,
        on_progress: Callable[[Report], None],
        deadline: float | None = None,
    ) -> Report:
        """One link, until both sides have settled. Whatever went wrong is in the report's problems."""
        if self._is_shut:
            return Report(problems=[SHUTTING_DOWN])
        try:
            async with asyncio.timeout_at(deadline):
                connection = await self._dial(ticket, True, options)
        except PeerError as error:
            return Report(problems=[str(error)], may_resume=isinstance(error, LinkBroken))
        except TimeoutError:
            return Report(problems=[f"the deadline passed before {ticket.addresses[0]} answered"])
        if deadline is not None:
            timer = self._loop.call_at(deadline, connection.close, "the deadline passed")
            connection.finished.add_done_callback(lambda _: timer.cancel())
        link = connection.link
        connection.on_progress = lambda: on_progress(link.report)
        try:
            await asyncio.shield(connection.finished)
        finally:
            connection.close("the sync was interrupted")
        if link.failure and not link.report.is_complete:
            link.report.problems.append(f"{connection}: {link.failure}")
        link.report.may_resume &= not self._is_shut
        return link.report

    async def close(self) -> None:
        await self._shut_down(SHUTTING_DOWN)

    def _is_live(self, connection: Connection) -> bool:
        return connection.link.is_live

    def _mesh(self) -> Meshing:
        if self._meshing is None:
            self._watch_home()
            self._meshing = Meshing(
                self._home, self._rulebook, partial(self._dial, options=self._options), self._accepted
            )
            self._start(Meshing, self._meshing.run)
        return self._meshing

    def _connection(
        self,
        handshake: ClientHandshake | ServerHandshake,
        options: LinkOptions,
        is_named: bool = False,
        grant: Grant | None = None,
    ) -> Connection:
        link = Link(
            self._catalog,
            self._suppliers,
            handshake,
            options,
            self._loop.time(),
            self._rulebook.current,
            is_named,
            self._budget,
            grant,
        )
        return self._keep(Connection(link, self._workers))

    def _accept(self) -> Connection:
        self._rulebook.refresh()
        rules = self._rulebook.rules
        older = [each.secret for each in rules.older(rules.network)]
        handshake = ServerHandshake(rules.network, self._home.key, os.urandom(32), older)
        connection = self._connection(handshake, self._options)
        connection.finished.add_done_callback(lambda _: _log_end(connection, self._admission))
        self._accepted.add(connection)
        connection.finished.add_done_callback(lambda _: self._accepted.discard(connection))
        return connection

    async def _dial(self, ticket: Ticket, is_named: bool, options: LinkOptions) -> Connection:
        """A node hangs up without a word on a secret that it has not heard of, so then an older one is tried."""
        self._rulebook.refresh()
        rules, now_us = self._rulebook.current()
        if refusal := rules.refusal(ticket.key, now_us, is_named):
            raise PeerError(refusal)
        *newer, last = rules.secrets_for(ticket.key, ticket.network) if is_named else [rules.network]
        for secret in newer:
            connection = await self._connect(ticket._replace(network=secret), is_named, options)
            if not await _is_rebuffed(connection):
                return connection
        return await self._connect(ticket._replace(network=last), is_named, options)

    async def _connect(self, ticket: Ticket, is_named: bool, options: LinkOptions) -> Connection:
        def connection() -> Connection:
            return self._connection(
                ClientHandshake(ticket.network, self._home.key, ticket.key, os.urandom(32)),
                options,
                is_named,
                ticket.grant,
            )

        failures = []
        for address in ticket.addresses:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    return (await self._loop.create_connection(connection, *address))[1]
            except (OSError, UnicodeError) as error:
                failures.append(f"cannot reach {address}: {cause_of(error)}")
        raise LinkBroken("; ".join(failures))

    def _watch_home(self) -> None:
        if bell not in self._tasks:
            with self._home.reading() as store:
                self._start(bell, partial(self._pass_on_changes, current_position(store)))

    async def _pass_on_changes(self, position: Position) -> None:
        listener, has_rung = bell.Bell(self._home.path), asyncio.Event()

        def on_ring() -> None:
            listener.clear()
            has_rung.set()

        self._loop.add_reader(listener.socket, on_ring)
        try:
            while True:
                has_rung.clear()
                changes = self._read_changes(position)  # just written, so no wait for a disk
                position = changes.position
                self._tell_links(changes)
                if changes.has_more:
                    await asyncio.sleep(0)
                else:
                    poll = self._loop.call_later(bell.POLL_SECONDS, has_rung.set)
                    await has_rung.wait()
                    poll.cancel()
        finally:
            self._loop.remove_reader(listener.socket)
            listener.close()

    def _read_changes(self, position: Position) -> Changes:
        try:
            with self._home.reading() as store:
                return read_changes(position, store)
        except HomeError as error:
            logger.warning("%s", error)
            return Changes([], False, position, False)

    def _apply_rules(self) -> None:
        """Also as time passes, since allowances and graces end."""
        self._rulebook.refresh()
        (rules, applied_at), now = self._applied, self._loop.time()
        is_timed = self._rulebook.rules.allowed is not None or self._rulebook.rules.retired
        pause = max(bell.POLL_SECONDS, len(self._connections) / _LINKS_JUDGED_A_SECOND)
        if rules is not self._rulebook.rules or (is_timed and now >= applied_at + pause):
            self._applied = self._rulebook.rules, now
            for connection in self._connections:
                connection.drive(connection.link.apply_rules)

    def _tell_links(self, changes: Changes) -> None:
        self._apply_rules()
        if self._meshing:
            self._meshing.home_changed(changes)
        for connection in self._connections:
            if changes.interests_changed:
                connection.drive(connection.link.interests_changed)
            if connection.link.may_concern(changes):
                connection.drive(partial(connection.link.logs_changed, changes.logs))


async def _is_rebuffed(connection: Connection) -> bool:
    link, has_ended = connection.link, asyncio.Event()
    handshake_deadline = link.deadline
    connection.on_progress = lambda: has_ended.set() if link.report.bytes_in or link.is_closed else None
    try:
        connection.on_progress()
        await has_ended.wait()
    except asyncio.CancelledError:
        connection.close("the dial was interrupted")
        raise
    return not link.report.bytes_in and asyncio.get_running_loop().time() < handshake_deadline


def _log_end(connection: Connection, admission: Admission) -> None:
    link = connection.link
    if link.failure and link.report.bytes_in:
        admission.warn(connection, asyncio.get_running_loop().time())
    elif link.peer:
        outcome = "NOT complete" if link.report.problems else "synced"
        logger.info(
            "%s: %s: %d received, %d sent", connection, outcome, link.report.received, link.report.sent
        )
