"""The replication messages, one class each. `codec` turns them into bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

VERSION = 1

Bound = tuple[bytes, int]  # an author and a log id
Height = tuple[bytes, int, int]  # those, and a sequence number
ZERO: Bound = (bytes(32), 0)  # the start as a lower bound, the end as an upper bound


class Mode(IntEnum):
    LOG_HEIGHT = 0
    SET_RECONCILIATION = 1


@dataclass(frozen=True, slots=True)
class Announce:
    timestamp: int
    schema_ids: tuple[str, ...]
    version: int = VERSION


@dataclass(frozen=True, slots=True)
class SyncRequest:
    session: int
    mode: int
    schema_ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Entry:
    session: int
    entry: bytes
    operation: bytes | None  # None is accepted, and never sent


@dataclass(frozen=True, slots=True)
class SyncDone:
    session: int
    live: bool


@dataclass(frozen=True, slots=True)
class Have:
    session: int
    logs: Sequence[Height]


@dataclass(frozen=True, slots=True)
class EmptySet:
    session: int
    can_respond: bool


@dataclass(frozen=True, slots=True)
class LowerBound:
    session: int
    bound: Bound = ZERO


@dataclass(frozen=True, slots=True)
class Payload:
    """One item. Only the last of a range has `upper` and `can_respond`."""

    session: int
    item: Height
    can_respond: bool = False
    upper: Bound | None = None


@dataclass(frozen=True, slots=True)
class EmptyPayload:
    session: int
    upper: Bound


@dataclass(frozen=True, slots=True)
class Done:
    session: int
    upper: Bound


@dataclass(frozen=True, slots=True)
class Fingerprint:
    session: int
    fingerprint: bytes
    upper: Bound


@dataclass(frozen=True, slots=True)
class Terminal:
    session: int


RangeMessage = EmptySet | LowerBound | Payload | EmptyPayload | Done | Fingerprint | Terminal
Message = Announce | SyncRequest | Entry | SyncDone | Have | RangeMessage
