"""Watching the query behind `audit --follow`. With Spark Connect its audits run on the server."""

import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from logferry.errors import LakeError
from logferry.spark.audits.driver import Audited
from logferry.spark.audits.reports import Questions, Report, report_on
from logferry.spark.failures import explained
from logferry.spark.tables import typed, versions

_LOOK_EVERY_SECONDS = 0.5


def reports(
    query: StreamingQuery, spark: Callable[[], SparkSession], first: Audited, asked: Questions
) -> Iterator[Report]:
    """One whenever an audit has news, until a signal asks us to stop."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    lake, folder, last = first.lake, first.folder, replace(first.report, checked=0, rebuilt_because=None)
    rows, name = first.version.inventory.rows, ""
    with explained(LakeError, "stopped following the lake"):
        try:
            while not signals:
                if not query.isActive:
                    raise query.exception() or LakeError("Spark has stopped the query that follows the lake")
                name, earlier = versions.newest_name(folder), name
                if name != earlier:
                    version = versions.latest(folder)
                    topics = {topic: folder.child(typed.place(topic)).address for topic in version.types}
                    report = replace(report_on(spark, lake, folder, version, asked), topics=topics)
                    if report != last:
                        before, rows, last = rows, version.inventory.rows, report
                        yield replace(report, checked=max(0, rows - before))
                time.sleep(_LOOK_EVERY_SECONDS)
        finally:
            query.stop()
