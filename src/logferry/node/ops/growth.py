"""`append --new`: one pass over some files, in one transaction."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from logferry.errors import InputError
from logferry.formats.batches import Batch
from logferry.node.home.folder import Home
from logferry.node.ops.retain import make_room
from logferry.records import Options
from logferry.replica.author import Author
from logferry.sources.growth import Growth
from logferry.sources.places import place_of
from logferry.sources.sinks import Changes
from logferry.store.sources import Sources


class Growing(NamedTuple):
    """The files, and how to read them."""

    paths: Sequence[Path]
    options: Options
    from_start: bool
    finished: bool


class _Pass:
    """The sink of its files. What they remember is saved only at the end, so a preview can leave it out."""

    def __init__(self, kept: Sources, take: Callable[[Batch], object]) -> None:
        self._kept, self._take = kept, take
        self._problems: list[str] = []
        self.changes: dict[str, bytes | None] = {}
        self.counts = [0, 0]

    def run(self, files: Growing) -> None:
        growth = Growth(
            list(map(place_of, files.paths)), files.options, self, files.from_start, files.finished
        )
        growth.collect()
        self._problems += growth.bad_lines

    def raise_problems(self, verb: str) -> None:
        records, rejects = self.counts
        kept = f", and {rejects:,} bad line(s) as rejects" * bool(rejects)
        if self._problems:
            raise InputError(
                "; ".join(self._problems) + f" ({records:,} records {verb}{kept})" * any(self.counts)
            )

    def remembered(self, prefix: str) -> dict[str, bytes]:
        changed = {name: state for name, state in self.changes.items() if state and name.startswith(prefix)}
        return self._kept.remembered(prefix) | changed

    def sign(self, batches: Sequence[Batch], changes: Changes) -> None:
        for batch in batches:
            self._take(batch)
            self.counts[batch.is_rejects] += len(batch.records)
        self.changes |= changes

    def complain(self, text: str) -> None:
        self._problems.append(text)


def append_growth(home: Home, topic: str, files: Growing, batch: bool) -> tuple[range, int]:
    """The new entries, and how many records they hold. The write lock keeps two runs from taking the same rows."""
    with home.writing() as store:
        author, kept = Author(store, home.key, topic, time.time()), Sources(store.connection, topic)
        first = author.seq + 1
        sink = _Pass(
            kept,
            lambda made: author.add_batch(made) if batch or made.is_rejects else author.extend(made.records),
        )
        sink.run(files)
        kept.remember(sink.changes)
    make_room(home)
    sink.raise_problems("went in")
    return range(first, author.seq + 1), sink.counts[0]


def preview_growth(home: Home, topic: str, files: Growing, show: Callable[[Sequence[bytes]], object]) -> int:
    with home.reading() as store:
        sink = _Pass(Sources(store.connection, topic), lambda made: made.is_rejects or show(made.records))
        sink.run(files)
    sink.raise_problems("would go in")
    return sink.counts[0]
