"""The commands that run on Spark. They import it only when they run."""

import logging
import time
from collections.abc import Callable
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from logferry.cli import output, spark_report
from logferry.cli.options import interval_of, json_option, roster_option, topic_argument, unused_home_option
from logferry.errors import UsageError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    PARQUET = "parquet"


lake_argument = click.argument("lake", help="A folder or s3:// address that hubs export to.")
master_option = click.option("--master", metavar="URL", help="Spark's master. By default, this machine.")
remote_option = click.option("--remote", metavar="URL", help="A Spark Connect server: sc://HOST:PORT.")
tables_option = click.option(
    "--tables", metavar="DIR", help="Where to keep the verified tables. By default, LAKE/tables."
)
at_option = click.option("--at", metavar="DIGEST", help="See the lake as the audit with this digest saw it.")
partial_option = click.option(
    "--partial", is_flag=True, help="Take what there is, though rows are missing, damaged or since erased."
)
trust_option = click.option(
    "--trust", multiple=True, metavar="KEY", help="From now on, only its tombstones erase every copy."
)
audit_trust_option = click.option(
    "--trust",
    multiple=True,
    metavar="KEY",
    help="From now on, heed only this hub's blocks and erasures; `founder` is the default. Repeatable.",
)


def _spark_command(function: Callable[..., None]) -> click.Command:
    return unused_home_option(
        json_option(remote_option(master_option(tables_option(click.command()(function)))))
    )


@_spark_command
@lake_argument
@click.option("--full", is_flag=True, help="Verify everything again, not only what is new.")
@click.option("--expect", metavar="DIGEST", help="An earlier audit's digest, to expose a rollback.")
@click.option("--follow", is_flag=True, help="Go on auditing whenever the lake changes, until stopped.")
@click.option("--checkpoint", metavar="DIR", help="Spark's progress. By default, beside the tables.")
@click.option(
    "--every",
    type=interval_of,
    metavar="SECONDS",
    help="How often to look. [default: 5]",
)
@roster_option
@click.option(
    "--through",
    metavar="TIME",
    help="Name each device of the roster whose data is not all in: through a day (UTC), a time or yesterday.",
)
@click.option(
    "--accept-forks",
    is_flag=True,
    help="Mark the branches known so far as seen. A new one is a finding again.",
)
@click.option(
    "--event-time",
    multiple=True,
    metavar="TOPIC=FIELD",
    help="From now on, this field is the topic's event_time. Repeatable.",
)
@audit_trust_option
def audit(
    lake: str,
    full: bool,
    expect: str | None,
    follow: bool,
    checkpoint: str | None,
    every: float | None,
    roster: Path | None,
    through: str | None,
    accept_forks: bool,
    event_time: tuple[str, ...],
    trust: tuple[str, ...],
    tables: str | None,
    master: str | None,
    remote: str | None,
    as_json: bool,
) -> None:
    """Verify a lake with Spark, and build its tables. Exits with 1 if anything is wrong."""
    if not follow and (checkpoint is not None or every is not None):
        raise UsageError("--checkpoint and --every are for --follow")
    if follow and through is not None:
        raise UsageError("--through asks about one moment, so it cannot go with --follow")
    from logferry.spark.audits import driver, continuous, reports  # noqa: I001 - first, as it says which extra is missing
    from logferry.cli import spark_follow
    from logferry.spark import sessions

    if not all("=" in option for option in event_time):
        raise UsageError("--event-time takes TOPIC=FIELD, as in readings=measured_at")
    time_fields = {topic: name for topic, _, name in (option.partition("=") for option in event_time)}
    asked = reports.Questions.parse(expect, trust or None, roster, through, time_fields)
    spark = _starter(master, remote)
    if asked.through_us and asked.through_us > time.time() * 1e6:
        output.warn(f"--through {through} is not over yet, so no device in service can answer for it")
    if follow:
        sessions.require_streams()
        continuous.progress_folder(driver.places(lake, tables)[1], checkpoint)  # refuse before the long part
    with output.progress("checking rows") as progress:
        audited = driver.run(
            spark,
            lake,
            asked,
            full=full,
            accept_forks=accept_forks,
            tables=tables,
            progress=progress,
        )
    report = audited.report
    spark_report.print_report(report, as_json)
    if follow:
        every = every or continuous.EVERY_SECONDS
        query = continuous.follow(spark(), lake, checkpoint=checkpoint, every=every, tables=tables)
        for later in spark_follow.reports(query, spark, audited, asked):
            spark_report.print_report(later, as_json, known=set(report.findings))
            report = later
    if report.total_findings:
        raise SystemExit(1)


@_spark_command
@lake_argument
@trust_option
def compact(
    lake: str,
    trust: tuple[str, ...],
    tables: str | None,
    master: str | None,
    remote: str | None,
    as_json: bool,
) -> None:
    """Merge a lake's small segments, and erase forgotten payloads from all its files, for good."""
    from logferry.spark.audits import compaction

    with output.progress("checking rows") as progress:
        done = compaction.run(_starter(master, remote), lake, trust=trust, tables=tables, progress=progress)
    for hub in done.untrusted:
        remedy = f"to erase everyone's, `appoint` it on the founder, or add --trust {hub}"
        output.warn(f"a hub's tombstones erased only its own copies; {remedy}")
    for name in done.unreadable:
        output.warn(
            f"{name} may hold forgotten payloads, but its rows cannot be read; restore them, or delete it"
        )
    for topic, author, generation, seq in (name.split("/") for name in done.doubles):
        entry = f"entry {seq} of {topic} (generation {generation}) by {author}"
        output.warn(
            f"{entry} has a record that was erased from another entry; `forget` it too, and compact again"
        )
    spark_report.warn_of_findings(done.audit)
    files, copies = output.plural(done.merged, "small file"), output.plural(done.erased, "payload")
    output.report(
        as_json, vars(done) | {"audit": spark_report.as_json(done.audit)}, f"merged {files}; erased {copies}"
    )
    if done.unreadable or done.doubles:
        raise SystemExit(1)


