"""The verified tables as DataFrames, and as views for SQL."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.errors import ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import DataType, StructType

from logferry.errors import InputError, LakeError
from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.formats.topics import check_topic
from logferry.lake.folder import Folder, Location
from logferry.lake.manifests import DOCUMENTS
from logferry.records.roster import Roster
from logferry.spark import arguments, feeds
from logferry.spark.audits import driver
from logferry.spark.audits.driver import Audited
from logferry.spark.audits.reports import RosterFile, roster_in
from logferry.spark.failures import explained
from logferry.spark.jobs.tasks import Hand, Item, deal
from logferry.spark.p2panda import driver as p2panda
from logferry.spark.p2panda import fields, reducer
from logferry.spark.query import data, declared, device_names, streams
from logferry.spark.tables import shapes
from logferry.spark.tables.parquet import ENTRIES, VIEWS, Written, read_entries, read_table

Schemas = Mapping[str, StructType | str]

_STORED = VIEWS | {DOCUMENTS: (reducer.STORED, (DOCUMENTS,))}
_READER_OPTIONS = {
    "parquet.page.verify-checksum.enabled": "true",
    # Or else a session's own settings could leave verified rows out in silence.
    "ignoreCorruptFiles": "false",
    "ignoreMissingFiles": "false",
    "__globPaths__": "false",  # escaping will not do: Hadoop cannot match a pattern that has a colon
}
_MAX_NAMES_SHOWN = 20
# Up to the first semicolon that is in no quotes or comment.
_STATEMENT = re.compile(r"""(?s)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|--[^\n]*|/\*.*?\*/|[^;])*+""")
_registered: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


def read(
    spark: SparkSession,
    lake: Location,
    topic: str | None = None,
    *,
    schema: StructType | str | None = None,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> DataFrame:
    """The verified entries, after auditing whatever is new. With a topic, its rows and their `data`.

    `schema` is the type of `data`, in place of the one that is worked out from the records. With
    "documents" or a p2panda schema id in place of a topic, the rows are documents. "ssb_messages" and
    "ssb_follows" give those views. With a `roster` file, rows that have an author get `author_name`.
    """
    _check_kinds(spark, topic, schema)
    names = roster_in(roster)
    return device_names.named(_read(spark, lake, topic, schema, tables), names)


def _read(
    spark: SparkSession,
    lake: Location,
    topic: str | None,
    schema: StructType | str | None,
    tables: Location | None,
) -> DataFrame:
    if topic in feeds.VIEWS:
        _check_untyped(topic, schema)
        return _table(spark, driver.run(lambda: spark, lake, tables=tables), topic)
    if topic is not None and (topic == DOCUMENTS or looks_like_schema_id(topic)):
        if schema is not None:
            raise InputError("documents are typed by their own schemas, so they take no other")
        audited = driver.run(lambda: spark, lake, tables=tables)
        return _documents(spark, audited, None if topic == DOCUMENTS else topic)
    _check_arguments(topic, schema)
    audited = driver.run(lambda: spark, lake, tables=tables)
    if topic is None:
        return _table(spark, audited, ENTRIES)
    if schema is None and topic not in (topics := audited.version.inventory.hubs_by_topic()):
        known = _listed(sorted(topics)) or "none yet"
        raise InputError(f"the lake has no topic {topic}; it has {known}. To read it as empty, pass a schema")
    return _topic_view(spark, audited, topic, schema)


def read_stream(
    spark: SparkSession,
    lake: Location,
    topic: str | None = None,
    *,
    schema: StructType | str | None = None,
    await_payloads: bool = False,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> DataFrame:
    """As `read`, but a stream that gives each verified entry once, across restarts from one checkpoint.

    It audits when it is called. Later entries come as `follow`, or any other audit, verifies them. With
    `await_payloads`, an entry that reached the lake without its payload is held back until that arrives.
    """
    _check_kinds(spark, topic, schema)
    names = roster_in(roster)
    return device_names.named(_stream(spark, lake, topic, schema, await_payloads, tables), names)


def _stream(
    spark: SparkSession,
    lake: Location,
    topic: str | None,
    schema: StructType | str | None,
    await_payloads: bool,
    tables: Location | None,
) -> DataFrame:
    if topic == feeds.MESSAGES:
        _check_untyped(topic, schema)
        folder = driver.run(lambda: spark, lake, tables=tables).folder
        return feeds.messages(streams.entries(spark, folder, topic, False))
    _check_arguments(topic, schema)
    audited = driver.run(lambda: spark, lake, tables=tables)
    entries = streams.entries(spark, audited.folder, topic, await_payloads)
    if topic is None:
        return entries
    if schema is None and not _files_of(audited, topic):
        raise InputError(f"the lake has no rows of {topic} yet to work out the type of `data`; pass a schema")
    return _with_data(entries, audited, topic, schema)


def sql(
    spark: SparkSession,
    lake: Location,
    query: str,
    *,
    schemas: Schemas | None = None,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> DataFrame:
    """Run a query, after auditing whatever is new. The tables that it names become temporary views.

    A `roster` file adds the table `roster`, and the column `author_name` to each that has an author.
    """
    arguments.check_session(spark)
    arguments.check(query, str, "a query is text")
    arguments.check(schemas, Mapping | None, "`schemas` is a mapping from topics to schemas")
    for topic, schema in (schemas or {}).items():
        _check_kinds(spark, topic, schema)
    names = roster_in(roster)
    return run_query(spark, driver.run(lambda: spark, lake, tables=tables), query, schemas or {}, names)


def run_query(
    spark: SparkSession, audited: Audited, query: str, schemas: Schemas, roster: Roster | None = None
) -> DataFrame:
    if re.search("[\ud800-\udfff]", query + "".join(map(str, schemas.values()))):
        raise InputError("the query or a schema is not UTF-8 text")
    topics = audited.version.inventory.hubs_by_topic().keys() - {feeds.MESSAGES, DOCUMENTS}
    if unknown := schemas.keys() - topics:
        raise InputError(f"a schema was given for {min(unknown)!r}, but the lake has no such topic")
    names = [*_STORED, *feeds.VIEWS, *([device_names.VIEW] if roster else []), *sorted(topics)]
    words = {*re.findall(r"[\w-]+", query.lower()), *re.findall(r"\w+", query.lower())}
    wanted = {name for name in names if name in words or "show" in words}
    for name in _registered.get(spark, set()) - wanted:  # they may be of another lake
        spark.catalog.dropTempView(name)
    _registered[spark] = wanted
    views = {}
    for name in wanted:
        if roster and name == device_names.VIEW:
            view = device_names.table(spark, roster)
        elif name in topics:
            view = device_names.named(_topic_view(spark, audited, name, schemas.get(name)), roster)
        else:
            view = device_names.named(_table(spark, audited, name), roster)
        view.createOrReplaceTempView(f"`{name}`")
        views[name] = view
    try:
        with explained(InputError, "the query was refused"):
            return _bound(spark, query, views)
    except InputError as error:
        if not roster and any(
            f"`{name}` cannot be" in str(error) for name in (device_names.VIEW, "author_name")
        ):
            raise InputError("the table roster and the column author_name need --roster FILE") from error
        if "TABLE_OR_VIEW_NOT_FOUND" not in str(error) and "INVALID_IDENTIFIER" not in str(error):
            raise
        cause = str(error).partition(". ")[0]
        raise InputError(f"{cause}. The lake has {_listed(names)}") from error.__cause__


def _listed(names: list[str]) -> str:
    shown = [f"`{name}`" if "-" in name else name for name in names[:_MAX_NAMES_SHOWN]]
    return ", ".join(shown) + (" and more" if len(names) > len(shown) else "")


def _bound(spark: SparkSession, query: str, views: dict[str, DataFrame]) -> DataFrame:
    """Spark Connect looks views up at each action, when they may be another lake's. So the query carries them."""
    result = spark.sql(query)
    if not views or not type(spark).__module__.startswith("pyspark.sql.connect") or result.isLocal():
        return result
    frames: dict[str, Any] = {f"view{index}": view for index, view in enumerate(views.values())}
    named = ", ".join(f"`{name}` AS (FROM {{{key}}})" for name, key in zip(views, frames, strict=True))
    literal = _STATEMENT.findall(query)[0].replace("{", "{{").replace("}", "}}")
    with suppress(ParseException):  # a script cannot stand in brackets
        return spark.sql(f"WITH {named} ({literal}\n)", **frames)
    return result


