"""Storing p2panda's records from a file, in whatever order it has them."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

from logferry.bundles.importer import Cargo, Writing
from logferry.bundles.tally import Tally
from logferry.errors import HomeError
from logferry.formats.p2panda import records
from logferry.formats.p2panda.records import Record
from logferry.replica import Outcome, Verdict, ingest, p2panda
from logferry.store import Store

_GROUP_BYTES = 2 << 20  # in one transaction
_RECORD_COST = 2048


class Found(NamedTuple):
    where: str
    record: Record


class _Waiting(NamedTuple):
    where: str
    offset: int
    entry_bytes: int
    payload_bytes: int


def stored_aside(
    cargo: Iterable[Cargo | Found], store_home: os.PathLike[str], writing: Writing, owner: bytes, tally: Tally
) -> Iterator[Cargo]:
    """Stores p2panda's records as they pass, and yields the rest."""
    with TemporaryFile(dir=store_home, buffering=0) as spool:
        importer = _Importer(spool, writing, owner, tally)
        for item in cargo:
            if isinstance(item, Found):
                importer.take(item)
            else:
                yield item
        importer.finish()


class _Importer:
    """A record that comes too early waits in a file, so that no order costs more than a few bytes of memory each."""

    def __init__(self, spool: BinaryIO, writing: Writing, owner: bytes, tally: Tally) -> None:
        self._spool, self._writing, self._owner, self._tally = spool, writing, owner, tally
        self._group: list[Found] = []
        self._cost = 0
        self._preceding: Record | None = None
        self._waiting: dict[bytes, list[_Waiting]] = defaultdict(list)
        self._released: list[_Waiting] = []

    def take(self, found: Found) -> None:
        self._group.append(found)
        self._cost += _RECORD_COST + len(found.record.payload)
        if self._cost >= _GROUP_BYTES:
            self._commit()

    def finish(self) -> None:
        if self._group:
            self._commit()
        left = [(waiting, needed) for needed, many in self._waiting.items() for waiting in many]
        for waiting, needed in sorted(left, key=lambda pair: pair[0].offset):
            self._tally.refuse(
                f"{waiting.where}: it needs operation {needed.hex()}, which is missing or invalid"
            )

    def _commit(self) -> None:
        group, self._group, self._cost = self._group, [], 0
        checked = p2panda.check(p2panda.Batch([found.record for found in group], True, self._preceding))
        self._preceding = group[-1].record
        with self._writing() as store:
            self._ingest(store, group, checked)
        while self._released:
            with self._writing() as store:
                cost = 0
                while self._released and cost < _GROUP_BYTES:
                    found = self._recall(self._released.pop())
                    cost += _RECORD_COST + len(found.record.payload)
                    self._ingest(store, [found], p2panda.Checked(p2panda.Batch([found.record], True)))

    def _ingest(self, store: Store, group: list[Found], checked: p2panda.Checked) -> None:
        for found, outcome in zip(group, ingest(store, self._owner, checked, time.time()), strict=True):
            self._account(found, outcome)
            if outcome.verdict is Verdict.FORK:
                self._tally.note_fork(
                    f"{p2panda.name_of(found.record)} has forked, and is withheld from there on"
                )

    def _account(self, found: Found, outcome: Outcome) -> None:
        where, (entry, payload, _) = found
        if outcome.verdict is Verdict.GAP:
            offset = self._spool.seek(0, os.SEEK_END)
            self._put(entry.encoded + payload)
            self._waiting[outcome.needs].append(_Waiting(where, offset, len(entry.encoded), len(payload)))
        elif outcome.verdict in (Verdict.STORED, Verdict.DUPLICATE):
            self._tally.accept(outcome.verdict)
            self._released += self._waiting.pop(found.record.id, ())
        else:
            self._tally.refuse(f"{where}: {outcome.reason}")

    def _put(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._spool.write(data) :]
        except OSError as error:
            raise HomeError(f"cannot set records aside in the home: {error.strerror}") from error

    def _recall(self, waiting: _Waiting) -> Found:
        self._spool.seek(waiting.offset)
        entry = self._spool.read(waiting.entry_bytes)
        return Found(waiting.where, records.decode(entry, self._spool.read(waiting.payload_bytes)))
