"""One run of a node, from its start to its crash: all that is lost with its memory."""

from collections.abc import Callable, Mapping
from functools import partial
from random import Random
from typing import Any

from logferry.bundles.inbox import Taken
from logferry.errors import HomeError
from logferry.formats.topics import LogName
from logferry.mesh.access import Rules
from logferry.mesh.budget import Budget
from logferry.mesh.catalog import Catalog
from logferry.mesh.changes import current_position, read_changes
from logferry.mesh.context import Fetch, LinkOptions
from logferry.mesh.jobs import Commit, Compute, Job, Read
from logferry.mesh.link import Link
from logferry.mesh.topology import Membership, Target, read_role
from logferry.protocols.ebt import Suppliers
from logferry.protocols.gossip import Gossiper, Settings, next_generation
from logferry.protocols.handshake import ClientHandshake, ServerHandshake
from logferry.replica import Outcome
from logferry.sim.machine import NETWORK, Machine
from logferry.sim.network import Network
from logferry.sim.scenario import Kind, Scenario
from logferry.sim.sockets import Socket
from logferry.sim.upkeep import export, make_room
from logferry.sim.watch import Watch

_STEER_SECONDS = 1.0
_UPKEEP_SECONDS = 2.0
_SYNC_SECONDS = 10.0
_CONNECT_SECONDS = 10.0