def _table(spark: SparkSession, audited: Audited, view: str) -> DataFrame:
    """With the rows of every format."""
    if view == DOCUMENTS:
        return _documents(spark, audited, None)
    if view in feeds.VIEWS:
        messages = feeds.messages(_view(spark, audited, ENTRIES, _files_of(audited, feeds.MESSAGES)))
        return messages if view == feeds.MESSAGES else feeds.follows(messages)
    native, foreign = _view(spark, audited, view), _p2panda_part(audited)
    return native.union(_view(spark, foreign, view)) if foreign.version.of(*VIEWS[view][1]) else native


def _documents(spark: SparkSession, audited: Audited, schema_id: str | None) -> DataFrame:
    part = _p2panda_part(audited)
    return fields.typed(_view(spark, part, DOCUMENTS), part.version.of(DOCUMENTS), schema_id)


def _p2panda_part(audited: Audited) -> Audited:
    folder, version = p2panda.latest(audited.folder)
    return replace(audited, folder=folder, version=version)


def _view(spark: SparkSession, audited: Audited, view: str, files: list[Written] | None = None) -> DataFrame:
    schema, parts = from_arrow_schema(_STORED[view][0]), _STORED[view][1]
    files = audited.version.of(*parts) if files is None else files
    if not files:
        return spark.range(0).select([F.lit(None).cast(f.dataType).alias(f.name) for f in schema.fields])
    folder = audited.folder
    if folder.address.startswith("s3://"):  # Spark itself reads only s3a://, with jars that it does not ship
        sizes = audited.version.sizes()
        items = [Item(view, [file.name], sizes[file.name]) for file in files]
        return deal(spark, audited.lake, items, partial(_read_files, folder, view), _STORED[view][0])
    root = f"file:{folder}" if folder.is_local else folder.address
    reader = spark.read.schema(schema).options(**_READER_OPTIONS)
    if view == ENTRIES:
        reader = reader.option("basePath", f"{root}/{ENTRIES}")
    with explained(LakeError, f"Spark cannot read {folder}"):
        return reader.parquet(*(f"{root}/{file.name}" for file in files)).select(*schema.names)


