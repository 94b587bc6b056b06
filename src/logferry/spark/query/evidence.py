"""Evidence for a report: Spark finds the rows, and the driver writes the signed entries behind them."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pyspark.sql import SparkSession

from logferry.bundles import evidence as form
from logferry.bundles import examination, files
from logferry.bundles.records import End
from logferry.errors import InputError, LakeError, UsageError
from logferry.formats.topics import check_topic
from logferry.lake.folder import Location
from logferry.lake.logs import LogPath
from logferry.records.roster import Roster
from logferry.spark import arguments
from logferry.spark.audits import earlier
from logferry.spark.audits.driver import Audited
from logferry.spark.audits.reports import Questions, RosterFile, roster_in
from logferry.spark.failures import explained
from logferry.spark.query import views
from logferry.spark.query.exhibits import Exhibits

MAX_CONDITION_CHARS = 65_536


@dataclass(frozen=True, kw_only=True)
class EvidenceResult:
    """What `evidence` wrote."""

    records: int  # in the file
    matched: int  # of those, the ones that meet the condition
    others: int  # the rest, which the file discloses too
    rejected: int  # lines that devices could not read, which it also discloses
    logs: int
    size: int  # of the file, in bytes
    digest: str


def evidence(
    spark: SparkSession,
    lake: Location,
    topic: str,
    where: str,
    path: str | os.PathLike[str],
    *,
    at: str | None = None,
    partial: bool = False,
    roster: RosterFile | None = None,
    tables: Location | None = None,
) -> EvidenceResult:
    """Write the signed entries behind the rows of a topic that meet a condition in SQL, for `logferry.verify`.

    Of each log, the file holds every entry from the first match to the last. The other arguments are as for `sql`.
    """
    arguments.require_session(spark)
    arguments.require(path, str | os.PathLike, "`path` names the file to write")
    check(topic, where)
    names = roster_in(roster)
    audited = earlier.run(lambda: spark, lake, Questions(), at, partial, tables=tables)
    return write(spark, audited, topic, where, Path(path).expanduser(), names, partial)


def check(topic: str, where: str) -> None:
    arguments.require(topic, str, "a topic is text")
    arguments.require(where, str, "a condition is text")
    check_topic(topic)
    if not where.strip() or len(where) > MAX_CONDITION_CHARS:
        raise UsageError(
            f"the condition must have 1 to {MAX_CONDITION_CHARS:,} characters; `true` takes every row"
        )


def write(
    spark: SparkSession,
    audited: Audited,
    topic: str,
    where: str,
    path: Path,
    roster: Roster | None,
    partial: bool,
) -> EvidenceResult:
    extent = "min(seq), max(seq), count_if(content != 'absent')"
    table = f"`{topic}` AS `{topic}`"  # or Spark may take WHERE for its alias
    query = f"SELECT author, generation, {extent} FROM {table} WHERE ({where}\n) GROUP BY 1, 2"
    result = views.run_query(spark, audited, query, {}, roster, partial)
    with explained(InputError, "the query failed"):
        rows = result.collect()
    if not rows:
        raise InputError(f"no row of {topic} meets that condition, so no evidence was written")
    wanted = {
        LogPath(topic, author, number): (int(first), int(last)) for author, number, first, last, _ in rows
    }
    outlines = earlier.outlines(audited, {log.author for log in wanted})
    about = form.About(where, audited.report.digest)
    # An empty name gives a file that nobody else can open, and that goes with the process.
    with files.replacing(path, "file of evidence", form.MAGIC) as file, closing(sqlite3.connect("")) as db:
        try:
            parts = Exhibits(audited.lake, audited.version.inventory, outlines, db).parts(wanted)
            form.write(file, chain([about], parts, [End()]))
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot use a temporary file: {error}; TMPDIR says where it goes") from error
        size = file.tell()
        file.seek(0)
        if not (shown := examination.examine(file, None, None)):
            raise LakeError(
                f"the lake cannot give unbroken evidence: {shown.problem}. `logferry audit` says more; "
                "fill the gap, or choose the rows on one side of it"
            )
    matched = sum(row[-1] for row in rows)
    return EvidenceResult(
        records=shown.records,
        matched=matched,
        others=shown.records - matched,
        rejected=sum(stretch.rejected for stretch in shown.logs),
        logs=len(wanted),
        size=size,
        digest=about.digest,
    )