class Process:
    def __init__(
        self,
        host: Machine,
        network: Network,
        watch: Watch,
        listeners: Mapping[str, "Process"],
        scenario: Scenario,
    ) -> None:
        self.host, self.network, self.watch = host, network, watch
        self._listeners = listeners
        self.is_alive = True
        self.paused_until = 0.0
        self.sockets: dict[Socket, bool] = {}  # and whether it was accepted
        self._clock, self._random = network.clock, network.random
        self._catalog = Catalog(host.key.public)
        self._suppliers: Suppliers[Any, LogName] = Suppliers()
        self._position = current_position(host.store)
        self._commits: list[tuple[Socket, Commit]] = []
        self._held_back: list[Callable[[], None]] = []
        self._dialled: dict[bytes, Socket] = {}
        self._hubs = [
            Target(hub.key.public, NETWORK, (hub.address,))
            for hub in host.hubs
            if hub.key.public != host.key.public
        ]
        self.seeds = [*(hub.address for hub in host.hubs), *host.known_addresses]
        self._membership = Membership(
            host.key.public, NETWORK, self._own_random(), self._hubs, host.kind is Kind.LEAF
        )
        self._membership.set_role(read_role(host.key.public, host.store))
        self._membership.admits = lambda key: key not in self._rules.blocked
        self._rules = host.rules()
        self._budget = Budget()
        self._budget.quotas = host.quotas
        if host.kind is Kind.MEMBER:
            self._start_gossip(scenario.gossip_seconds)
        if scenario.faults:
            self.later(self._random.random(), self._keep_up)
        self.later(self._random.random(), self._sync if host.kind is Kind.CRON else self._steer)

    def run(self, action: Callable[[], None]) -> None:
        """Now, or after a pause, or never."""
        if not self.is_alive:
            return
        if self._clock.now >= self.paused_until and not self._held_back:
            action()
            return
        if not self._held_back:
            self._clock.at(self.paused_until, self._resume)
        self._held_back.append(action)

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        self._clock.after(seconds, partial(self.run, action))

    def submit(self, socket: Socket, job: Job) -> None:
        if not isinstance(job, Commit):
            self.later(self._random.uniform(0, 0.002), partial(self._work, socket, job))
            return
        if not self._commits:
            self.later(self._random.uniform(0.2, 1) * self.host.commit_seconds, self._commit)
        self._commits.append((socket, job))

    def changed(self) -> None:
        self.watch.inspect(self.host)
        self.host.on_change()
        self.later(0.001, self._pass_on_changes)

    def quotas_changed(self) -> None:
        self._budget.quotas = self.host.quotas
        for socket in [each for each in self.sockets if each.link.report.is_over_quota and each.link.is_live]:
            socket.drive(partial(_hang_up, socket))

    def fetch(self, peer: Machine, part: Fetch) -> None:
        target = Target(peer.key.public, NETWORK, (peer.address,))
        self._dial(
            target, LinkOptions(is_live=False, fetch=part), lambda _: make_room(self.host, self.watch.custody)
        )

    def _keep_up(self) -> None:
        if (rule := self.host.store.retention.rule()) and rule.lake and self._random.random() < 0.5:
            export(self.host, self.watch.custody)
        make_room(self.host, self.watch.custody)
        self.later(_UPKEEP_SECONDS, self._keep_up)

    def _pass_on_changes(self) -> None:
        store, has_more = self.host.store, True
        if store.access.revision() != self._rules.revision:
            self._rules = self.host.rules()
            self._membership.revision += 1
            for socket in list(self.sockets):
                socket.drive(socket.link.apply_rules)
        while has_more:
            changes = read_changes(self._position, store)
            self._position, has_more = changes.position, changes.has_more
            if changes.interests_changed or any(name.author == self.host.key.public for name in changes.logs):
                self._membership.set_role(read_role(self.host.key.public, store))
            for socket in list(self.sockets):
                if changes.interests_changed:
                    socket.drive(socket.link.interests_changed)
                if socket.link.may_concern(changes):
                    socket.drive(partial(socket.link.logs_changed, changes.logs))

    def _resume(self) -> None:
        held_back, self._held_back = self._held_back, []
        for action in held_back:
            self.run(action)

    def _work(self, socket: Socket, job: Read | Compute) -> None:
        try:
            result = job.work() if isinstance(job, Compute) else job.work(self.host.store)
        except HomeError as error:
            if self.host.is_honest:
                raise
            failure = error  # a liar trips over what it has damaged
            socket.drive(lambda _: socket.link.job_failed(failure))
            return
        self.later(self._random.uniform(0, 0.002), partial(socket.job_done, job, result))

    def _commit(self) -> None:
        """Until this moment a crash loses the whole group."""
        if self._clock.now < self.host.disk_stalled_until:
            self.later(self.host.disk_stalled_until - self._clock.now + 0.001, self._commit)
            return
        group, self._commits, host = self._commits, [], self.host
        with (
            self.watch.admitting(host, self._budget.quotas, any(s.is_fetch for s, _ in group)),
            host.store.transaction(),
        ):
            results = [job.work(host.store, host.wall_time) for _, job in group]
        for (socket, job), result in zip(group, results, strict=True):
            listed = result if isinstance(result, list) else getattr(result, "outcomes", ())
            outcomes = [each for each in listed if isinstance(each, Outcome)]
            socket.committed += len(outcomes) + sum(
                each.entries for each in listed if isinstance(each, Taken)
            )
            self.watch.committed(outcomes)
            self.later(0, partial(socket.job_done, job, result))
        self.changed()

    def _own_random(self) -> Random:
        return Random(self._random.random())

    def _start_gossip(self, interval: float) -> None:
        host = self.host
        gossiper = Gossiper(
            host.address,
            next_generation(host.store.own.gossip_generation.get(), host.wall_time),
            self._own_random(),
            self._clock.now,
            seeds=self.seeds,
            key=host.key,
            dial_address=host.address,
            settings=Settings(interval, secret=NETWORK),
        )
        self._membership.start_gossip(gossiper)
        self._gossip(gossiper)

    def _gossip(self, gossiper: Gossiper) -> None:
        gossiper.tick(self._clock.now)
        self._send_datagrams(gossiper)
        self._clock.at(gossiper.deadline, partial(self.run, partial(self._gossip, gossiper)))

    def _hear_gossip(self, data: bytes, source: str) -> None:
        if gossiper := self._membership.gossiper:
            gossiper.receive(data, source, self._clock.now)
            self._send_datagrams(gossiper)
            self.host.remember(source)

    def _send_datagrams(self, gossiper: Gossiper) -> None:
        host = self.host
        if generation := self._membership.take_generation():
            host.store.own.gossip_generation.set(generation)
        for address, data in gossiper.take_datagrams():
            if far := self._listeners.get(address):
                deliver = partial(far.run, partial(far._hear_gossip, data, host.address))
                self.network.send_datagram(host.number, far.host.number, data, deliver)

    def _steer(self) -> None:
        inbound = {
            s.link.peer for s, accepted in self.sockets.items() if accepted and s.link.peer and s.link.is_live
        }
        dials, hangups = self._membership.steer(inbound, self._clock.now)
        for target in dials:
            self._dial(
                target,
                LinkOptions(is_quiet=self.host.kind is Kind.LEAF),
                partial(self._link_ended, target.key),
            )
        for socket in filter(None, map(self._dialled.get, hangups)):
            socket.drive(partial(_hang_up, socket))
        self.later(_STEER_SECONDS, self._steer)

    def _link_ended(self, key: bytes, _: Socket | None) -> None:
        self._dialled.pop(key, None)
        self._membership.ended(key, self._clock.now)

    def _sync(self) -> None:
        promise = self.watch.sync_promise(self.host)

        def ended(socket: Socket | None) -> None:
            if socket and socket.link.report.is_complete and socket.other.process.host.is_reader:
                promise(socket.other.process.host)
            self.later(_SYNC_SECONDS, self._sync)

        self._dial(self._hubs[0], LinkOptions(is_live=False), ended)

    def _dial(self, target: Target, options: LinkOptions, on_end: Callable[[Socket | None], None]) -> None:
        network, number = self.network, self.host.number
        far = next(filter(None, map(self._listeners.get, target.addresses)), None)
        if far is None or not (
            network.passes(number, far.host.number) and network.passes(far.host.number, number)
        ):
            self.later(_CONNECT_SECONDS if far else network.conditions.delay, partial(on_end, None))
            return
        client = ClientHandshake(NETWORK, self.host.key, target.key, self._random.randbytes(32))
        server = ServerHandshake(NETWORK, far.host.key, self._random.randbytes(32))
        near = self._open(client, options, on_end)
        if options.is_live:
            self._dialled[target.key] = near
        near.join(far._open(server, LinkOptions(), lambda _: None))

    def _open(
        self,
        handshake: ClientHandshake | ServerHandshake,
        options: LinkOptions,
        on_end: Callable[[Socket], None],
    ) -> Socket:
        def finished(socket: Socket) -> None:
            del self.sockets[socket]
            on_end(socket)

        def rules() -> tuple[Rules, int]:
            return self._rules, round(self.host.wall_time * 1e6)

        link = Link(
            self._catalog, self._suppliers, handshake, options, self._clock.now, rules, budget=self._budget
        )
        socket = Socket(self, link, finished)
        socket.is_fetch = options.fetch is not None
        self.sockets[socket] = isinstance(handshake, ServerHandshake)
        return socket


def _hang_up(socket: Socket, _: float) -> None:
    socket.link.close()
