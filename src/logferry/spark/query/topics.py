"""A topic's view: its entries with `data`, typed by its authors' votes, and `rescued`."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from logferry.lake.folder import Folder
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand, Item, deal, gather
from logferry.spark.query import data, fields
from logferry.spark.query.frames import Frames
from logferry.spark.tables import parquet, shapes
from logferry.spark.tables.parquet import ENTRIES
from logferry.spark.tables.shapes import Shape, Tally

MAX_COMMON_FIELDS = 500  # that are read, of a topic which has too many paths

_USES = pa.schema({"key": pa.string(), "author": pa.string(), "uses": pa.int64()})


class Topic:
    def __init__(self, frames: Frames, name: str) -> None:
        self._frames, self._files = frames, frames.files(ENTRIES, name)
        self._shapes = {text: shapes.decode(text) for text in {file.shape for file in self._files}}
        shape = shapes.merged(self._shapes.values())
        self._has_text = ((), shapes.TEXT) in shape
        self._is_crowded = ((), shapes.WIDE) in shape
        is_plain = not (self._is_crowded or fields.is_contested(shape))
        self._root = fields.elect({"": Counter(shape)} if is_plain else self._tally())

    def view(self) -> DataFrame:
        """Only the files that hold something which does not fit as it is pass through Python."""
        is_plain = {text: self._root.needs_no_fitting(shape) for text, shape in self._shapes.items()}
        parts = [
            data.typed(self._frames.read(files, parquet.VIEWS[ENTRIES][0]), self._root, self._has_text, plain)
            for plain in (True, False)
            if (files := [file for file in self._files if is_plain[file.shape] == plain]) or plain
        ]
        return parts[0] if len(parts) == 1 else parts[0].union(parts[1])

    def typed(self, stream: DataFrame) -> DataFrame:
        return data.typed(stream, self._root, self._has_text, is_plain=False)

    def warnings(self, name: str, words: Container[str] | None = None) -> Iterator[str]:
        """Of the fields that a query with these words may use, or of all."""
        for path, count in self._root.all_misfits():
            if words is None or all(word in words for word in re.findall(r"\w+", path.lower())[:1]):
                values = "1 value" if count == 1 else f"{count:,} values"
                yield f"{values} of data{path} in {name} did not fit its type: null there, and whole in `rescued`"
        if self._is_crowded and words is None:
            yield f"{name} has too many fields, so the rare ones are only in `rescued`"

    def _tally(self) -> Tally:
        frames, lake, folder = self._frames, self._frames.audited.lake, self._frames.audited.folder
        items = [Item("", [file.name], 0) for file in self._files]
        keys = self._commonest(items) if self._is_crowded else None
        tally: Tally = defaultdict(Counter)
        for part in gather(lambda: frames.spark, lake, items, partial(_summed, folder, keys)):
            for author, counts in part.items():
                tally[author].update(counts)
        kept = _within_limits(shapes.narrowed({item for counts in tally.values() for item in counts}), keys)
        marks = Counter(item for item in kept if item[1] == shapes.WIDE)
        return {a: Counter({i: n for i, n in each.items() if i in kept}) for a, each in tally.items()} | {
            "": marks
        }

    def _commonest(self, items: list[Item]) -> list[str]:
        """Top-level keys. Each author has one vote to share among its own, and a tie at the end is left out."""
        audited = self._frames.audited
        uses = deal(self._frames.spark, audited.lake, items, partial(_uses, audited.folder), _USES)
        own = uses.groupBy("key", "author").agg(F.sum("uses").alias("uses"))
        share = F.floor(F.col("uses") / F.sum("uses").over(Window.partitionBy("author")) * 10**12)
        votes = own.select("key", share.alias("share")).groupBy("key").agg(F.sum("share").alias("votes"))
        rows = votes.orderBy(F.desc("votes"), "key").limit(MAX_COMMON_FIELDS + 1).collect()
        bar = rows[-1].votes if len(rows) > MAX_COMMON_FIELDS else -1
        return [row.key for row in rows if row.votes > bar]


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
