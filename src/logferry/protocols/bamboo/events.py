"""What an endpoint tells its application."""

from dataclasses import dataclass

from logferry.formats.bamboo import Entry
from logferry.formats.forks import ForkProof
from logferry.protocols.bamboo.control import Reason
from logferry.protocols.bamboo.items import Item
from logferry.protocols.bamboo.request import Request


@dataclass(slots=True)
class Event:
    request: Request


class Proposed(Event):
    """Answer it with `accept` or `cancel`."""


class Confirmed(Event):
    """The peer has accepted our proposal, so data may flow."""


class Adjusted(Event):
    """The peer has changed its interest, or shortened the range."""


class Superseded(Event):
    """Our proposal crossed one of the peer's and lost. It is as if it had never been sent."""


@dataclass(slots=True)
class Cancelled(Event):
    """Data that the peer sent before it cancelled may still arrive, until `Released`."""

    reason: Reason
    proof: ForkProof | None = None  # checked
    end: int | None = None  # only a claim, until that entry is fetched


class Released(Event):
    """Nothing more will be heard of this request."""


@dataclass(slots=True)
class Metadata(Event):
    entry: Entry


@dataclass(slots=True)
class PayloadData(Event):
    """In greedy mode, bytes count only once `is_last` has come: an apology may withdraw them."""

    entry: Entry
    offset: int
    data: bytes

    @property
    def is_last(self) -> bool:
        return self.offset + len(self.data) == self.entry.size


@dataclass(slots=True)
class Run(Event):
    """Consecutive entries with their whole payloads, in place of a `Metadata` and a `PayloadData` for each.

    Only an endpoint made with `verify=False` reports runs.
    """

    records: list[tuple[Entry, bytes]]


@dataclass(slots=True)
class PayloadSkipped(Event):
    """The rest of this payload will not come on this request."""

    seq: int


@dataclass(slots=True)
class Notified(Event):
    """The peer holds this many more items. Over items that we sent, this acknowledges them."""

    count: int


class Idle(Event):
    """The peer has nothing more for now."""


@dataclass(slots=True)
class Apologized(Event):
    """The peer withdraws what it sent of this item, and may send it again."""

    item: Item
