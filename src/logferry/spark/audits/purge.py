"""Replaced table files normally stay a while for running queries, but not with a forgotten payload."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake.erasures import Erasures
from logferry.lake.folder import Folder, is_draft
from logferry.lake.logs import LogPath
from logferry.spark.audits import doubles
from logferry.spark.audits.driver import Audited
from logferry.spark.failures import explained
from logferry.spark.jobs.tasks import Hand, Item, gather
from logferry.spark.tables import delta, parquet, versions
from logferry.spark.tables.data import Typing

TABLES = (*parquet.HOLDERS, parquet.TYPED, parquet.TALLIES)  # that hold something of payloads


def purge(spark: Callable[[], SparkSession], audited: Audited, erasing: Erasures) -> None:
    folder = audited.folder
    places = [f"{table}/topic={topic}" for topic in erasing.topics for table in TABLES]
    present = versions.derived_files(folder, places).values()
    listed = audited.version.files.keys() | versions.latest(folder).files.keys()
    items = [Item("", [f.name], f.size) for f in present if f.name not in listed and not is_draft(f.name)]
    spans = erasing.anywhere()
    for log, twins in doubles.Erased.load(folder).spans().items():
        spans = spans | {log: ranges.union(spans.get(log, []) + twins)}
    with explained(LakeError, "the compaction failed"):
        doomed = set().union(
            *gather(spark, audited.lake, items, partial(_holders, folder, audited.version.types, spans))
        )
    versions.remove_those_listing(folder, doomed)  # they hold the names of the payloads' fields
    for topic in {parquet.topic_of(name) for name in doomed} & audited.report.topics.keys():
        delta.forget_history(folder, topic)
    for name in doomed:
        folder.remove(name)


def _holders(folder: Folder, types: dict[str, str], spans: dict[LogPath, Ranges], hand: Hand) -> set[str]:
    def holds_one(name: str) -> bool:
        topic, columns = parquet.topic_of(name), ["author", "generation", "seq", "content"]
        if name.startswith(parquet.TALLIES):  # no query reads it
            return True
        try:
            rows = (
                parquet.read_table(folder, name, columns).group_by(columns, use_threads=False).aggregate([])
            )
            if name.startswith(parquet.TYPED):  # it may name a field that only an erased record had
                known = Typing.decode(types[topic]).schema if topic in types else []
                if not set(_paths(parquet.read_table(folder, name, ["data"]).schema)) <= set(_paths(known)):
                    return True
        except LakeError:
            return True
        return any(
            content != parquet.NO_PAYLOAD
            and ranges.holds(spans.get(LogPath(topic, author, generation), []), seq)
            for author, generation, seq, content in parquet.rows_of(rows)
        )

    return {name for _, (name,) in hand if holds_one(name)}


def _paths(fields: Iterable[pa.Field]) -> Iterator[tuple[str, ...]]:
    for field in fields:
        yield (field.name,)
        kind = field.type
        while pa.types.is_list(kind):
            kind = kind.value_type
        yield from ((field.name, *path) for path in _paths(kind if pa.types.is_struct(kind) else ()))
