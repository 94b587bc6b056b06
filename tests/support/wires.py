"""Real links and real stores, joined by hand: a seed picks every byte boundary and the order of all jobs."""

import random
from collections import deque

from logferry.errors import HomeError
from logferry.formats.scopes import EVERYTHING, Follow
from logferry.mesh.catalog import Catalog
from logferry.mesh.changes import current_position, read_changes
from logferry.mesh.context import LinkOptions
from logferry.mesh.jobs import Commit, Compute
from logferry.mesh.link import Link
from logferry.protocols.ebt import Suppliers
from logferry.protocols.handshake import ClientHandshake, ServerHandshake
from logferry.replica.author import Author

from support.homes import open_store
from support.logs import key_of

NETWORK = bytes(32)


class Peer:
    def __init__(self, folder, name, follow=Follow(EVERYTHING), key=None):  # noqa: B008
        self.key = key_of(key or name)
        self.catalog = Catalog(self.key.public)
        self.suppliers = Suppliers()
        self.store = open_store(folder / name)
        self.store._db.execute("PRAGMA synchronous = OFF")
        self.disk_is_paused = self.disk_is_full = False
        self.commits = deque()  # of all its links, in order
        if follow:
            self.store.interests.follow(follow)
        self.position = current_position(self.store)

    def append(self, payloads, topic="readings"):
        with self.store.transaction():
            Author(self.store, self.key, topic, 0.0).extend(payloads)

    def log(self, author="alice"):
        [log] = [
            log for log in self.store.logs.within(EVERYTHING) if log.name.author == key_of(author).public
        ]
        return log

    def payloads(self, author="alice"):
        """By sequence number, for every entry that it serves."""
        log = self.log(author)
        rows = self.store.entries.page(log.id, 1, log.served(log.top), 1 << 40)
        return {
            r.seq: r.payload.read_bytes() if hasattr(r.payload, "read_bytes") else r.payload for r in rows
        }


class End:
    def __init__(self, peer, link):
        self.peer, self.link = peer, link
        self.inbox = bytearray()
        self.jobs = []
        self.other = None
        self.allowance = float("inf")  # bytes that it will still read
        self.is_woken = False
        link.on_wake = lambda: setattr(self, "is_woken", True)


class Wires:
    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.now = 0.0
        self.ends = []

    def connect(self, dialler, listener, *, is_live=False, listener_options=LinkOptions(), **options):  # noqa: B008
        client = ClientHandshake(NETWORK, dialler.key, listener.key.public, self.random.randbytes(32))
        server = ServerHandshake(NETWORK, listener.key, self.random.randbytes(32))
        near = End(
            dialler,
            Link(dialler.catalog, dialler.suppliers, client, LinkOptions(is_live, **options), self.now),
        )
        far = End(listener, Link(listener.catalog, listener.suppliers, server, listener_options, self.now))
        near.other, far.other = far, near
        self.ends += [near, far]
        return near, far

    def sync(self, dialler, listener, **options):
        near, far = self.connect(dialler, listener, **options)
        self.run()
        assert near.link.is_finished and far.link.is_finished
        assert (near.link.failure, far.link.failure) == (None, None)
        return near.link.report

    def run(self, moves=None):
        """Until nothing can happen without time passing, or for so many moves."""
        for made in range(200_000):
            if made == moves or not (possible := self._moves()):
                return
            self.random.choice(possible)()
        raise AssertionError("the links never came to rest")

    def wait(self, seconds):
        until = self.now + seconds
        self.run()
        while (deadline := min(end.link.deadline for end in self.ends)) <= until:
            self.now = max(self.now, deadline)
            for end in self.ends:
                if end.link.deadline <= self.now:
                    end.link.tick(self.now)
            self.run()
        self.now = until

    def _moves(self):
        moves = []
        for end in self.ends:
            end.other.inbox += end.link.data_to_send()
            for job in end.link.jobs.take():
                (end.peer.commits if isinstance(job, Commit) else end.jobs).append((end, job))
        for end in self.ends:
            if end.inbox and end.allowance:
                moves.append(lambda end=end: self._deliver(end))
            elif end.other.link.is_closed and not (end.link.is_closed or end.inbox):
                moves.append(end.link.connection_lost)
            if end.is_woken:
                moves.append(lambda end=end: self._wake(end))
            if end.jobs:
                moves.append(lambda end=end: self._work(*end.jobs.pop(self.random.randrange(len(end.jobs)))))
        for peer in dict.fromkeys(end.peer for end in self.ends):
            if peer.commits and not peer.disk_is_paused:
                moves.append(lambda peer=peer: self._work(*peer.commits.popleft()))
            if read_changes(peer.position, peer.store).position != peer.position:
                moves.append(lambda peer=peer: self._tell(peer))
        return moves

    def _wake(self, end):
        end.is_woken = False
        end.link.tick(self.now)

    def _deliver(self, end):
        size = min(end.allowance, self.random.choice([1, 50, 700, 20_000, 300_000, 300_000]), len(end.inbox))
        data = bytes(end.inbox[:size])
        del end.inbox[:size]
        end.allowance -= size
        end.link.receive(data, self.now)

    def _work(self, end, job):
        store = end.peer.store
        if isinstance(job, Compute):
            result = job.work()
        elif not isinstance(job, Commit):
            with store.snapshot():
                result = job.work(store)
        elif end.peer.disk_is_full:
            end.link.job_failed(HomeError("the disk is full"))
            return
        else:
            with store.transaction():
                result = job.work(store, self.now)
        end.link.job_done(job, result, self.now)

    def _tell(self, peer):
        changes = read_changes(peer.position, peer.store)
        peer.position = changes.position
        for end in self.ends:
            if end.peer is peer:
                if changes.interests_changed:
                    end.link.interests_changed(self.now)
                end.link.logs_changed(changes.logs, self.now)
