"""The commands that run on Spark. They import it only when they run."""

import logging
from collections.abc import Callable, Container
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logferry.cli import output
from logferry.cli.options import JsonOption, UnusedHomeOption
from logferry.errors import UsageError
from logferry.lake.findings import Finding

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from logferry.spark import Report

MAX_FINDINGS_SHOWN = 50


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    PARQUET = "parquet"


LakeArgument = Annotated[
    str, typer.Argument(metavar="LAKE", help="A folder or s3:// address that hubs export to.")
]
MasterOption = Annotated[
    str | None, typer.Option("--master", metavar="URL", help="Spark's master. By default, this machine.")
]
RemoteOption = Annotated[
    str | None, typer.Option("--remote", metavar="URL", help="A Spark Connect server: sc://HOST:PORT.")
]
TablesOption = Annotated[
    str | None,
    typer.Option(
        "--tables", metavar="DIR", help="Where to keep the verified tables. By default, LAKE/tables."
    ),
]
TrustOption = Annotated[
    list[str] | None,
    typer.Option("--trust", metavar="KEY", help="A hub whose tombstones may erase other hubs' copies too."),
]


def audit(
    lake: LakeArgument,
    full: Annotated[
        bool, typer.Option("--full", help="Check everything again, not only what is new.")
    ] = False,
    expect: Annotated[
        str | None,
        typer.Option("--expect", metavar="DIGEST", help="An earlier audit's digest, to expose a rollback."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on auditing whenever the lake changes, until stopped.")
    ] = False,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="DIR", help="Spark's checkpoint. By default, beside the tables.")
    ] = None,
    every: Annotated[
        float | None,
        typer.Option(min=0.1, max=86400, metavar="SECONDS", help="How often to look. [default: 5]"),
    ] = None,
    trust: TrustOption = None,
    tables: TablesOption = None,
    master: MasterOption = None,
    remote: RemoteOption = None,
    as_json: JsonOption = False,
    home: UnusedHomeOption = None,
) -> None:
    """Verify a lake with Spark, and build its tables. Exits with 1 if anything is wrong."""
    if not follow and (checkpoint is not None or every is not None):
        raise UsageError("--checkpoint and --every are for --follow")
    from logferry.spark import auditing, following  # noqa: I001 - first, as it says which extra is missing
    from logferry.cli import spark_follow

    spark = _starter(master, remote)
    if follow:
        following.checkpoint_of(auditing.places(lake, tables)[1], checkpoint)  # refuse before the long part
    with output.progress("checking rows") as progress:
        audited = auditing.run(
            spark, lake, full=full, expect=expect, trust=trust or None, tables=tables, progress=progress
        )
    report = audited.report
    _print_report(report, as_json)
    if follow:
        every = every or following.EVERY_SECONDS
        query = following.follow(spark(), lake, checkpoint=checkpoint, every=every, tables=tables)
        for later in spark_follow.reports(query, audited, expect, trust or None):
            _print_report(later, as_json, known=set(report.findings))
            report = later
    if report.total_findings:
        raise typer.Exit(1)


def compact(
    lake: LakeArgument,
    trust: TrustOption = None,
    tables: TablesOption = None,
    master: MasterOption = None,
    remote: RemoteOption = None,
    as_json: JsonOption = False,
    home: UnusedHomeOption = None,
) -> None:
    """Merge a lake's small segments, and erase forgotten payloads from all its files, for good."""
    from logferry.spark import compacting

    with output.progress("checking rows") as progress:
        done = compacting.run(
            _starter(master, remote), lake, trust=trust or (), tables=tables, progress=progress
        )
    for hub in done.untrusted:
        output.warn(f"a hub's tombstones erased only its own copies; to erase everyone's, add --trust {hub}")
    for name in done.unreadable:
        output.warn(
            f"{name} may hold forgotten payloads, but its rows cannot be read; restore them, or delete it"
        )
    _warn_of_findings(done.audit)
    files, copies = output.plural(done.merged, "small file"), output.plural(done.erased, "payload")
    output.report(as_json, vars(done) | {"audit": _as_json(done.audit)}, f"merged {files}; erased {copies}")
    if done.unreadable:
        raise typer.Exit(1)


