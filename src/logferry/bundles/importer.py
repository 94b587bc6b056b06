"""Storing what a reader has found, by the rules that its format keeps, and counting what became of it."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from logferry.bundles.cargo import Cargo, ForeignCargo, Target, checked, conveyor, in_batches
from logferry.bundles.p2panda_import import Operations
from logferry.bundles.tally import Tally
from logferry.formats.interface import LogFormat
from logferry.replica import Arrivals, Checked, Outcome, Verdict, ingest
from logferry.replica.conveyor import Chunk
from logferry.replica.pinned import BLOCKED, blocked_among
from logferry.store import Store


def store_all(cargo: Iterable[Cargo | ForeignCargo], target: Target) -> None:
    def begin(format: LogFormat[Any]) -> Chunk:
        return _Logs(target) if format.is_sparse or format.is_chain else operations.begin()

    with closing(Operations(target)) as operations:
        with conveyor(target) as running:
            for item in cargo:
                running.chunk(item.name.format, begin).items.append(item)
                running.charge(item.cost)
        operations.give_up()


class _Logs(Chunk):
    """Of a format whose logs do not depend on each other."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.items: list[Cargo | ForeignCargo] = []
        self._batches: list[tuple[list[Any], Any]] = []

    def check(self) -> None:
        self._batches = [(items, checked(items)) for items in in_batches(self.items)]

    def commit(self, checked: None, store: Store, now: float) -> tuple[list[list[Outcome]], set[bytes]]:
        owner = self._target.owner
        outcomes = [ingest(store, owner, batch, now) for _, batch in self._batches]
        accused = (
            each.batch.name.author
            for _, each in self._batches
            if isinstance(each, Checked) and each.batch.proof
        )
        return outcomes, blocked_among(store, owner, accused)

    def committed(self, result: tuple[list[list[Outcome]], set[bytes]]) -> None:
        (results, blocked), tally = result, self._target.tally
        for (items, each), outcomes in zip(self._batches, results, strict=True):
            if isinstance(each, Checked):
                _count_native(tally, items, each.batch, outcomes, blocked)
            else:
                for item, outcome in zip(items, outcomes, strict=True):
                    tally.count(item.name, item.entry.seq, outcome)


def _count_native(
    tally: Tally, items: list[Cargo], batch: Arrivals, outcomes: list[Outcome], blocked: set[bytes]
) -> None:
    tally.mention(batch.name)
    if not batch.arrivals and batch.proof is None:
        tally.flaw(f"a fork proof against {batch.name} is forged")
    elif batch.proof and batch.name.author in blocked:
        tally.flaw(f"a fork proof against {batch.name} was refused: {BLOCKED.reason}")
    for item, (entry, _), outcome in zip(items, batch.arrivals, outcomes, strict=False):
        if item.is_stranded:
            tally.count_stranded(batch.name, entry, outcome)
        elif not item.is_spare:
            tally.count(batch.name, entry.seq, outcome)
        elif outcome.verdict is Verdict.INVALID:
            tally.flaw(f"the spare copy of entry {entry.seq} of {batch.name} is forged")
