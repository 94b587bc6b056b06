"""Watching the query behind `audit --follow`. With Spark Connect its audits run on the server."""

import signal
import time
from collections.abc import Iterator
from dataclasses import replace

from pyspark.sql.streaming.query import StreamingQuery

from logferry.errors import LakeError
from logferry.spark import auditing, versions
from logferry.spark.auditing import Audited, Report
from logferry.spark.failures import explained

_LOOK_EVERY_SECONDS = 0.5


def reports(
    query: StreamingQuery, first: Audited, expect: str | None, trust: list[str] | None
) -> Iterator[Report]:
    """One whenever the tables switch, until a signal asks us to stop."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    lake, folder, last, name = first.lake, first.folder, first.version, ""
    with explained(LakeError, "stopped following the lake"):
        try:
            while not signals:
                if not query.isActive:
                    raise query.exception() or LakeError("Spark has stopped the query that follows the lake")
                name, earlier = versions.newest_name(folder), name
                if name != earlier and (version := versions.latest(folder)).number != last.number:
                    report = auditing.report_on(lake, folder, version, expect, trust)
                    yield replace(report, checked=max(0, version.inventory.rows - last.inventory.rows))
                    last = version
                time.sleep(_LOOK_EVERY_SECONDS)
        finally:
            query.stop()
