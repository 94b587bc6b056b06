"""Broadcast trees among real `serve` processes: what crosses the wires, and what a frozen supplier costs."""

import asyncio
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from subprocess import Popen

from harness import TOPIC, Verdicts, follower, serving

from logferry import Node
from logferry.node.home.address import Address
from logferry.node.home.ticket import Ticket
from logferry.protocols.ebt.suppliers import TIMEOUT_SECONDS

SIZE = 100_000  # so large that heads and framing, which are counted too, add about 2%


class Mesh:
    """Each node dials earlier ones, through relays that count every byte."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.bytes: Counter[tuple[int, int]] = Counter()  # by sender and receiver
        self.nodes: list[Node] = []
        self.processes: list[Popen[bytes]] = []
        self.tickets: list[Ticket] = []

    async def add(self, dials: list[int]) -> None:
        number = len(self.nodes)
        flags = [part for other in dials for part in ("--peer", await self._relayed(number, other))]
        home = follower(self.folder / str(number))
        ticket, process = self.stack.enter_context(serving(home, *flags))
        self.nodes.append(self.stack.enter_context(Node(home)))
        self.processes.append(process)
        self.tickets.append(Ticket.parse(ticket))

    async def publish(self, author: int, receivers: list[int]) -> float:
        """Seconds until all of these have it."""
        seq, started = self.nodes[author].log(TOPIC).append(os.urandom(SIZE)), time.perf_counter()
        for node in (self.nodes[number] for number in receivers):
            while not any(
                log["author"] == self.nodes[author].id and log["height"] >= seq
                for log in node.status()["logs"]
            ):
                assert time.perf_counter() < started + 60, "it never arrived"
                await asyncio.sleep(0.002)
        return time.perf_counter() - started

    async def _relayed(self, dialler: int, listener: int) -> str:
        async def pump(
            source: asyncio.StreamReader, sink: asyncio.StreamWriter, way: tuple[int, int]
        ) -> None:
            while data := await source.read(1 << 16):
                self.bytes[way] += len(data)
                sink.write(data)
            sink.close()

        async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            far_reader, far_writer = await asyncio.open_connection(*self.tickets[listener].addresses[0])
            both = (
                pump(reader, far_writer, (dialler, listener)),
                pump(far_reader, writer, (listener, dialler)),
            )
            await asyncio.gather(*both, return_exceptions=True)

        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        self.stack.callback(server.close)
        return (
            self.tickets[listener]._replace(addresses=(Address(*server.sockets[0].getsockname()),)).encode()
        )


async def redundancy(mesh: Mesh, verdicts: Verdicts) -> None:
    everyone = list(range(8))
    for number in everyone:
        await mesh.add(everyone[:number])
    for author in everyone:
        await mesh.publish(author, everyone)
    assert all(mesh.bytes[pair] for pair in combinations(everyone, 2))
    mesh.bytes.clear()
    for turn in range(200):
        await mesh.publish(turn % 8, everyone)
    await asyncio.sleep(1)
    verdicts.under(
        "8 nodes, all linked: % of wire bytes beyond one copy each",
        mesh.bytes.total() / (2 * 7 * SIZE) - 100,
        5,
    )


async def freezing(mesh: Mesh, verdicts: Verdicts) -> None:
    """The author and the receiver are not linked, or the author would be the supplier."""
    for number in range(8):
        await mesh.add(list(range(number == 7, number)))
    usual = max([await mesh.publish(0, list(range(8))) for _ in range(5)][1:])
    supplier = mesh.processes[max(range(1, 7), key=lambda relay: mesh.bytes[relay, 7])]
    supplier.send_signal(signal.SIGSTOP)
    try:
        frozen = await mesh.publish(0, [7])
    finally:
        supplier.send_signal(signal.SIGCONT)
    print(f"  delivery over two hops: {usual * 1e3:.0f} ms; with the supplier frozen, {frozen * 1e3:,.0f} ms")
    verdicts.under(
        "frozen supplier: ms beyond the timeout and the usual time",
        (frozen - usual - TIMEOUT_SECONDS) * 1e3,
        usual * 1e3,
    )


async def main() -> int:
    verdicts = Verdicts()
    for part in (redundancy, freezing):
        with tempfile.TemporaryDirectory() as folder:
            stack = ExitStack()
            try:
                await part(Mesh(Path(folder), stack), verdicts)
            finally:
                await asyncio.to_thread(stack.close)  # the relays must carry the goodbyes
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
