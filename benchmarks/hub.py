"""One hub, with a roster and a lake, and 2,000 stations: all at once after an outage, then a batch a minute from each.

Each station is a real link and a real store, but they share this process, and their stores lie in memory.
"""

import argparse
import asyncio
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import TOPIC, Verdicts, cpu_seconds, follower, peak_mib, serving

from logferry import Node
from logferry.formats.topics import LogName
from logferry.mesh.access import Rules
from logferry.mesh.catalog import Catalog
from logferry.mesh.context import LinkOptions
from logferry.mesh.link import Link
from logferry.node.home.ticket import Ticket
from logferry.node.net.connection import Connection
from logferry.protocols.ebt import Suppliers
from logferry.protocols.handshake import ClientHandshake
from logferry.replica.author import Author
from logferry.replica.readers import Keyring

from support.crowd import Device

READINGS = 60  # in a batch


class Station(Device):
    def __init__(self, name: str) -> None:
        super().__init__(name, 0, 0)
        self.batches, self.links = 0, []

    def write(self) -> None:
        self.batches += 1
        rows = (b'{"n":%d,"celsius":%d.5}' % (n, noise) for n, noise in enumerate(os.urandom(READINGS)))
        with self.store.transaction():
            Author(self.store, self.key, TOPIC, time.time()).extend(rows, batch=True)
        for each in self.links[-1:]:
            each.drive(lambda now: self.links[-1].link.logs_changed([LogName(self.key.public, TOPIC)], now))

    @property
    def is_delivered(self) -> bool:
        return sum(each.link.report.sent for each in self.links) >= self.batches

    async def stay_linked(self, ticket: Ticket) -> None:
        loop, hub = asyncio.get_running_loop(), ticket.key
        ring = Keyring.read(self.store, self.key, ticket.network, {hub: ticket.grant}, 0)
        rules = replace(
            Rules.read(self.store, self.key.public, ticket.network, frozenset([hub])), keyring=ring
        )

        def connection() -> Connection:
            handshake = ClientHandshake(ticket.network, self.key, hub, os.urandom(32))
            parts = Catalog(self.key.public), Suppliers(), handshake, LinkOptions(is_quiet=True), loop.time()
            return Connection(Link(*parts, lambda: (rules, 0), True, grant=ticket.grant), self)

        while True:
            self.links.append((await loop.create_connection(connection, *ticket.addresses[0]))[1])
            await self.links[-1].finished
            await asyncio.sleep(1)


async def delivered(stations: list[Station]) -> None:
    async with asyncio.timeout(600):
        while not all(station.is_delivered for station in stations):
            await asyncio.sleep(0.2)


async def run(stations: list[Station], ticket: Ticket, pid: int, minutes: int) -> float:
    """Returns the share of a core that the hub used, once all had caught up."""
    started, before = time.monotonic(), cpu_seconds(pid)
    tasks = [asyncio.create_task(station.stay_linked(ticket)) for station in stations]
    await delivered(stations)
    print(
        f"all caught up in {time.monotonic() - started:.0f} s, of which the hub worked {cpu_seconds(pid) - before:.0f}"
    )
    started, before = time.monotonic(), cpu_seconds(pid)
    for turn, station in enumerate(stations * minutes, 1):
        await asyncio.sleep(started + 60 * turn / len(stations) - time.monotonic())
        station.write()
    await delivered(stations)
    for task in tasks:
        task.cancel()
    print(
        f"the last batch was acknowledged {time.monotonic() - started - 60 * minutes:.1f} s after it was due"
    )
    return (cpu_seconds(pid) - before) / (60 * minutes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, default=2000)
    parser.add_argument("--backlog", type=int, default=30, help="minutes of the outage")
    parser.add_argument("--minutes", type=int, default=2)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    stations = [Station(f"station {number}") for number in range(options.stations)]
    for station in stations * options.backlog:
        station.write()
    with tempfile.TemporaryDirectory() as folder:
        with Node(home := follower(Path(folder, "hub"))) as hub:
            hub.allow(*(station.key.public.hex() for station in stations))
        with serving(home, "--lake", f"{folder}/lake", reader=False) as (ticket, process):
            share = asyncio.run(run(stations, Ticket.parse(ticket), process.pid, options.minutes))
            peak = peak_mib(process)
        with Node(home) as hub:
            stored = sum(log["records"] for log in hub.status()["logs"] if log["topic"] == TOPIC)
    print(f"links that had to be made again: {sum(len(station.links) - 1 for station in stations):,}")
    verdicts = Verdicts()
    verdicts.at_least("readings stored", stored, READINGS * sum(station.batches for station in stations))
    verdicts.under("the hub's share of one core", share, 1)
    verdicts.under("the hub's peak memory, MiB", peak, 500)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
