"""The verified tables as DataFrames, and as views for SQL."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.errors import ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from logferry.errors import InputError, LakeError, LogferryError, UsageError
from logferry.formats.topics import check_topic
from logferry.lake.folder import Location
from logferry.lake.logs import format_of
from logferry.records.roster import Roster
from logferry.spark import arguments
from logferry.spark.audits import driver, earlier
from logferry.spark.audits.driver import Audited
from logferry.spark.audits.reports import Questions, RosterFile, roster_in
from logferry.spark.failures import explained
from logferry.spark.query import declared, device_names, documents, feeds, periods, rejects
from logferry.spark.query.frames import Frames, OwnView
from logferry.spark.sessions import require_streams
from logferry.spark.tables import shapes
from logferry.spark.tables.data import Typing
from logferry.spark.tables.parquet import ENTRIES, TYPED, VIEWS

Schemas = Mapping[str, StructType | str]

_OWN_VIEWS = (*documents.NAMES, *feeds.VIEWS, *rejects.VIEWS)
_MAX_NAMES_SHOWN = 20
# Up to the first semicolon that is in no quotes or comment.
_STATEMENT = re.compile(r"""(?s)(?>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|--[^\n]*|/\*.*?\*/|[^;])*+""")
_ALL_FIELDS = re.compile(r"(?i)(select|,|\.)\s*\*|\bdata\b(?!\s*[.\[])|^\s*(from|table)\b")
logger = logging.getLogger("logferry")
_registered: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


def read(
    spark: SparkSession,
    lake: Location,
    topic: str | None = None,
    *,
    schema: StructType | str | None = None,
    at: str | None = None,
    partial: bool = False,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> DataFrame:
    """The verified entries, after auditing whatever is new. With a topic, its rows and their `data`.

    `schema` is the type of `data`, in place of the one that is worked out from the records. With
    "documents" or a p2panda schema id in place of a topic, the rows are documents. "ssb_messages" and
    "ssb_follows" give those views. With a `roster` file, rows that have an author get `author_name`.
    If rows are known to be missing or damaged it raises `LakeError`, unless `partial` asks for what there is.
    `at` is the digest of an earlier audit, whose rows and types it then gives.
    """
    own, names = _own_view(spark, topic, schema), roster_in(roster)
    frames = Frames(spark, earlier.run(lambda: spark, lake, Questions(), at, partial, tables=tables))
    topics = frames.audited.version.inventory.hubs_by_topic()
    if topic and not own and schema is None and topic not in topics:
        known = _listed(sorted(topics)) or "none yet"
        raise InputError(f"the lake has no topic {topic}; it has {known}. To read it as empty, pass a schema")
    if not partial and (refusal := _refusal(frames, topic or ENTRIES)):
        raise refusal
    return device_names.named(_view(frames, topic or ENTRIES, schema), names)


def read_stream(
    spark: SparkSession,
    lake: Location,
    topic: str | None = None,
    *,
    schema: StructType | str | None = None,
    await_payloads: bool = True,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> DataFrame:
    """As `read`, but a stream that gives each verified record once, across restarts of one query.

    It audits when it is called. Later entries come as `follow`, or any other audit, verifies them. An
    entry that reached the lake without its payload comes when that does; without `await_payloads`, it comes
    at once, bare, and not again.
    """
    own, names = _own_view(spark, topic, schema), roster_in(roster)
    require_streams()
    from logferry.spark.query import streams

    if own and not own.of_stream:
        raise UsageError(f"{topic} cannot be streamed; only a topic, or all entries, can")
    frames = Frames(spark, driver.run(lambda: spark, lake, tables=tables))
    if topic and not own and schema is None and not frames.files(ENTRIES, topic):
        raise InputError(f"the lake has no rows of {topic} yet to work out the type of `data`; pass a schema")
    typing = frames.typing(topic) if topic and not own else None
    rows = streams.entries(spark, frames.audited.folder, topic, await_payloads, typing)
    if own and own.of_stream:
        rows = own.of_stream(rows)
    elif topic and schema is not None:
        rows = _declared(rows, frames, topic, schema)
    return device_names.named(rows, names)


def sql(
    spark: SparkSession,
    lake: Location,
    query: str,
    *,
    schemas: Schemas | None = None,
    at: str | None = None,
    partial: bool = False,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> DataFrame:
    """Run a query, after auditing whatever is new. The tables that it names become temporary views.

    A `roster` file adds the table `roster`, and the column `author_name` to each that has an author.
    A table whose rows are known to be missing or damaged raises `LakeError`, unless `partial` is set.
    `at` is the digest of an earlier audit, whose rows and types the query then sees.
    """
    arguments.require_session(spark)
    arguments.require(query, str, "a query is text")
    arguments.require(schemas, Mapping | None, "`schemas` is a mapping from topics to schemas")
    for topic, schema in (schemas or {}).items():
        _require_kinds(spark, topic, schema)
    names = roster_in(roster)
    audited = earlier.run(lambda: spark, lake, Questions(), at, partial, tables=tables)
    logger.info("the query sees the audit %s", audited.report.digest)
    return run_query(spark, audited, query, schemas or {}, names, partial)


def run_query(
    spark: SparkSession, audited: Audited, query: str, schemas: Schemas, roster: Roster | None, partial: bool
) -> DataFrame:
    if re.search("[\ud800-\udfff]", query + "".join(map(str, schemas.values()))):
        raise InputError("the query or a schema is not UTF-8 text")
    topics = audited.version.inventory.hubs_by_topic().keys() - set(_OWN_VIEWS)
    if unknown := schemas.keys() - topics:
        raise InputError(f"a schema was given for {min(unknown)!r}, but the lake has no such topic")
    names = [*VIEWS, *_OWN_VIEWS, *([device_names.VIEW] if roster else []), *sorted(topics)]
    words = _words_of(query)
    wanted = {name for name in names if name in words or "show" in words}
    # A word of the query may be a column. These stay unknown to Spark, which then says if the query reads one.
    frames = Frames(spark, audited)
    refusals = (
        {} if partial else {name: error for name in sorted(wanted) if (error := _refusal(frames, name))}
    )
    wanted -= refusals.keys()
    for name in _registered.get(spark, set()) - wanted:  # they may be of another lake
        spark.catalog.dropTempView(name)
    _registered[spark] = wanted
    for name, refusal in refusals.items():
        if spark.catalog.tableExists(f"`{name}`"):  # the user's own would stand in for it
            raise refusal
    views = {}
    for name in wanted:
        if roster and name == device_names.VIEW:
            view = device_names.table(spark, roster)
        else:
            view = device_names.named(_view(frames, name, schemas.get(name), query), roster)
        view.createOrReplaceTempView(f"`{name}`")
        views[name] = view
    try:
        with explained(InputError, "the query was refused"):
            if periods.may_narrow(query, words):
                return _narrowed(frames, query, views, schemas, roster)
            return _bound(spark, query, views)
    except InputError as error:
        raise _clarified(error, names, refusals) from error.__cause__


def _narrowed(
    frames: Frames, query: str, views: dict[str, DataFrame], schemas: Schemas, roster: Roster | None
) -> DataFrame:
    """Binds the query to views of only the files that it needs, and leaves the whole views registered."""
    spark, narrow = frames.spark, {}

    def register(name: str, rows: DataFrame) -> DataFrame:
        rows = _declared(rows, frames, name, schemas[name]) if name in schemas else rows
        (view := device_names.named(rows, roster)).createOrReplaceTempView(f"`{name}`")
        return view

    try:
        for name in views.keys() - {*VIEWS, *_OWN_VIEWS}:
            if len(files := frames.files(TYPED, name)) > 1:
                register(name, periods.probe(spark, frames.typed(name, files[:1]).schema))
                narrow[name] = register(name, frames.typed(name, periods.needed(spark, query, files)))
        return _bound(spark, query, views | narrow)
    finally:
        for name, view in views.items():
            view.createOrReplaceTempView(f"`{name}`")


def _clarified(error: InputError, names: list[str], refusals: Mapping[str, LakeError]) -> LogferryError:
    text = str(error)
    if device_names.VIEW not in names and any(
        f"`{n}` cannot be" in text for n in (device_names.VIEW, "author_name")
    ):
        return InputError("the table roster and the column author_name need --roster FILE")
    if "TABLE_OR_VIEW_NOT_FOUND" not in text and "INVALID_IDENTIFIER" not in text:
        return error
    cause = text.partition(". ")[0]
    refused = (refusal for name, refusal in refusals.items() if f"`{name}`" in cause.lower())
    return next(refused, None) or InputError(f"{cause}. The lake has {_listed(names)}")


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


def _words_of(query: str) -> set[str]:
    return {*re.findall(r"[\w-]+", query.lower()), *re.findall(r"\w+", query.lower())}


def _view(frames: Frames, name: str, schema: StructType | str | None, query: str = "SELECT *") -> DataFrame:
    if own := _view_of(name):
        return own.read(frames)
    if name in VIEWS:
        return frames.view(name)
    if schema is not None:
        return _declared(frames.typed(name), frames, name, schema)
    for warning in islice(_warnings(frames.typing(name), name, query), _MAX_NAMES_SHOWN):
        logger.warning("%s", warning)
    return frames.typed(name)


def _warnings(typing: Typing, name: str, query: str) -> Iterator[str]:
    """Of the fields that the query may use."""
    words, uses_all = _words_of(query), _ALL_FIELDS.search(query)
    if words & periods.COLUMNS:
        words |= _words_of(" ".join(typing.time))
        if not typing.time:
            remedy = f"name one with `audit --event-time {name}=FIELD`"
            yield f"event_time is null in {name}, which has no time field or several; {remedy}"
    for path, count in typing.root.all_misfits():
        if uses_all or all(word in words for word in re.findall(r"\w+", path.lower())[:1]):
            values = "1 value" if count == 1 else f"{count:,} values"
            yield f"{values} of data{path} in {name} did not fit its type: null there, and whole in `rescued`"
    if typing.is_crowded and uses_all:
        yield f"{name} has too many fields, so the rare ones are only in `rescued`"


def _refusal(frames: Frames, name: str) -> LakeError | None:
    if own := _view_of(name):
        return frames.refusal(own.topic)
    if name == ENTRIES:
        return frames.refusal(None)
    return None if name in (*VIEWS, device_names.VIEW) else frames.refusal(name)


def _view_of(name: str) -> OwnView | None:
    return feeds.VIEWS.get(name) or rejects.VIEWS.get(name) or documents.view_of(name)


def _declared(entries: DataFrame, frames: Frames, topic: str, schema: StructType | str) -> DataFrame:
    shape = shapes.merged(map(shapes.decode, {file.shape for file in frames.files(ENTRIES, topic)}))
    with explained(InputError, f"the schema of {topic} was refused"):
        kind = entries.select(F.from_json(F.lit("{}"), schema)).schema[0].dataType
        declared.check_letter_case(kind, shape, topic)
        return entries.withColumns({"data": declared.column(kind), "rescued": F.lit(None).cast("string")})


def _require_kinds(spark: object, topic: object, schema: object) -> None:
    arguments.require_session(spark)
    arguments.require(topic, str | None, "a topic is text")
    arguments.require(
        schema, str | DataType | None, "a schema is a StructType, or text such as 'celsius double'"
    )


def _own_view(spark: object, topic: str | None, schema: StructType | str | None) -> OwnView | None:
    """What `topic` names, unless that is a plain topic or all entries. Refuses arguments that do not fit."""
    _require_kinds(spark, topic, schema)
    own = None if topic is None else _view_of(topic)
    if schema is not None and topic is None:
        raise InputError("a schema describes one topic's records, so name the topic too")
    if schema is not None and own:
        raise InputError(f"{topic} has columns of its own, so it takes no schema")
    if topic is not None and not own and not format_of(topic).lake_topic:
        check_topic(topic)
    return own
