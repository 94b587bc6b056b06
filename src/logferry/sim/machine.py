"""One machine: what outlives a crash."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from logferry.errors import HomeError
from logferry.formats.keys import KeyPair
from logferry.formats.reading_keys import Grant
from logferry.mesh.access import Rules
from logferry.replica.quotas import Quotas
from logferry.replica.readers import Keyring
from logferry.sim.clock import Clock
from logferry.sim.scenario import Kind
from logferry.store import Store

NETWORK = bytes(32)

_EPOCH = 1.8e9
_MAX_KNOWN = 16


@dataclass(eq=False)
class Machine:
    number: int
    kind: Kind
    hubs: list["Machine"]
    key: KeyPair
    topic: str  # that it writes in
    commit_seconds: float
    clock: Clock
    is_honest: bool = True
    reading_key: Grant | None = None  # as its ticket gave it; with none, the whole fleet reads
    store: Store = field(default_factory=lambda: Store(Path("simulated"), b""))
    port: int = 7654
    clock_error: float = 0.0
    disk_stalled_until: float = 0.0
    restores: int = 0
    has_left: bool = False
    has_blocked: bool = False
    quotas: Quotas = field(default_factory=Quotas)
    known_addresses: dict[str, None] = field(default_factory=dict)
    on_act: Callable[[int], None] = lambda _: None  # hears the last arrival before it
    on_change: Callable[[], None] = lambda: None

    def __str__(self) -> str:
        return f"node {self.number}"

    @property
    def address(self) -> str:
        return f"10.0.{self.number // 250}.{self.number % 250 + 1}:{self.port}"

    @property
    def joined(self) -> frozenset[bytes]:
        return frozenset(hub.key.public for hub in self.hubs)

    @property
    def is_reader(self) -> bool:
        return self.reading_key is None or self.reading_key.secret is not None

    @property
    def wall_time(self) -> float:
        return _EPOCH + self.clock.now + self.clock_error

    def rules(self) -> Rules:
        rules = Rules.read(self.store, self.key.public, NETWORK, self.joined)
        if not (own := self.reading_key):
            return rules
        joined = {hub.key.public: Grant(own.key, own.secret, hub.is_reader) for hub in self.hubs}
        ring = Keyring.read(self.store, self.key, NETWORK, joined, round(self.wall_time * 1e6))
        return replace(rules, keyring=ring)

    def act(self, work: Callable[[Store, float], object]) -> None:
        """One command, in a transaction. A damaged home may refuse to sign."""
        before = self.store.last_arrival()
        try:
            with self.store.transaction():
                work(self.store, self.wall_time)
        except HomeError:
            if self.is_honest and not self.store.damage.page(None, 1):
                raise
        self.on_act(before)

    def remember(self, address: str) -> None:
        self.known_addresses.pop(address, None)
        self.known_addresses[address] = None
        if len(self.known_addresses) > _MAX_KNOWN:
            del self.known_addresses[next(iter(self.known_addresses))]
