"""The files that a query's conditions on `event_time` and `event_date` leave, going by Spark's own plan for it.

Without Delta's jars Spark opens every file. A Python data source could be told the conditions, but Spark then
keeps them for the source's next use, and gives wrong rows. So the query is first planned on a table of no files.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from py4j.protocol import Py4JError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from logferry.spark.tables.parquet import Written
from logferry.spark.tables.typed import Label

COLUMNS = {"event_time", "event_date"}

# A plan shows times in the JVM's zone. These two tell whether that is UTC, and which scans are of the probe.
_MARKS = ("2000-01-15 12:34:56", "2000-07-15 12:34:56")
_MARKED = re.compile(r"Not\(EqualTo\(received_at,2000-01-1[456][ T]\d\d:\d\d:56")
_BOUND = re.compile(r"(EqualTo|GreaterThan|LessThan)(OrEqual)?\(event_(time|date),([-\d]{10}[ T:.\d]*)Z?\)")
_CLOCKS = {"now", "curdate", "localtimestamp", "unix_timestamp", "current_date", "current_timestamp", "today"}
_ALL_TIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_TICK = timedelta(microseconds=1)

Period = tuple[datetime, datetime]  # its first and last moments


def may_narrow(query: str, words: set[str]) -> bool:
    """A result is worked out later than it is planned, so a query that reads the clock gets every file."""
    is_query = re.match(r"(?is)(\s|--[^\n]*\n|\()*(select|with|from)\b", query)
    # A plan does not quote text, so brackets there could pass for its own.
    if any(re.search(r"[()\\\n]", text) for text in re.findall(r"""'[^']*'|"[^"]*"|`[^`]*`""", query)):
        return False
    return bool(is_query and words & COLUMNS and not words & _CLOCKS)


def probe(spark: SparkSession, schema: StructType) -> DataFrame:
    rows = spark.read.schema(schema).parquet()
    return rows.where(" AND ".join(f"received_at != TIMESTAMP '{mark}Z'" for mark in _MARKS))


def needed(spark: SparkSession, query: str, files: list[Written]) -> list[Written]:
    """Of the table whose view is now a `probe`."""
    plan = ""
    with suppress(PySparkException, Py4JError):
        plan = spark.sql(f"EXPLAIN FORMATTED {query}").collect()[0][0]
    periods = [_period(scan) for scan in plan.split("\n\n") if "\nLocation: InMemoryFileIndex []" in scan]
    if not periods or _ALL_TIME in periods:
        return files
    return [file for file in files if any(_meets(Label.of(file), period) for period in periods)]


def _period(scan: str) -> Period:
    pushed = re.search(r"(?m)^PushedFilters: \[(.*)\]$", scan)
    first, last = _ALL_TIME
    if not pushed or not _MARKED.search(pushed[1]):
        return first, last
    is_utc = all(mark in pushed[1] or mark.replace(" ", "T") in pushed[1] for mark in _MARKS)
    for found in filter(None, map(_BOUND.fullmatch, _conjuncts(pushed[1]))):
        relation, or_equal, unit, text = found.groups()
        with suppress(ValueError, OverflowError):
            start = datetime.fromisoformat(text).replace(tzinfo=UTC)
            end = start + (timedelta(1) - _TICK) * (unit == "date")
            doubt = timedelta(0 if is_utc or unit == "date" else 1)
            if relation != "LessThan":
                first = max(first, (start if or_equal or relation == "EqualTo" else end + _TICK) - doubt)
            if relation != "GreaterThan":
                last = min(last, (end if or_equal or relation == "EqualTo" else start - _TICK) + doubt)
    return first, last


def _conjuncts(filters: str) -> Iterator[str]:
    depth = start = 0
    for at, letter in enumerate(filters):
        depth += (letter == "(") - (letter == ")")
        if letter == ")" and not depth:
            yield filters[start : at + 1]
            start = at + len("), ")


def _meets(label: Label, period: Period) -> bool:
    low, high = (label.statistics[side].get("event_time") for side in ("minValues", "maxValues"))
    return (
        bool(low) and datetime.fromisoformat(low) <= period[1] and period[0] <= datetime.fromisoformat(high)
    )