def _read_files(folder: Folder, view: str, hand: Hand) -> Iterator[pa.RecordBatch]:
    for _, (name,) in hand:
        yield from (read_entries if view == ENTRIES else read_table)(folder, name).to_batches()


def _topic_view(
    spark: SparkSession, audited: Audited, topic: str, schema: StructType | str | None
) -> DataFrame:
    return _with_data(_view(spark, audited, ENTRIES, _files_of(audited, topic)), audited, topic, schema)


def _files_of(audited: Audited, topic: str) -> list[Written]:
    return [file for file in audited.version.of(ENTRIES) if file.topic == topic]


def _with_data(
    entries: DataFrame, audited: Audited, topic: str, schema: StructType | str | None
) -> DataFrame:
    shape = shapes.merged(map(shapes.decode, {file.shape for file in _files_of(audited, topic)}))
    if schema is not None:
        with explained(InputError, f"the schema of {topic} was refused"):
            kind = entries.select(F.from_json(F.lit("{}"), schema)).schema[0].dataType
            declared.check_letter_case(kind, shape, topic)
            return entries.withColumn("data", declared.column(kind))
    return entries.withColumn("data", data.inferred(shape, may_be_outgrown=entries.isStreaming))


def _check_kinds(spark: object, topic: object, schema: object) -> None:
    arguments.check_session(spark)
    arguments.check(topic, str | None, "a topic is text")
    arguments.check(
        schema, str | DataType | None, "a schema is a StructType, or text such as 'celsius double'"
    )


def _check_untyped(view: str, schema: StructType | str | None) -> None:
    if schema is not None:
        raise InputError(f"{view} has columns of its own, so it takes no schema")


def _check_arguments(topic: str | None, schema: StructType | str | None) -> None:
    if topic is not None:
        check_topic(topic)
    elif schema is not None:
        raise InputError("a schema describes one topic's records, so name the topic too")
