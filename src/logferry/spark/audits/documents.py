"""p2panda's own table: each document, reduced from its verified operations as a node reduces it.

    entries -> decode -> (join: each log to its document) -> (shuffle by document) -> reduce

An author writes a document in one log, whose first operation creates it or builds on another of its logs.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson
import pyarrow as pa
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from logferry.errors import LakeError
from logferry.formats.p2panda import entries, records
from logferry.formats.p2panda.definitions import find_schema
from logferry.formats.p2panda.documents import Document, reduce
from logferry.formats.p2panda.format import P2PANDA
from logferry.formats.p2panda.ids import DEFINITIONS, view_id_text
from logferry.formats.p2panda.operations import Operation
from logferry.formats.p2panda.schemas import Schema
from logferry.formats.p2panda.texts import for_json, to_text
from logferry.formats.varu64 import Malformed
from logferry.lake.findings import Kind
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Hand, Item, deal, mapped, task_count
from logferry.spark.tables import parquet
from logferry.spark.tables.parquet import DERIVED, Written
from logferry.spark.tables.writer import TableWriter

TOPIC = P2PANDA.lake_topic
MAX_DEFINITIONS = 200_000  # operations; they pass through the driver
STORED = pa.schema(
    dict.fromkeys(["document_id", "schema_id", "view_id"], pa.string())
    | {"deleted": pa.bool_(), "has_schema": pa.bool_(), "fields_json": pa.string()}
)

# `parent` is what the first operation of a log builds on.
_OPERATIONS = pa.schema(
    {"log": pa.string(), "is_definition": pa.bool_()}
    | dict.fromkeys(["id", "parent", "entry", "payload"], pa.binary())
)
_ORIGINS = pa.schema({"log": pa.string(), "origin": pa.string()})
_TASK_ROWS = 4096
_ROW_BYTES = 1024  # in memory, beside the fields
_BUFFER_BYTES = 48 << 20


def derive(spark: SparkSession, lake: Folder, folder: Folder, files: list[Written]) -> list[Row]:
    """Returns notes of the files written."""
    items = [Item("", [file.name], file.rows * _ROW_BYTES) for file in files]
    operations = deal(spark, lake, items, partial(_operations, folder), _OPERATIONS).persist()
    try:
        found = (
            operations.where("is_definition").select("entry", "payload").limit(MAX_DEFINITIONS + 1).collect()
        )
        if len(found) > MAX_DEFINITIONS:
            raise LakeError(f"the lake's p2panda schemas take more than {MAX_DEFINITIONS:,} operations")
        definitions = records.grounded(records.decode(bytes(row.entry), bytes(row.payload)) for row in found)
        by_document = (
            operations.join(_origins(operations), "log", "left")
            .select(F.coalesce("origin", "log").alias("origin"), "log", "entry", "payload")
            .repartition(task_count(spark, sum(file.rows for file in files) // _TASK_ROWS), "origin")
            .sortWithinPartitions("origin")
        )
        return mapped(by_document, _Reducer(folder, definitions), wire.NOTES).collect()
    finally:
        operations.unpersist()


def _operations(folder: Folder, hand: Hand) -> Iterator[pa.RecordBatch]:
    def rows() -> Iterator[tuple[Any, ...]]:
        for _, (name,) in hand:
            for log, copies in parquet.read_copies(folder, name).items():
                for entry, _, _, payload, *_ in copies:
                    try:
                        operation = records.decode(entry.encoded, payload or b"").operation
                        parent = min(operation.previous, default=None) if entry.seq == 1 else None
                        is_definition = operation.schema_id in DEFINITIONS
                    except Malformed:  # the reducer says why
                        parent, is_definition = None, False
                    yield str(log), is_definition, entries.id_of(entry.hash), parent, entry.encoded, payload

    return wire.batched(rows(), _OPERATIONS, "payload")


def _origins(operations: DataFrame) -> DataFrame:
    """For each log that joined another's document, the log in which that began. One task holds their names."""

    def follow(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        origins = dict(wire.rows_in(batches))
        for log in origins:
            path = [log]
            while path[-1] in origins:  # hashes make no circle
                path.append(origins[path[-1]])
            origins.update(dict.fromkeys(path[:-1], path[-1]))
        return wire.batched(origins.items(), _ORIGINS, "log")

    parents = operations.select(F.col("id").alias("parent"), F.col("log").alias("origin"))
    joined = operations.select("log", "parent").join(parents, "parent", "inner").select("log", "origin")
    return mapped(joined.repartition(1), follow, _ORIGINS)


@dataclass(frozen=True)
class _Reducer:
    folder: Folder
    definitions: dict[bytes, Operation]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return wire.batched(self._notes(batches), wire.NOTES, "note")

    def _notes(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
        schema_of = cache(partial(find_schema, lookup=self.definitions.get))
        writer = TableWriter(self.folder, TOPIC)
        groups = groupby(wire.rows_in(batches), itemgetter(0))
        documents = filter(None, (_reduce(group, schema_of, writer) for _, group in groups))
        rows: list[tuple[Any, ...]] = []
        kinds: dict[str, dict[str, str]] = {}  # of each known schema's fields
        size = 0

        def flush() -> None:
            file = Written(parquet.new_name(DERIVED), DERIVED, len(rows), TOPIC, orjson.dumps(kinds).decode())
            writer.write(file, parquet.as_table(rows, STORED))

        for document in documents:
            if schema := schema_of(document.schema_id):
                kinds[schema.id] = {name: each.kind for name, each in schema.fields.items()}
            fields = {name: for_json(value) for name, value in to_text(schema, document.fields or {}).items()}
            text = None if document.is_deleted else orjson.dumps(fields).decode()
            names = document.id.hex(), document.schema_id, view_id_text(document.view_id)
            rows.append((*names, document.is_deleted, bool(schema), text))
            if (size := size + _ROW_BYTES + len(text or "")) > _BUFFER_BYTES:
                flush()
                rows, size = [], 0
        if rows:
            flush()
        yield from wire.file_notes(writer.close())


def _reduce(
    rows: Iterable[tuple[Any, ...]], schema_of: Callable[[str], Schema | None], writer: TableWriter
) -> Document | None:
    """An operation counts if its signed links lead to the create with which the first log begins."""

    def find(log: str, seq: int, kind: Kind, detail: str) -> None:
        writer.add(parquet.DERIVED_FINDINGS, LogPath.parse(log).finding(kind, detail, seq, seq))

    decoded = []
    for _, log, encoded, payload in rows:
        try:
            decoded.append((log, records.decode(encoded, payload or b"")))
        except Malformed as error:
            find(log, entries.decode(encoded).seq, Kind.INVALID, str(error))
    firsts = {signed.id for _, signed in decoded if signed.entry.seq == 1}
    documents = reduce(records.grounded(signed for _, signed in decoded), schema_of)
    document = next((each for each in documents if each.id in firsts), None)
    counted = set(document.order if document else ())
    for log, signed in decoded:
        if signed.id not in counted:
            schema = schema_of(signed.operation.schema_id)
            objection = schema and schema.objection(signed.operation)
            detail = objection or "it does not build on the sound operations of its log's document"
            find(log, signed.entry.seq, Kind.INVALID if objection else Kind.UNLINKED, detail)
    return document
