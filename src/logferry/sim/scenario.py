"""What a run is made of. The seed picks whatever the user leaves open."""

from enum import Enum, StrEnum, auto
from random import Random
from typing import NamedTuple

from logferry.errors import UsageError
from logferry.sim.network import Conditions
from logferry.store.entries import MAX_INLINE_BYTES

MAX_NODES = 1024
MAX_SECONDS = 7 * 86400
MAX_APPENDS = 100_000


class Fault(StrEnum):
    PARTITION = "partition"  # one-way or full
    CRASH = "crash"
    RESTORE = "restore"
    ROLLBACK = "rollback"
    CLONE = "clone"
    CLOCK = "clock"
    CHURN = "churn"
    LIE = "lie"
    STALL = "stall"
    FORK = "fork"
    RETAIN = "retain"
    FETCH = "fetch"
    FORGET = "forget"
    BLOCK = "block"
    QUOTA = "quota"
    STICK = "stick"
    DAMAGE = "damage"
    CARRY = "carry"  # where there is a hub, only some nodes read, and devices deliver through the others


class Kind(Enum):
    MEMBER = auto()  # gossips and listens
    DIAL_ONLY = auto()
    LEAF = auto()
    CRON = auto()  # runs `sync` now and then


class Scenario(NamedTuple):
    seed: int
    nodes: int
    seconds: float  # of writing and faults; then the network is left to settle
    appends: int
    entry_bytes: int | None  # None for a mixture
    conditions: Conditions
    faults: tuple[Fault, ...]
    gossip_seconds: float


def scenario(
    seed: int,
    *,
    nodes: int | None = None,
    seconds: float = 30,
    appends: int = 30,
    entry_bytes: int | None = None,
    delay_ms: float | None = None,
    link_kbps: float | None = None,
    loss: float | None = None,
    faults: str = "all",
) -> Scenario:
    random = Random(f"scenario {seed}")
    picked = (
        random.randrange(3, 9),
        random.choice([1, 20, 150]),
        random.choice([500, 1e4, 1e6]),
        random.choice([0, 0.01, 0.1]),
    )
    for what, value, low, high in [
        ("nodes", nodes, 2, MAX_NODES),
        ("seconds", seconds, 1, MAX_SECONDS),
        ("appends", appends, 0, MAX_APPENDS),
        ("entry bytes", entry_bytes, 0, MAX_INLINE_BYTES),
        ("delay", delay_ms, 0, 2000),
        ("link speed", link_kbps, 1, 10**8),
        ("loss", loss, 0, 0.5),
    ]:
        if value is not None and not low <= value <= high:
            raise UsageError(f"{what} must be from {low:,} to {high:,}")
    conditions = Conditions(
        (picked[1] if delay_ms is None else delay_ms) / 1000,
        (picked[2] if link_kbps is None else link_kbps) * 125,
        picked[3] if loss is None else loss,
    )
    chosen = _faults(faults.lower().replace(",", " ").split())
    gossip_seconds = random.choice([0.5, 2, 2]) if chosen else 0.5
    return Scenario(
        seed, nodes or picked[0], seconds, appends, entry_bytes, conditions, chosen, gossip_seconds
    )


def _faults(names: list[str]) -> tuple[Fault, ...]:
    if unknown := [name for name in names if name not in (*Fault, "all", "none")]:
        raise UsageError(f"{unknown[0]!r} is not a fault: use all, none, or some of {', '.join(Fault)}")
    return tuple(fault for fault in Fault if fault in names or "all" in names)
