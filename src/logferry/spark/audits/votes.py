"""Counting a topic's votes on its types. Most topics need no count: the shapes of their files leave no choice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from logferry.lake.folder import Folder
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand, Item, deal, gather
from logferry.spark.tables import data, fields, parquet, shapes
from logferry.spark.tables.data import Typing
from logferry.spark.tables.parquet import ENTRIES, TALLIES, Written
from logferry.spark.tables.shapes import Shape, Tally
from logferry.spark.tables.writer import TableWriter

MAX_COMMON_FIELDS = 500  # that are read, of a topic which has too many paths

_USES = pa.schema({"key": pa.string(), "author": pa.string(), "uses": pa.int64()})


@dataclass(frozen=True)
class Election:
    spark: Callable[[], SparkSession]
    lake: Folder
    folder: Folder
    topic: str

    def hold(
        self, earlier: list[Written], files: list[Written], time_field: str | None
    ) -> tuple[Typing, list[Written]]:
        """Takes the topic's files at the last audit, and its ENTRIES now. May write the tally for the next."""
        shape = shapes.merged(map(shapes.decode, {file.shape for file in files}))
        is_crowded, written = ((), shapes.WIDE) in shape, []
        root = fields.elect({"": Counter(shape)})
        times = sum(leaf.type in fields.TIMES for _, leaf in data.leaves(root))
        if is_crowded:
            keys = self._commonest(_items(files))
            root = fields.elect(_narrowed(self._sum(files, keys), keys))
        elif times > 1 or fields.is_contested(shape):
            tally, writer = self._carried_on(earlier, files), TableWriter(self.folder)
            file = Written(parquet.new_name(f"{TALLIES}/topic={self.topic}"), TALLIES, 0, self.topic)
            writer.write(file, _USES.with_metadata(parquet.tally_metadata(tally)).empty_table())
            root, written = fields.elect(_narrowed(tally, None)), writer.close()
        return Typing.of(root, ((), shapes.TEXT) in shape, is_crowded, time_field), written

    def _carried_on(self, earlier: list[Written], files: list[Written]) -> Tally:
        base = [file for file in earlier if file.table == TALLIES]
        counted = {file for file in earlier if base and file.table == ENTRIES}
        tally = self._sum([*base, *set(files) - counted])
        for author, counts in self._sum([*counted - set(files)]).items():
            tally[author] -= counts
        return {author: counts for author, counts in tally.items() if counts}

    def _sum(self, files: list[Written], keys: list[str] | None = None) -> Tally:
        tally: Tally = defaultdict(Counter)
        for part in gather(self.spark, self.lake, _items(files), partial(_summed, self.folder, keys)):
            for author, counts in part.items():
                tally[author].update(counts)
        return tally

    def _commonest(self, items: list[Item]) -> list[str]:
        """Top-level keys. Each author has one vote to share among its own, and a tie at the end is left out."""
        uses = deal(self.spark(), self.lake, items, partial(_uses, self.folder), _USES)
        own = uses.groupBy("key", "author").agg(F.sum("uses").alias("uses"))
        share = F.floor(F.col("uses") / F.sum("uses").over(Window.partitionBy("author")) * 10**12)
        votes = own.select("key", share.alias("share")).groupBy("key").agg(F.sum("share").alias("votes"))
        rows = votes.orderBy(F.desc("votes"), "key").limit(MAX_COMMON_FIELDS + 1).collect()
        bar = rows[-1].votes if len(rows) > MAX_COMMON_FIELDS else -1
        return [row.key for row in rows if row.votes > bar]


def _items(files: list[Written]) -> list[Item]:
    return [Item("", [file.name], 0) for file in files]


def _narrowed(tally: Tally, keys: list[str] | None) -> Tally:
    kept = _within_limits(shapes.narrowed({item for counts in tally.values() for item in counts}), keys)
    own = {author: Counter({i: n for i, n in each.items() if i in kept}) for author, each in tally.items()}
    return own | {"": Counter(item for item in kept if item[1] == shapes.WIDE)}


def _within_limits(paths: set[tuple[shapes.Path, str]], keys: list[str] | None) -> Shape:
    """The fields, from the commonest on, that have no more paths than a type may."""
    weights, room = Counter(path[:1] for path, _ in paths), shapes.MAX_PATHS
    dropped = {(key,) for key in keys or () if (room := room - weights[key,]) < 0}
    return frozenset(item for item in paths if item[0][:1] not in dropped)


def _summed(folder: Folder, keys: list[str] | None, hand: Hand) -> Tally:
    wanted = None if keys is None else {(key,) for key in keys}
    tally: Tally = defaultdict(Counter)
    for _, (name,) in hand:
        for author, counts in parquet.read_tally(folder, name).items():
            tally[author].update(
                {item: n for item, n in counts.items() if wanted is None or item[0][:1] in wanted}
            )
    return tally


def _uses(folder: Folder, hand: Hand) -> Iterator[pa.RecordBatch]:
    rows: Iterator[tuple[Any, ...]] = (
        (path[0], author, count)
        for _, (name,) in hand
        for author, counts in parquet.read_tally(folder, name).items()
        for (path, kind), count in counts.items()
        if len(path) == 1 and kind not in (shapes.WIDE, shapes.TWIN)
    )
    return wire.batched(rows, _USES, "key")
