"""Carries out a node's `Membership`: its gossip, its live links, and its list of known peers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from itertools import islice
from random import SystemRandom
from typing import BinaryIO

from logferry.errors import HomeError, PeerError
from logferry.formats.topics import LogName
from logferry.mesh.changes import Changes
from logferry.mesh.topology import Membership, Role, Target, read_role
from logferry.mesh.topology.dialler import LONGEST_RETRY_SECONDS
from logferry.mesh.topology.membership import STEER_SECONDS
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.home.ticket import Ticket
from logferry.node.net import saved_peers, tasks
from logferry.node.net.access_rules import Rulebook
from logferry.node.net.connection import Connection
from logferry.node.net.gossip_port import GossipPort, OwnHost, settings_for
from logferry.node.net.known_peers import Roster
from logferry.protocols.gossip import Gossiper, next_generation
from logferry.store.own import Member

_MAX_STORED_SEEDS = 16
_MAX_FAILURES_KEPT = 1024
_SUSPICIOUS_GENERATIONS = 4  # at one address in one run; a restored home needs two
_SAVE_SECONDS = 1.0, 300.0  # at the soonest after a change; and to bring the times of last contact up to date
_RETRY_SECONDS = 30.0  # a full disk should not fill the log

logger = logging.getLogger("logferry")


class Meshing:
    def __init__(
        self,
        home: Home,
        rulebook: Rulebook,
        dial: Callable[[Ticket, bool], Awaitable[Connection]],
        accepted: Collection[Connection],
    ) -> None:
        """`dial` also hears whether the user named that peer."""
        self._rulebook, self._rules = rulebook, rulebook.rules
        self._home, self._dial, self._accepted = home, dial, accepted
        self._loop = asyncio.get_running_loop()
        self._membership = Membership(
            home.key.public, self._rules.network, SystemRandom(), is_leaf=home.config.leaf
        )
        self._membership.admits = rulebook.admits
        self._grants = {ticket.key: ticket.grant for ticket in home.hubs}
        self._links: dict[bytes, asyncio.Task[None]] = {}
        self._dialled: dict[bytes, Connection] = {}
        self._last_failures: dict[bytes, str] = {}
        self._serving: BinaryIO | None = None  # the lock that says so
        self._port: GossipPort | None = None
        self._own: Address | None = None  # as we gossip it
        self._learns_address: tuple[OwnHost, int] | None = None  # if we listen on all, and advertise none
        self._generations = 0
        self._role: Role | None = None  # None when it must be read again
        with home.reading() as store:
            self._roster = Roster(store.own.members())
            self._generation = store.own.gossip_generation.get()

    def pin(self, ticket: Ticket) -> None:
        self._grants[ticket.key] = ticket.grant
        self._membership.pinned.update((each.key, _target(each)) for each in self._home.others([ticket]))

    async def serve(self, bound: Address, advertised: Address | None) -> None:
        config = self._home.config
        self._serving = saved_peers.hold_lock(self._home.path)
        self._membership.joined = [_target(each) for each in self._home.hubs]
        if config.leaf or not config.gossip:
            return
        try:
            self._port = GossipPort(bound, self._after_gossip)
            if advertised:
                found = await self._loop.getaddrinfo(*advertised, family=self._port.family)
                self._gossip_as(Address(str(found[0][4][0]), advertised.port))
            elif bound.host in ("0.0.0.0", "::"):
                self._learns_address = OwnHost(self._port.family), bound.port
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
        keeping = tasks.start(self._keep_home_current())
        try:
            while True:
                self._steer()
                await asyncio.sleep(STEER_SECONDS)
        finally:
            running = [keeping, *self._links.values()]
            for task in running:
                task.cancel()
            if self._port:
                self._port.close()
            if self._serving:
                self._serving.close()
            await asyncio.gather(*running, return_exceptions=True)

    def _follow_rules(self) -> None:
        self._rules = self._rulebook.rules
        self._membership.revision += 1
        self._role = None
        if self._membership.network != self._rules.network:
            self._membership.network = self._rules.network
            if self._own:
                self._gossip_as(self._own)

    def _steer(self) -> None:
        if self._rules is not self._rulebook.rules:
            self._follow_rules()
        if self._learns_address:
            self._learn_address(*self._learns_address)
        if gossiper := self._membership.gossiper:
            gossiper.add_seeds(self._given_addresses())
        inbound = {c.link.peer for c in self._accepted if c.link.peer and c.link.is_live}
        dials, hangups = self._membership.steer(inbound, self._loop.time())
        for target in dials:
            self._links[target.key] = asyncio.create_task(self._keep_link(target))
        for key in hangups:
            if connection := self._dialled.get(key):
                connection.close(None)

    def _live_links(self) -> list[Connection]:
        return [each for each in (*self._accepted, *self._dialled.values()) if each.link.is_live]

    def _told(self) -> dict[bytes, Target]:
        return {hub.key: hub for hub in self._membership.joined} | self._membership.pinned

    def _given_addresses(self) -> list[str]:
        """Where the tickets of our own network have led."""
        ours = (
            key
            for key, target in self._told().items()
            if self._rules.newest(target.network) == self._rules.network
        )
        return [each.address for each in map(self._dialled.get, ours) if each and each.link.is_live]

    def _learn_address(self, own_host: OwnHost, port: int) -> None:
        local_hosts = (connection.local_host for connection in self._live_links())
        if host := own_host.reconsider(
            local_hosts, islice(self._roster.gossip_addresses(), _MAX_STORED_SEEDS)
        ):
            self._gossip_as(Address(host, port))

    def _gossip_as(self, own: Address) -> None:
        assert self._port
        config, self._own, self._generations = self._home.config, own, 0
        settings = settings_for(self._rules.network, own, config.networks)
        gossiper = Gossiper(
            str(own),
            next_generation(self._generation, time.time()),
            SystemRandom(),
            self._loop.time(),
            seeds=islice(filter(settings.may_send_to, self._roster.gossip_addresses()), _MAX_STORED_SEEDS),
            key=self._home.key,
            dial_address=str(own),
            settings=settings,
        )
        self._membership.start_gossip(gossiper, settings.may_send_to)
        self._port.carry(gossiper)

    def _after_gossip(self) -> None:
        if generation := self._membership.take_generation():
            self._generation, self._generations = generation, self._generations + 1
            if self._generations == _SUSPICIOUS_GENERATIONS:
                logger.warning(
                    "another node gossips as %s too, so neither can be found by others: "
                    "give each its own --advertise, or set `gossip = false`",
                    self._own,
                )

    async def _keep_link(self, target: Target) -> None:
        failure, began = None, self._loop.time()
        try:
            connection = await self._dial(
                Ticket(
                    target.key,
                    target.network,
                    tuple(map(Address.parse, target.addresses)),
                    self._grants.get(target.key),
                ),
                target.key in self._told(),
            )
            self._dialled[target.key] = connection
            await asyncio.shield(connection.finished)
            failure = connection.link.failure and f"{connection}: {connection.link.failure}"
            if self._loop.time() > began + LONGEST_RETRY_SECONDS:  # it worked, so its end is news
                self._last_failures.pop(target.key, None)
        except PeerError as error:
            failure = str(error)
        finally:
            del self._links[target.key]
            self._dialled.pop(target.key, None)
            self._membership.ended(target.key, self._loop.time())
        if failure and failure != self._last_failures.get(target.key):
            self._report(target.key, failure)

    def _report(self, key: bytes, failure: str) -> None:
        if len(self._last_failures) >= _MAX_FAILURES_KEPT:
            self._last_failures.clear()
        self._last_failures[key] = failure
        if key in self._told():
            logger.warning("%s; trying again", failure)
        else:
            logger.info("%s", failure)

    async def _keep_home_current(self) -> None:
        soonest, latest = _SAVE_SECONDS
        saved, saved_at = None, self._loop.time()
        while True:
            told = self._told()
            linked = told.keys() & {connection.link.peer for connection in self._live_links()}
            state = (self._membership.revision, self._generation, linked, told)
            is_stale = bool(self._own or linked) and self._loop.time() > saved_at + latest
            try:
                if self._role is None:
                    self._role = Role()  # a change meanwhile clears it again
                    role = await asyncio.to_thread(self._read_role)
                    self._role = None if self._role is None else role
                    self._membership.set_role(role)
                if self._serving and (state != saved or is_stale):
                    self._roster.update(self._membership.gossiper, told.values(), linked)
                    known = [
                        peer
                        for peer in self._roster.known.values()
                        if bytes.fromhex(peer.id) not in self._rules.blocked
                    ]
                    await asyncio.to_thread(self._save, known, self._generation)
                    saved, saved_at = state, self._loop.time()
            except HomeError as error:
                logger.warning("%s", error)
                self._role = None
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(soonest)

    def _read_role(self) -> Role:
        with self._home.reading() as store:
            return read_role(self._home.key.public, store, self._home.keyring(store).or_own().is_reader)

    def _save(self, known: list[Member], generation: int) -> None:
        with self._home.writing() as store:
            store.own.set_members(known)
            store.own.gossip_generation.set(generation)


def _target(ticket: Ticket) -> Target:
    return Target(ticket.key, ticket.network, tuple(map(str, ticket.addresses)))
