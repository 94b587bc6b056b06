"""Carries out a node's `Membership`: its gossip, its live links, and its list of known peers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from random import SystemRandom
from typing import BinaryIO

from logferry.errors import HomeError, PeerError
from logferry.formats.topics import LogName
from logferry.mesh.changes import Changes
from logferry.mesh.topology import Membership, Role, Target, read_role
from logferry.mesh.topology.membership import STEER_SECONDS
from logferry.node import members
from logferry.node.address import Address
from logferry.node.connection import Connection
from logferry.node.gossiping import GossipPort, is_loopback, settings_for
from logferry.node.home import Home
from logferry.node.members import Known
from logferry.node.ticket import Ticket
from logferry.protocols.gossip import Gossiper, Status, next_generation

_GENERATION = "gossip generation"
_MAX_STORED_SEEDS = 16
_SAVE_SECONDS = 1.0, 300.0  # at the soonest after a change; and to bring the times of last contact up to date

logger = logging.getLogger("logferry")


class Meshing:
    def __init__(
        self, home: Home, dial: Callable[[Ticket], Awaitable[Connection]], accepted: Collection[Connection]
    ) -> None:
        self._home, self._dial, self._accepted = home, dial, accepted
        self._loop = asyncio.get_running_loop()
        self._membership = Membership(
            home.key.public, home.config.network, SystemRandom(), is_leaf=home.config.leaf
        )
        self._links: dict[bytes, asyncio.Task[None]] = {}
        self._dialled: dict[bytes, Connection] = {}
        self._last_failures: dict[bytes, str] = {}
        self._serving: BinaryIO | None = None  # the lock that says so
        self._port: GossipPort | None = None
        self._own: Address | None = None  # as we gossip it
        self._learns_address: int | None = (
            None  # the port, where we listen on every address and advertise none
        )
        self._role: Role | None = None  # None when it must be read again
        with home.reading() as store:
            self._known = {peer.id: peer._replace(is_up=False) for peer in members.load(store)}
            self._generation = int.from_bytes(store.bookmark(_GENERATION) or b"")

    def pin(self, ticket: Ticket) -> None:
        self._membership.pinned[ticket.key] = _target(ticket)

    async def serve(self, bound: Address, advertised: Address | None) -> None:
        config = self._home.config
        self._serving = members.hold_lock(self._home.path)
        self._membership.joined = [_target(ticket) for ticket in config.peers]
        if config.leaf or not config.gossip:
            return
        try:
            self._port = GossipPort(bound, self._after_gossip)
            if advertised:
                found = await self._loop.getaddrinfo(*advertised, family=self._port.family)
                self._gossip_as(Address(str(found[0][4][0]), advertised.port))
            elif bound.host in ("0.0.0.0", "::"):
                self._learns_address = bound.port
            else:
                self._gossip_as(bound)
        except (OSError, UnicodeError) as error:
            logger.warning(
                "cannot gossip at %s, so only the given peers are linked: %s", advertised or bound, error
            )

    def home_changed(self, changes: Changes) -> None:
        owner, sources = self._home.key.public, self._role.sources if self._role else ()
        own = (name for name in changes.logs if isinstance(name, LogName) and name.author == owner)
        if changes.interests_changed or any((name.topic, owner) not in sources for name in own):
            self._role = None

    async def run(self) -> None:
        keeping = asyncio.create_task(self._keep_home_current())
        try:
            while True:
                self._steer()
                await asyncio.sleep(STEER_SECONDS)
        finally:
            tasks = [keeping, *self._links.values()]
            for task in tasks:
                task.cancel()
            if self._port:
                self._port.close()
            if self._serving:
                self._serving.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _steer(self) -> None:
        inbound = {c.link.peer for c in self._accepted if c.link.peer and c.link.is_live}
        if self._learns_address and not (self._own and not is_loopback(self._own.host)):
            self._learn_address(self._learns_address)
        dials, hangups = self._membership.steer(inbound, self._loop.time())
        for target in dials:
            self._links[target.key] = asyncio.create_task(self._keep_link(target))
        for key in hangups:
            if connection := self._dialled.get(key):
                connection.close(None)

    def _learn_address(self, port: int) -> None:
        """Ours is the one on which a member has reached us, or we it."""
        for connection in (*self._accepted, *self._dialled.values()):
            host = connection.local_host
            if connection.link.peer and not (self._own and is_loopback(host)):
                self._gossip_as(Address(host, port))
                return

    def _gossip_as(self, own: Address) -> None:
        assert self._port
        config, self._own = self._home.config, own
        settings = settings_for(config.network, own, config.networks)
        recent = sorted(self._known.values(), key=lambda peer: -(peer.last_contact or 0))
        gossiper = Gossiper(
            str(own),
            next_generation(self._generation, time.time()),
            SystemRandom(),
            self._loop.time(),
            seeds=[peer.address for peer in recent if peer.gossips][:_MAX_STORED_SEEDS],
            key=self._home.key,
            dial_address=str(own),
            settings=settings,
        )
        self._membership.start_gossip(gossiper, settings.may_send_to)
        self._port.carry(gossiper)

    def _after_gossip(self) -> None:
        self._generation = self._membership.take_generation() or self._generation

    async def _keep_link(self, target: Target) -> None:
        failure = None
        try:
            connection = await self._dial(
                Ticket(target.key, target.network, tuple(map(Address.parse, target.addresses)))
            )
            self._dialled[target.key] = connection
            if self._is_told(target.key) and target.network == self._home.config.network:
                await self._seed_from(connection)
            await asyncio.shield(connection.finished)
            failure = connection.link.failure and f"{connection}: {connection.link.failure}"
        except PeerError as error:
            failure = str(error)
        finally:
            del self._links[target.key]
            self._dialled.pop(target.key, None)
            self._membership.ended(target.key, self._loop.time())
        if failure and not self._is_told(target.key):
            logger.info("%s", failure)
        elif failure and failure != self._last_failures.get(target.key):
            self._last_failures[target.key] = failure
            logger.warning("%s; trying again", failure)

    async def _seed_from(self, connection: Connection) -> None:
        while self._port and not connection.link.is_closed:
            if self._membership.gossiper and connection.link.peer:
                self._membership.gossiper.add_seeds([connection.address])
                return
            await asyncio.sleep(STEER_SECONDS / 4)

    def _is_told(self, key: bytes) -> bool:
        return key in self._membership.pinned or any(hub.key == key for hub in self._membership.joined)

    async def _keep_home_current(self) -> None:
        soonest, latest = _SAVE_SECONDS
        saved, saved_at = None, self._loop.time()
        while True:
            linked = {key for key, connection in self._dialled.items() if connection.link.is_live}
            state = (self._membership.revision, self._generation, linked, len(self._membership.pinned))
            try:
                if self._role is None:
                    self._role = Role()  # a change meanwhile clears it again
                    role = await asyncio.to_thread(self._read_role)
                    self._role = None if self._role is None else role
                    self._membership.set_role(role)
                if self._serving and (
                    state != saved or (self._own and self._loop.time() > saved_at + latest)
                ):
                    saved, saved_at = state, self._loop.time()
                    self._update_known(linked)
                    await asyncio.to_thread(self._save, list(self._known.values()), self._generation)
            except HomeError as error:
                logger.warning("%s", error)
            await asyncio.sleep(soonest)

    def _read_role(self) -> Role:
        with self._home.reading() as store:
            return read_role(self._home.key.public, store)

    def _update_known(self, linked: set[bytes]) -> None:
        earlier, gossiped = self._known, {peer.id: peer for peer in self._gossiped()}
        # Until gossip has found someone, the peers of the last run are our only way back in.
        is_alone = not any(peer.is_up for peer in gossiped.values())
        self._known = {
            key: peer._replace(is_up=False) for key, peer in earlier.items() if is_alone and peer.gossips
        }
        for target in (*self._membership.joined, *self._membership.pinned.values()):
            key, is_up = target.key.hex(), target.key in linked
            before = earlier.get(key)
            contact = time.time() if is_up or (before and before.is_up) else before and before.last_contact
            self._known[key] = Known(key, target.addresses[0], is_up, contact or None, False)
        self._known |= {
            key: peer for key, peer in gossiped.items() if peer.is_up or bytes.fromhex(key) not in linked
        }

    def _gossiped(self) -> Iterator[Known]:
        gossiper = self._membership.gossiper
        for member in gossiper.members.values() if gossiper else ():
            if gossiper and member.identity and member.status is not Status.CANDIDATE:
                contact = time.time() - gossiper.silence(member)
                yield Known(
                    member.identity.key.hex(), member.address, member.status is Status.UP, contact, True
                )

    def _save(self, known: list[Known], generation: int) -> None:
        with self._home.writing() as store:
            members.save(known, store)
            store.set_bookmark(_GENERATION, generation.to_bytes(8))


def _target(ticket: Ticket) -> Target:
    return Target(ticket.key, ticket.network, tuple(map(str, ticket.addresses)))
