"""Messages on their way from the disk to one peer. The next are read only once the socket has taken the last."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from logferry.formats.ssb import messages
from logferry.mesh.ssb.context import Context
from logferry.mesh.ssb.swarm import Swarm
from logferry.store import Store
from logferry.store.entries import Stored

_BATCH = 256  # messages; at most 6 MB


class Parcel(NamedTuple):
    stream: int
    feed: bytes
    first: int
    last: int
    is_final: bool = False  # its stream ends with it
    wants_keys: bool = False
    wants_values: bool = True


Source = Callable[[int], Parcel | None]
"""Gives up to that many messages that are due."""


class Supply:
    def __init__(self, link: Context, swarm: Swarm) -> None:
        self.written = 0
        self.spans: dict[bytes, tuple[int, int]] = {}  # the first and last message written of each feed
        self.is_reading = False
        self._link = link
        self._swarm = swarm

    def advance(self, *sources: Source) -> None:
        if self.is_reading or not self._link.is_writable:
            return
        parcels, room = [], _BATCH
        for source in sources:
            while room and (parcel := source(room)):
                parcels.append(parcel)
                room -= parcel.last + 1 - parcel.first
        if parcels:
            self.is_reading = True
            logs = [self._swarm.log(parcel.feed).id for parcel in parcels]
            self._link.jobs.read(partial(_read, parcels, logs), partial(self._write, parcels))

    def _write(self, parcels: list[Parcel], contents: list[list[bytes]]) -> None:
        self.is_reading, rpc = False, self._link.rpc
        for parcel, bodies in zip(parcels, contents, strict=True):
            if rpc.is_open(parcel.stream):
                rpc.send(parcel.stream, *bodies)
                self.written += len(bodies)
                first, last = self.spans.get(parcel.feed, (parcel.first, parcel.last))
                self.spans[parcel.feed] = min(first, parcel.first), max(last, parcel.last)
            if parcel.is_final:
                rpc.end(parcel.stream)


def _read(parcels: list[Parcel], logs: list[int], store: Store) -> list[list[bytes]]:
    whole = _BATCH * messages.MAX_TEXT_BYTES
    return [
        [_item(parcel, row) for row in store.entries.page(log, parcel.first, parcel.last, whole)]
        for parcel, log in zip(parcels, logs, strict=True)
    ]


def _item(parcel: Parcel, row: Stored) -> bytes:
    if not parcel.wants_keys:
        return row.encoded
    key = messages.decode(row.encoded).id.encode()
    if not parcel.wants_values:
        return b'"%s"' % key
    return b'{"key":"%s","value":%s,"timestamp":%d}' % (key, row.encoded, row.received_us // 1000)
