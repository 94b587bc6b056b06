"""Storing p2panda's records from a file, in whatever order it has them."""

import os
import time
from collections import defaultdict
from tempfile import TemporaryFile
from typing import NamedTuple

from logferry.bundles import cargo
from logferry.bundles.cargo import ForeignCargo, Target
from logferry.errors import HomeError
from logferry.formats.p2panda import entries
from logferry.formats.p2panda.format import P2PANDA
from logferry.replica import Outcome, Verdict, ingest, p2panda
from logferry.replica.conveyor import Chunk
from logferry.store import Store


class _Waiting(NamedTuple):
    where: str
    offset: int
    entry_bytes: int
    payload_bytes: int


class Operations:
    """A record that comes too early waits in a file, so that no order costs more than a few bytes of memory each."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._spool = TemporaryFile(dir=target.folder, buffering=0)  # noqa: SIM115
        self._last: _Chunk | None = None
        self._waiting: dict[bytes, list[_Waiting]] = defaultdict(list)
        self._released: list[_Waiting] = []

    def begin(self) -> Chunk:
        self._last = _Chunk(self, self._last.items[-1] if self._last else None)
        return self._last

    def close(self) -> None:
        self._spool.close()

    def give_up(self) -> None:
        left = [(waiting, needed) for needed, many in self._waiting.items() for waiting in many]
        for waiting, needed in sorted(left, key=lambda pair: pair[0].offset):
            self.target.tally.refuse(
                f"{waiting.where}: it needs operation {needed.hex()}, which is missing or invalid"
            )

    def account(self, item: ForeignCargo, outcome: Outcome) -> None:
        name, entry, payload, where = item
        tally, where = self.target.tally, where or f"{name}, entry {entry.seq}"
        if outcome.verdict is Verdict.GAP:
            offset = self._spool.seek(0, os.SEEK_END)
            self._put(entry.encoded + payload)
            self._waiting[outcome.needs].append(_Waiting(where, offset, len(entry.encoded), len(payload)))
        elif outcome.verdict in (Verdict.STORED, Verdict.DUPLICATE):
            tally.accept(outcome.verdict)
            self._released += self._waiting.pop(entries.id_of(entry.hash), ())
        else:
            tally.refuse(f"{where}: {outcome.reason}")
        if outcome.verdict is Verdict.FORK:
            tally.note_fork(f"{name} has forked, and is withheld from there on")

    def store_released(self) -> None:
        while self._released:
            with self.target.writing() as store:
                cost = 0
                while self._released and cost < cargo.TRANSACTION_BYTES:
                    item = self._recall(self._released.pop())
                    cost += item.cost
                    checked = p2panda.Checked(p2panda.Arrivals([item.operation], True))
                    self.account(item, *ingest(store, self.target.owner, checked, time.time()))

    def _put(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._spool.write(data) :]
        except OSError as error:
            raise HomeError(f"cannot set records aside in the home: {error.strerror}") from error

    def _recall(self, waiting: _Waiting) -> ForeignCargo:
        self._spool.seek(waiting.offset)
        entry = self._spool.read(waiting.entry_bytes)
        return ForeignCargo.decode(P2PANDA, entry, self._spool.read(waiting.payload_bytes), waiting.where)


class _Chunk(Chunk):
    def __init__(self, operations: Operations, preceding: ForeignCargo | None) -> None:
        self._operations, self._preceding = operations, preceding
        self.items: list[ForeignCargo] = []

    def check(self) -> p2panda.Checked:
        preceding = self._preceding.operation if self._preceding else None
        return p2panda.check(p2panda.Arrivals([item.operation for item in self.items], True, preceding))

    def commit(self, checked: p2panda.Checked, store: Store, now: float) -> list[Outcome]:
        return ingest(store, self._operations.target.owner, checked, now)

    def committed(self, result: list[Outcome]) -> None:
        for item, outcome in zip(self.items, result, strict=True):
            self._operations.account(item, outcome)
        self._operations.store_released()
