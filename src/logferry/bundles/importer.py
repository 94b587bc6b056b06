"""Storing what a reader has found, by the rules that its format keeps, and counting what became of it."""

from collections.abc import Iterable
from contextlib import closing
from itertools import groupby
from typing import Any

from logferry.bundles.cargo import Cargo, ForeignCargo, Target, conveyor
from logferry.bundles.p2panda_import import Operations
from logferry.formats.forks import ForkProof
from logferry.formats.interface import LogFormat
from logferry.formats.topics import LogName
from logferry.replica import Arrival, Arrivals, Checked, Outcome, Verdict, chains, check, ingest
from logferry.replica.conveyor import Chunk
from logferry.replica.pinned import BLOCKED, blocked_among
from logferry.store import Store


def store_all(cargo: Iterable[Cargo | ForeignCargo], target: Target) -> None:
    def begin(format: LogFormat[Any]) -> Chunk:
        if format.is_sparse:
            return _Native(target)
        return _Chains(target) if format.is_chain else operations.begin()

    with closing(Operations(target)) as operations:
        with conveyor(target) as running:
            for item in cargo:
                running.chunk(item.name.format, begin).items.append(item)
                running.charge(item.cost)
        operations.give_up()


class _Native(Chunk):
    def __init__(self, target: Target) -> None:
        self._target = target
        self.items: list[Cargo] = []
        self._runs: list[tuple[list[Cargo], Checked]] = []

    def check(self) -> None:
        for (name, proof, is_stranded), run in groupby(self.items, _batch_of):
            items = list(run)
            arrivals = [item.content for item in items if isinstance(item.content, Arrival)]
            asked_for = not (proof and items[0].is_spare)
            self._runs.append((items, check(Arrivals(name, arrivals, proof, b"", asked_for, is_stranded))))

    def commit(self, checked: None, store: Store, now: float) -> tuple[list[list[Outcome]], set[bytes]]:
        owner = self._target.owner
        accused = (batch.name.author for _, (batch, *_) in self._runs if batch.proof)
        return [ingest(store, owner, run, now) for _, run in self._runs], blocked_among(store, owner, accused)

    def committed(self, result: tuple[list[list[Outcome]], set[bytes]]) -> None:
        (results, blocked), tally = result, self._target.tally
        for (items, (batch, *_)), outcomes in zip(self._runs, results, strict=True):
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


class _Chains(Chunk):
    def __init__(self, target: Target) -> None:
        self._target = target
        self.items: list[ForeignCargo] = []

    def check(self) -> chains.Checked:
        names, entries, payloads, _ = zip(*self.items, strict=True)
        return chains.check(chains.Arrivals(names[0].format, entries, payloads))

    def commit(self, checked: chains.Checked, store: Store, now: float) -> list[Outcome]:
        return ingest(store, self._target.owner, checked, now)

    def committed(self, result: list[Outcome]) -> None:
        for item, outcome in zip(self.items, result, strict=True):
            self._target.tally.count(item.name, item.entry.seq, outcome)


def _batch_of(item: Cargo) -> tuple[LogName, ForkProof | None, bool]:
    return item.name, item.content if isinstance(item.content, ForkProof) else None, item.is_stranded
