"""Records that a restored station has signed again. Of those with one origin and equal bytes, the first received stays.

    indexes of origins -> the parts of source files that two entries cover -> scout -> (shuffle) -> judge -> move

Most audits stop after the first step, which reads only the indexes.
"""

import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from logferry.formats import ranges
from logferry.formats.batches import open_batch
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath
from logferry.spark.audits.placement import HASH_BYTES
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand, Item, gather
from logferry.spark.tables import parquet

_PART_BITS = 22  # one task judges 4 MiB of a source file at a time

_Identity = tuple[int, bytes]  # a record's offset and hash
Gather = Callable[[Iterable[str], Callable[[Hand], Any]], list[Any]]  # does some work on these files


def gatherer(spark: Callable[[], SparkSession], lake: Folder) -> Gather:
    return lambda names, work: gather(spark, lake, [Item("", [name], 0) for name in names], work)


class Run(NamedTuple):
    """The offsets of a source file that some consecutive entries in one table file cover."""

    source: str
    first: int
    last: int
    file: str


def suspects(
    runs_in: Gather,
    folder: Folder,
    before: set[str],
    after: set[str],
) -> tuple[dict[str, Ranges], set[str]]:
    """Takes the indexes before and after an audit. By source the offsets to judge anew, and the files with them."""
    changed = [run for part in runs_in(before ^ after, partial(_runs, folder, None)) for run in part]
    touched = _covered(changed, times=1)
    kept = [run for part in runs_in(before & after, partial(_runs, folder, touched)) for run in part]
    twice = _covered(changed + kept, times=2)
    doubted = {source: ranges.common(spans, touched[source]) for source, spans in twice.items()}
    files = {run.file for run in changed + kept if _meets(run, doubted)}
    return doubted, {name for name in files if parquet.origins_file(name) in after}


def _runs(folder: Folder, within: dict[str, Ranges] | None, hand: Hand) -> list[Run]:
    runs = (Run(*row) for _, (name,) in hand for row in parquet.rows_of(parquet.read_table(folder, name)))
    return [run for run in runs if within is None or _meets(run, within)]


def _meets(run: Run, spans: dict[str, Ranges]) -> bool:
    return bool(ranges.common([(run.first, run.last)], spans.get(run.source, [])))


def _covered(runs: list[Run], times: int) -> dict[str, Ranges]:
    """At least once, or at least twice."""
    found: dict[str, Ranges] = defaultdict(list)
    for source, group in groupby(sorted(runs), itemgetter(0)):
        reach = -1
        for _, first, last, _ in group:
            if times == 1 or first <= reach:
                found[source].append((first, last if times == 1 else min(last, reach)))
            reach = max(reach, last)
    return {source: ranges.union(spans) for source, spans in found.items()}


def _records(
    folder: Folder, doubted: dict[str, Ranges], name: str
) -> Iterator[tuple[LogPath, Copy, str, list[tuple[int, _Identity]]]]:
    """Each batch of a table file with its source, and the items that lie in the doubted parts of that."""
    for log, copies in parquet.read_copies(folder, name).items():
        for copy in (copy for copy in copies if copy.state == State.INLINE):
            batch = open_batch(copy.entry.log, copy.entry.seq, copy.payload or b"")
            if batch and batch.origin:
                source = parquet.source_name(log, batch.origin.fingerprint)
                items = [
                    (item, (offset, blake2b(record, digest_size=HASH_BYTES).digest()))
                    for item, (offset, record) in enumerate(
                        zip(batch.origin.offsets, batch.records, strict=True)
                    )
                    if ranges.holds(doubted.get(source, []), offset)
                ]
                yield log, copy, source, items


def scout(folder: Folder, doubted: dict[str, Ranges], hand: Hand) -> Iterator[pa.RecordBatch]:
    def notes(name: str) -> Iterator[tuple[Any, ...]]:
        for _, copy, source, items in _records(folder, doubted, name):
            parts = defaultdict(list)
            for item, identity in items:
                parts[identity[0] >> _PART_BITS].append((identity, item, item in copy.doubles))
            rank = copy.hub is None, copy.received_us, copy.entry.seq, copy.entry.fingerprint[:HASH_BYTES]
            yield from (
                (f"{source}/{part}", 0, marshal.dumps((rank, name, rows))) for part, rows in parts.items()
            )

    return wire.batched((note for _, (name,) in hand for note in notes(name)), wire.NOTES, "note")


def outliving(run: Gather, folder: Folder, indexes: set[str], erased: dict[LogPath, Ranges]) -> list[str]:
    """The entries that no tombstone covers, and that have a record which is about to be erased from another."""
    doubted, files = suspects(run, folder, set(), indexes)

    def holders(is_erased: bool, hand: Hand) -> Iterator[tuple[str, tuple[str, _Identity]]]:
        for _, (name,) in hand:
            for log, copy, source, items in _records(folder, doubted, name):
                if ranges.holds(erased.get(log, []), copy.entry.seq) == is_erased:
                    yield from ((f"{log}/{copy.entry.seq}", (source, identity)) for _, identity in items)

    doomed = set().union(*run(files, lambda hand: {record for _, record in holders(True, hand)}))
    parts = run(files, lambda hand: {entry for entry, record in holders(False, hand) if record in doomed})
    return sorted(set().union(*parts))


def judge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Its notes say, by file and entry, which items have become doubles or ceased to be."""

    def notes() -> Iterator[tuple[Any, ...]]:
        for _, group in groupby(wire.rows_in(batches), itemgetter(0)):
            seen: set[tuple[int, bytes]] = set()
            for rank, name, rows in sorted(marshal.loads(note) for *_, note in group):
                if flipped := [
                    item for identity, item, was_double in rows if (identity in seen) != was_double
                ]:
                    yield name, 0, marshal.dumps({rank[-1]: flipped})
                seen.update(identity for identity, _, _ in rows)

    return wire.batched(notes(), wire.NOTES, "note")


def flip(table: str, copy: Copy, items: list[list[int]]) -> tuple[str, Copy]:
    return table, copy._replace(
        doubles=copy.doubles.symmetric_difference(item for each in items for item in each)
    )
