"""One machine: what outlives a crash."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from logferry.formats.keys import KeyPair
from logferry.sim.scenario import Kind
from logferry.store import Store

_EPOCH = 1.8e9
_MAX_KNOWN = 16


@dataclass(eq=False)
class Machine:
    number: int
    kind: Kind
    hubs: list["Machine"]
    key: KeyPair
    commit_seconds: float
    is_honest: bool = True
    store: Store = field(default_factory=lambda: Store(Path("simulated"), b""))
    port: int = 7654
    clock_error: float = 0.0
    disk_stalled_until: float = 0.0
    backup: bytes | None = None
    restores: int = 0
    has_left: bool = False
    known_addresses: dict[str, None] = field(default_factory=dict)
    on_change: Callable[[], None] = lambda: None

    def __str__(self) -> str:
        return f"node {self.number}"

    @property
    def address(self) -> str:
        return f"10.0.{self.number // 250}.{self.number % 250 + 1}:{self.port}"

    def wall_time(self, now: float) -> float:
        return _EPOCH + now + self.clock_error

    def remember(self, address: str) -> None:
        self.known_addresses.pop(address, None)
        self.known_addresses[address] = None
        if len(self.known_addresses) > _MAX_KNOWN:
            del self.known_addresses[next(iter(self.known_addresses))]