@_spark_command
@lake_argument
@click.argument("query", help="Spark SQL, on entries, logs, findings or a topic.")
@click.option(
    "--format", "form", type=click.Choice(Output, case_sensitive=False), help="By default, a table."
)
@click.option("--out", type=Path, metavar="FILE", help="The Parquet file to write.")
@click.option(
    "--schema",
    multiple=True,
    metavar="TOPIC=FIELDS",
    help="The type of `data`, as in 'readings=celsius double'.",
)
@at_option
@partial_option
@roster_option
@audit_trust_option
def sql(
    lake: str,
    query: str,
    form: Output | None,
    out: Path | None,
    schema: tuple[str, ...],
    at: str | None,
    partial: bool,
    roster: Path | None,
    trust: tuple[str, ...],
    tables: str | None,
    master: str | None,
    remote: str | None,
    as_json: bool,
) -> None:
    """Query a lake's verified rows with Spark, auditing first whatever is new."""
    form, schemas = _chosen_format(form, as_json, out), _schemas(schema)
    from logferry.cli import spark_output
    from logferry.spark.audits import earlier, reports
    from logferry.spark.query import results, views

    asked, spark = reports.Questions.parse(trust=trust or None, roster=roster), _starter(master, remote)
    with output.progress("checking rows") as progress:
        audited = earlier.run(spark, lake, asked, at, partial, tables=tables, progress=progress)
    spark_report.warn_of_findings(audited.report)
    result = views.run_query(spark(), audited, query, schemas, asked.roster, partial)
    if out is not None:
        rows = spark_output.as_parquet(*results.batches_of(result), out)
        output.warn(f"wrote {output.plural(rows, 'row')} to {out}")
    elif form is Output.TABLE:
        spark_output.as_table(*results.batches_of(result.limit(spark_output.MAX_TABLE_ROWS + 1)))
    else:
        (spark_output.as_json if form is Output.JSON else spark_output.as_csv)(*results.batches_of(result))
    output.warn(f"as of the audit {audited.report.digest}")


@_spark_command
@lake_argument
@topic_argument
@click.option("--where", required=True, metavar="CONDITION", help="Spark SQL on the topic's columns.")
@click.option("--out", type=Path, required=True, metavar="FILE", help="The file to write.")
@at_option
@partial_option
@roster_option
def evidence(
    lake: str,
    topic: str,
    where: str,
    out: Path,
    at: str | None,
    partial: bool,
    roster: Path | None,
    tables: str | None,
    master: str | None,
    remote: str | None,
    as_json: bool,
) -> None:
    """Write the signed records behind a report, which anyone can check with `verify`."""
    if out == Path("-"):
        raise UsageError("name a file: evidence cannot go to standard output")
    from logferry.spark.audits import earlier, reports
    from logferry.spark.query.evidence import check, write

    check(topic, where)
    asked, spark = reports.Questions.parse(roster=roster), _starter(master, remote)
    with output.progress("checking rows") as progress:
        audited = earlier.run(spark, lake, asked, at, partial, tables=tables, progress=progress)
    spark_report.warn_of_findings(audited.report)
    done = write(spark(), audited, topic, where, out, asked.roster, partial)
    rejected = f" and {output.plural(done.rejected, 'rejected line')}" if done.rejected else ""
    output.report(
        as_json,
        done,
        f"wrote {output.plural(done.matched, 'matching record')} of {output.plural(done.logs, 'log')} to {out} "
        f"({output.plural(done.size, 'byte')}), as of the audit {done.digest}; "
        f"it also discloses {output.plural(done.others, 'other record')}{rejected}",
    )


def _starter(master: str | None, remote: str | None) -> Callable[[], "SparkSession"]:
    from logferry.spark import session, sessions

    if master and remote:
        raise UsageError("--master and --remote contradict each other")
    if sessions.is_at_least(4, 0):
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).addFilter(
                logging.Filter("none")
            )  # they repeat errors, with a trace
    logging.getLogger().addHandler(logging.NullHandler())  # and so does Py4J
    return cache(lambda: session(master, remote=remote))


def _chosen_format(form: Output | None, as_json: bool, out: Path | None) -> Output:
    if as_json and form not in (None, Output.JSON):
        raise UsageError(f"--json and --format {form} contradict each other")
    if as_json:
        form = Output.JSON
    elif form is None:
        form = Output.PARQUET if out and out.suffix.lower() == ".parquet" else Output.TABLE
    if form is Output.PARQUET and out is None:
        raise UsageError("--format parquet needs --out FILE")
    if form is not Output.PARQUET and out is not None:
        raise UsageError("--out is for --format parquet; the other formats go to standard output")
    return form


def _schemas(options: tuple[str, ...]) -> dict[str, str]:
    schemas = {}
    for option in options:
        topic, _, fields = option.partition("=")
        if not fields.strip():
            raise UsageError(f"--schema takes TOPIC=FIELDS, as in 'readings=celsius double', not {option!r}")
        if topic.strip() in schemas:
            raise UsageError(f"--schema names {topic.strip()!r} twice; list its fields in one, with commas")
        schemas[topic.strip()] = fields
    return schemas
