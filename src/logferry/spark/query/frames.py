"""The files of one audit's tables, as DataFrames."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from logferry.errors import LakeError
from logferry.lake.folder import Folder
from logferry.spark.audits.driver import Audited
from logferry.spark.failures import explained
from logferry.spark.jobs.tasks import Hand, Item, deal
from logferry.spark.tables import records
from logferry.spark.tables.data import Typing
from logferry.spark.tables.fields import Field
from logferry.spark.tables.parquet import (
    HOLDERS,
    INCOMPLETE,
    RECORDS,
    TYPED,
    VIEWS,
    Written,
    read_table,
    rows_of,
)
from logferry.spark.tables.shapes import OBJECT

_HADOOP = ("s3a://", "hdfs://", "viewfs://")  # Spark reads these itself, and Arrow all other addresses
_READER_OPTIONS = {
    "parquet.page.verify-checksum.enabled": "true",
    # Or else a session's own settings could leave verified rows out in silence.
    "ignoreCorruptFiles": "false",
    "ignoreMissingFiles": "false",
    "__globPaths__": "false",  # escaping will not do: Hadoop cannot match a pattern that has a colon
}


@dataclass(frozen=True)
class Frames:
    spark: SparkSession
    audited: Audited

    def files(self, table: str, topic: str) -> list[Written]:
        return [file for file in self.audited.version.of(table) if file.topic == topic]

    def refusal(self, topic: str | None) -> LakeError | None:
        """If rows of this topic, or with None of any, are known to be missing or damaged."""
        version, folder = self.audited.version, self.audited.folder
        rows = (row for file in version.of(INCOMPLETE) for row in rows_of(read_table(folder, file.name)))
        counts: Counter[str] = Counter()
        for their_topic, _, first, last in rows:
            counts[their_topic] += last - first + 1 if topic in (None, their_topic) else 0
        inventory = version.inventory
        if counts.total():
            worst, count = counts.most_common(1)[0]
            cause = f"rows of {worst} are missing or damaged ({count:,} or more)"
        elif gone := inventory.awaited | inventory.lost | inventory.flaws.keys():
            cause = f"the manifest {min(gone)} is missing or damaged, and with it rows of any topic"
        elif erased := [text for name, text in self.audited.erased.items() if topic in (None, name)]:
            return LakeError(f"{erased[0]}. Query what is left with --partial (in Python, partial=True)")
        else:
            return None
        return LakeError(
            f"{cause}; `logferry audit` says more. Restore the files, or query what there is with --partial "
            "(in Python, partial=True)"
        )

    def view(self, name: str) -> DataFrame:
        columns, tables = VIEWS[name]
        return self.read(self.audited.version.of(*tables), columns)

    def typing(self, topic: str) -> Typing:
        encoded = self.audited.version.types.get(topic)
        return Typing.decode(encoded) if encoded else Typing.of(Field(OBJECT), False, False, None)

    def entries(self, topic: str) -> DataFrame:
        return self.read(self.files(TYPED, topic), RECORDS)

    def typed(self, topic: str, files: list[Written] | None = None) -> DataFrame:
        files = self.files(TYPED, topic) if files is None else files
        return self.read(files, pa.schema([*RECORDS, *self.typing(topic).schema]))

    def read(self, files: list[Written], columns: pa.Schema) -> DataFrame:
        spark, folder, schema = (
            self.spark,
            self.audited.folder,
            from_arrow_schema(columns, prefer_timestamp_ntz=True),
        )
        if not files:
            return spark.range(0).select([F.lit(None).cast(f.dataType).alias(f.name) for f in schema.fields])
        if not (folder.is_local or folder.address.startswith(_HADOOP)) or files[0].table in HOLDERS:
            sizes = self.audited.version.sizes()
            items = [Item(file.table, [file.name], sizes[file.name]) for file in files]
            return deal(spark, self.audited.lake, items, partial(_read_files, folder, columns), columns)
        root = f"file:{folder}" if folder.is_local else folder.address
        reader = spark.read.schema(schema).options(**_READER_OPTIONS)
        if files[0].table == TYPED:
            reader = reader.option("basePath", f"{root}/{files[0].table}")
        with explained(LakeError, f"Spark cannot read {folder}"):
            return reader.parquet(*(f"{root}/{file.name}" for file in files)).select(*schema.names)


class OwnView(NamedTuple):
    """A view with columns of its own, made of the entries in one topic."""

    topic: str | None  # None if it draws on all
    read: Callable[[Frames], DataFrame]
    of_stream: Callable[[DataFrame], DataFrame] | None = None  # from a stream of those entries


def _read_files(folder: Folder, columns: pa.Schema, hand: Hand) -> Iterator[pa.RecordBatch]:
    for table, (name,) in hand:
        rows = records.read(folder, name) if table in HOLDERS else read_table(folder, name, columns.names)
        yield from rows.cast(columns).to_batches()
