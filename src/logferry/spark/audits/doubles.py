"""Records that a restored station has signed again. Of those with one origin and equal bytes, the first received stays.

    indexes of origins -> the parts of source files that two entries cover -> scout -> (shuffle) -> judge -> move

Most audits stop after the first step, which reads only the indexes. Once one copy is erased, nothing in the lake says
that the other is the same record, so `compact` first notes that beside the tables.
"""

import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.batches import mark, open_batch, pack
from logferry.formats.ranges import Ranges
from logferry.lake.folder import Folder
from logferry.lake.inspection import Copy, State
from logferry.lake.logs import LogPath
from logferry.spark.audits.placement import HASH_BYTES
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand, Item, gather
from logferry.spark.tables import parquet

NAME = "erased-doubles.json"

_BLANK = blake2b(b"", digest_size=HASH_BYTES).digest()
_PART_BITS = 22  # one task judges 4 MiB of a source file at a time

_Identity = tuple[int, bytes]  # a record's offset and hash
Gather = Callable[[Iterable[str], Callable[[Hand], Any]], list[Any]]  # does some work on these files


def gatherer(spark: Callable[[], SparkSession], lake: Folder) -> Gather:
    return lambda names, work: gather(spark, lake, [Item("", [name], 0) for name in names], work)


class Erased(NamedTuple):
    """Records that were erased from one entry, and the other entries that have them."""

    records: dict[str, set[_Identity]]  # by source
    entries: set[str]  # as LOG/SEQ

    @classmethod
    def load(cls, folder: Folder) -> "Erased":
        try:
            records, entries = orjson.loads(folder.read(NAME) or b"[{}, []]")
            found = {name: {(at, bytes.fromhex(hash)) for at, hash in each} for name, each in records.items()}
            return cls(defaultdict(set, found), set(entries))
        except (ValueError, TypeError, AttributeError) as error:
            raise LakeError(f"{folder}/{NAME} is damaged; restore it, or erased records come back") from error

    def save(self, folder: Folder) -> None:
        records = {name: sorted((at, hash.hex()) for at, hash in each) for name, each in self.records.items()}
        folder.write(NAME, orjson.dumps([records, sorted(self.entries)]))

    def spans(self) -> dict[LogPath, Ranges]:
        numbers = defaultdict(list)
        for log, _, seq in (entry.rpartition("/") for entry in self.entries):
            numbers[LogPath.parse(log)].append(int(seq))
        return {log: ranges.of(each) for log, each in numbers.items()}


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
    erased: dict[str, set[_Identity]],
) -> tuple[dict[str, Ranges], set[str]]:
    """Takes the indexes before and after an audit. By source the offsets to judge anew, and the files with them."""
    changed = [run for part in runs_in(before ^ after, partial(_runs, folder, None)) for run in part]
    touched = _covered(changed, times=1)
    kept = [run for part in runs_in(before & after, partial(_runs, folder, touched)) for run in part]
    twice = _covered(changed + kept, times=2)
    for source in touched.keys() & erased.keys():
        offsets = ranges.of({at for at, _ in erased[source]})
        twice[source] = ranges.union(twice.get(source, []) + offsets)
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
    """The entries that no tombstone covers, and that have a record which is about to be erased from another.

    Those records are noted, so that no later audit serves them.
    """
    doubted, files = suspects(run, folder, set(), indexes, {})

    def holders(is_erased: bool, hand: Hand) -> Iterator[tuple[str, tuple[str, _Identity]]]:
        for _, (name,) in hand:
            for log, copy, source, items in _records(folder, doubted, name):
                if ranges.holds(erased.get(log, []), copy.entry.seq) == is_erased:
                    yield from ((f"{log}/{copy.entry.seq}", (source, identity)) for _, identity in items)

    doomed = set().union(*run(files, lambda hand: {record for _, record in holders(True, hand)}))
    found = set().union(
        *run(files, lambda hand: {each for each in holders(False, hand) if each[1] in doomed})
    )
    if found:
        noted = Erased.load(folder)
        for entry, (source, identity) in found:
            noted.records[source].add(identity)
            noted.entries.add(entry)
        noted.save(folder)
    return sorted({entry for entry, _ in found})


def judge(erased: Erased, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Its notes say, by file and entry, which items have become doubles or ceased to be, and which to blank."""

    def notes() -> Iterator[tuple[Any, ...]]:
        for part, group in groupby(wire.rows_in(batches), itemgetter(0)):
            gone = erased.records.get(part.rpartition("/")[0], set())
            seen = gone | {(offset, _BLANK) for offset, _ in gone}
            for rank, name, rows in sorted(marshal.loads(note) for *_, note in group):
                flipped = [item for identity, item, was_double in rows if (identity in seen) != was_double]
                blanked = [item for identity, item, _ in rows if identity in gone and identity[1] != _BLANK]
                if flipped or blanked:
                    yield name, 0, marshal.dumps({rank[-1]: (flipped, blanked)})
                seen.update(identity for identity, _, _ in rows)

    return wire.batched(notes(), wire.NOTES, "note")


def flip(table: str, copy: Copy, changes: list[tuple[list[int], list[int]]]) -> tuple[str, Copy]:
    flipped, blanked = ({item for each in lists for item in each} for lists in zip(*changes, strict=True))
    place = copy.entry.log, copy.entry.seq
    if blanked and (batch := open_batch(*place, copy.payload or b"")):
        records = [b"" if item in blanked else record for item, record in enumerate(batch.records)]
        copy = copy._replace(payload=mark(*place) + pack(batch._replace(records=records)))
    return table, copy._replace(doubles=copy.doubles ^ flipped)
