"""Many devices that sync with one hub at once, while other connections send noise or nothing.

Each device is a real link and a real store, but they share one process, and their stores lie in memory.
"""

import asyncio
import multiprocessing
import os
import random
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from logferry.formats.scopes import Follow, Scope
from logferry.mesh.catalog import Catalog
from logferry.mesh.context import LinkOptions
from logferry.mesh.jobs import Commit, Compute
from logferry.mesh.link import Link
from logferry.node.home.ticket import Ticket
from logferry.node.net.connection import Connection
from logferry.protocols.ebt import Suppliers
from logferry.protocols.handshake import ClientHandshake
from logferry.replica.author import Author
from logferry.store import Store

from support.logs import key_of


class Device:
    """It is its link's workers too."""

    def __init__(self, name, entries, size, follows=None):
        self.key, self.store = key_of(name), Store(Path(name), b"")
        with self.store.transaction():
            Author(self.store, self.key, "readings", 0.0).extend(os.urandom(size) for _ in range(entries))
            if follows:
                self.store.interests.follow(Follow(Scope(follows)))

    def submit(self, job, done):
        with self.store.transaction():
            arguments = (self.store, time.time()) if isinstance(job, Commit) else (self.store,)
            result = job.work() if isinstance(job, Compute) else job.work(*arguments)
        done(job, result, None)

    async def sync(self, ticket):
        """Returns the link, once it has ended. There is no second try."""
        loop, (key, network, addresses, _) = asyncio.get_running_loop(), Ticket.parse(ticket)
        handshake = ClientHandshake(network, self.key, key, os.urandom(32))
        link = Link(Catalog(self.key.public), Suppliers(), handshake, LinkOptions(is_live=False), loop.time())
        _, connection = await loop.create_connection(lambda: Connection(link, self), *addresses[0])
        await connection.finished
        self.store.close()
        return link


def sync_at_once(devices, ticket):
    async def run():
        return await asyncio.gather(*(device.sync(ticket) for device in devices))

    return asyncio.run(run())


@contextmanager
def pestered(addresses, silent, noisy_a_second):
    """At each address, keeps `silent` connections open, and sends noise on others. Yields their final counts."""
    context, counts = multiprocessing.get_context("spawn"), {}
    ours, theirs = context.Pipe()
    process = context.Process(target=_pester, args=(theirs, addresses, silent, noisy_a_second), daemon=True)
    process.start()
    theirs.close()
    with ours:
        ours.recv()
        yield counts
        ours.send("stop")
        counts |= ours.recv()
    process.join()


def _pester(pipe, addresses, silent, noisy_a_second):
    noise, held = random.Random(0), {address: [] for address in addresses}
    counts = {"silent": 0, "noisy": 0}
    for turn in range(6000):
        for address, sockets in held.items():
            sockets[:] = filter(_stays_open, sockets)
            with suppress(OSError):
                for _ in range(min(silent - len(sockets), 50 if turn else silent)):
                    sockets.append(socket.create_connection(address, timeout=5))
                    sockets[-1].setblocking(False)
                    counts["silent"] += 1
            for _ in range(noisy_a_second // 10):
                with suppress(OSError), socket.create_connection(address, timeout=5) as noisy:
                    counts["noisy"] += 1
                    noisy.sendall(noise.randbytes(noise.choice([1, 63, 64, 1000, 60_000])))
        if not turn:
            pipe.send("ready")
        if pipe.poll(0.1):
            break
    pipe.send(counts)


def _stays_open(connection):
    try:
        connection.recv(1)
    except BlockingIOError:
        return True
    except OSError:
        pass
    connection.close()
    return False
