"""One machine: what outlives a crash."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from logferry.formats.keys import KeyPair
from logferry.formats.scopes import Follow
from logferry.replica.authoring import Author
from logferry.sim.process import Process
from logferry.sim.scenario import Kind
from logferry.store import Store

if TYPE_CHECKING:
    from logferry.sim.world import World

_EPOCH = 1.8e9
_MAX_KNOWN = 16


class Host:
    def __init__(
        self, world: "World", number: int, kind: Kind, follows: list[Follow], hubs: list["Host"]
    ) -> None:
        self.world, self.number, self.kind, self.hubs = world, number, kind, hubs
        self.key = KeyPair(world.random.randbytes(32))
        self.store = Store(Path("simulated"), b"")
        self.port = 7654
        self.clock_error = 0.0
        self.commit_seconds = world.random.choice([0.002, 0.02, 0.2]) if world.scenario.faults else 0.005
        self.disk_stalled_until = 0.0
        self.backup: bytes | None = None
        self.restores = 0
        self.is_honest = True
        self.on_change: Callable[[], None] = lambda: None
        self.has_left = False
        self.known_addresses: dict[str, None] = {}
        self.process: Process | None = None
        for follow in follows:
            self.store.interests.follow(follow)

    def __str__(self) -> str:
        return f"node {self.number}"

    @property
    def address(self) -> str:
        return f"10.0.{self.number // 250}.{self.number % 250 + 1}:{self.port}"

    @property
    def wall_time(self) -> float:
        return _EPOCH + self.world.clock.now + self.clock_error

    def start(self) -> None:
        if self.process is None and not self.has_left:
            self.world.addresses[self.address] = self
            self.process = Process(self)

    def crash(self, is_silent: bool) -> None:
        process, self.process = self.process, None
        if process:
            process.is_alive = False
            for socket in process.sockets:
                socket.sever(is_silent)

    def restore(self) -> None:
        if self.backup:
            self.crash(is_silent=False)
            self.store.close()
            self.store = Store(self.store.home, self.backup)
            self.restores += 1
            self.world.watch.restored(self)

    def append(self, topic: str, payloads: list[bytes]) -> None:
        with self.store.transaction():
            author = Author(self.store, self.key, topic, self.wall_time)
            self.world.watch.signed(self, author.name, author.extend(payloads))
        self.changed()

    def changed(self) -> None:
        self.world.watch.inspect(self)
        self.on_change()
        if self.process:
            self.process.later(0.001, self.process.home_changed)

    def remember(self, address: str) -> None:
        self.known_addresses.pop(address, None)
        self.known_addresses[address] = None
        if len(self.known_addresses) > _MAX_KNOWN:
            del self.known_addresses[next(iter(self.known_addresses))]