def sql(
    lake: LakeArgument,
    query: Annotated[
        str, typer.Argument(metavar="QUERY", help="Spark SQL, on entries, logs, findings or a topic.")
    ],
    form: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="By default, a table.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="The Parquet file to write.")
    ] = None,
    schema: Annotated[
        list[str] | None,
        typer.Option(
            "--schema", metavar="TOPIC=FIELDS", help="The type of `data`, as in 'readings=celsius double'."
        ),
    ] = None,
    tables: TablesOption = None,
    master: MasterOption = None,
    remote: RemoteOption = None,
    as_json: JsonOption = False,
    home: UnusedHomeOption = None,
) -> None:
    """Query a lake's verified rows with Spark, auditing first whatever is new."""
    form, schemas = _chosen_format(form, as_json, out), _schemas(schema or [])
    from logferry.spark import auditing, results, views  # noqa: I001 - first, as it says which extra is missing
    from logferry.cli import spark_output

    spark = _starter(master, remote)
    with output.progress("checking rows") as progress:
        audited = auditing.run(spark, lake, tables=tables, progress=progress)
    _warn_of_findings(audited.report)
    result = views.run_query(spark(), audited, query, schemas)
    if out is not None:
        rows = spark_output.as_parquet(*results.batches_of(result), out)
        output.warn(f"wrote {output.plural(rows, 'row')} to {out}")
    elif form is Format.TABLE:
        spark_output.as_table(*results.batches_of(result.limit(spark_output.MAX_TABLE_ROWS + 1)))
    else:
        (spark_output.as_json if form is Format.JSON else spark_output.as_csv)(*results.batches_of(result))


def _starter(master: str | None, remote: str | None) -> Callable[[], "SparkSession"]:
    from pyspark.logger import PySparkLogger

    from logferry.spark import session

    if master and remote:
        raise UsageError("--master and --remote contradict each other")
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).addFilter(logging.Filter("none"))  # they repeat errors, with a trace
    logging.getLogger().addHandler(logging.NullHandler())  # and so does Py4J
    return cache(lambda: session(master, remote=remote))


def _chosen_format(form: Format | None, as_json: bool, out: Path | None) -> Format:
    if as_json and form not in (None, Format.JSON):
        raise UsageError(f"--json and --format {form} contradict each other")
    if as_json:
        form = Format.JSON
    elif form is None:
        form = Format.PARQUET if out and out.suffix.lower() == ".parquet" else Format.TABLE
    if form is Format.PARQUET and out is None:
        raise UsageError("--format parquet needs --out FILE")
    if form is not Format.PARQUET and out is not None:
        raise UsageError("--out is for --format parquet; the other formats go to standard output")
    return form


def _schemas(options: list[str]) -> dict[str, str]:
    schemas = {}
    for option in options:
        topic, _, fields = option.partition("=")
        if not fields.strip():
            raise UsageError(f"--schema takes TOPIC=FIELDS, as in 'readings=celsius double', not {option!r}")
        schemas[topic.strip()] = fields
    return schemas


def _warn_of_findings(report: "Report") -> None:
    if report.total_findings:
        findings = output.plural(report.total_findings, "finding")
        output.warn(
            f"the lake has {findings}, so rows may be missing or withheld; `logferry audit` lists them"
        )


def _as_json(report: "Report") -> dict[str, object]:
    return vars(report) | {"findings": [finding._asdict() for finding in report.findings]}


def _print_report(report: "Report", as_json: bool, known: Container[Finding] = ()) -> None:
    if as_json:
        output.print_json(_as_json(report))
        return
    if report.rebuilt_because:
        output.warn(f"everything was checked again: {report.rebuilt_because}")
    shown = [finding for finding in report.findings if finding not in known][:MAX_FINDINGS_SHOWN]
    if shown:
        output.print_table(("finding", "topic", "author", "seq", "detail"), map(_line, shown))
    if shown and (more := report.total_findings - len(shown)):
        print(f"and {more:,} more, which the table `findings` holds")
    entries, logs = output.plural(report.entries, "entry", "entries"), output.plural(report.logs, "log")
    findings = output.plural(report.total_findings, "finding") if report.total_findings else "no findings"
    print(f"{entries} verified in {logs} ({output.plural(report.checked, 'row')} checked now); {findings}")
    for hub in report.erased_by:
        print(f"payloads are erased lake-wide on the word of the hub {hub}")
    print(f"digest {report.digest}", flush=True)


def _line(finding: Finding) -> tuple[object, ...]:
    seq = finding.seq if finding.last_seq in (None, finding.seq) else f"{finding.seq}-{finding.last_seq}"
    where = finding.file or finding.hub
    detail = f"{finding.detail} ({where})" if where else finding.detail
    return finding.kind, finding.topic, finding.author, seq, detail
