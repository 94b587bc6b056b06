"""One audit, from the driver's side: see what is new, run the jobs, and switch the tables."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.lake import manifests, marker
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import File, Folder, Location
from logferry.spark import digests, duckdb, meter, versions
from logferry.spark.failures import explained
from logferry.spark.inventory import Inventory
from logferry.spark.pipeline import Pipeline
from logferry.spark.tables import (
    ENTRIES,
    FINDINGS,
    LAKE_FINDINGS,
    LOGS,
    OUTLINES,
    TableWriter,
    read_table,
    rows_of,
)
from logferry.spark.versions import Version

MAX_FINDINGS = 1000  # in a report; the `findings` table has them all

Progress = Callable[[int, int], None]

_ORDER = {kind.value: rank for rank, kind in enumerate(Kind)}


@dataclass(frozen=True)
class Report:
    entries: int  # verified rows in the whole lake
    logs: int
    findings: list[Finding]  # at most 1,000 of them
    total_findings: int
    checked: int  # rows of segments that this audit read
    digest: str
    rebuilt_because: str | None  # why this audit could not build on the one before


@dataclass(frozen=True)
class Audited:
    folder: Folder
    version: Version
    report: Report


def audit(
    spark: SparkSession,
    lake: Location,
    *,
    full: bool = False,
    expect: str | None = None,
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify what is new in a lake, or with `full` all of it, and bring its tables up to date.

    `expect` is the digest of an earlier audit, whose manifests must all still be there. `tables` is where
    the tables are kept, by default inside the lake. `progress` hears the rows done and their total.
    """
    return run(lambda: spark, lake, full=full, expect=expect, tables=tables, progress=progress).report


def run(
    spark: Callable[[], SparkSession],
    location: Location,
    *,
    full: bool = False,
    expect: str | None = None,
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Audited:
    """Asks for Spark only if there are rows to check."""
    expect = None if expect is None else digests.parse(expect)
    lake = marker.open_lake(location)
    folder = lake.child("tables") if tables is None else Folder(tables)
    last = versions.latest(folder)
    present, listed = versions.derived_files(folder), manifests.listed(lake)
    change = None if full else _first_change(lake, listed, folder, last, present)
    base = Version(last.number, last.inventory.emptied()) if full or change else last
    inventory = base.inventory.extended(lake, listed)
    sources = inventory.sources[len(base.inventory.sources) :]
    checked = sum(source.rows for source in sources)

    version = last
    if base is not last or inventory != last.inventory or not last.number:
        _keep_receipt(lake if tables is None else folder, folder, inventory)
        files = {name: file for name, file in base.files.items() if file.table != LAKE_FINDINGS}
        heights = [] if base is last else last.of(OUTLINES)
        if sources or heights:
            session, sizes = spark(), {name: file.size for name, file in present.items()}
            with meter.watched(folder, progress, checked) as meters, explained(LakeError, "the audit failed"):
                pipeline = Pipeline(session, lake, folder, meters, sizes)
                files = pipeline.run(Version(files=files), sources, heights, inventory.hubs_by_topic())
        version = Version(last.number + 1, inventory, files, base.stamps)
        _switch_to(folder, version)

    rollbacks = digests.check(expect, inventory, (lake, folder)) if expect else []
    report = Report(
        version.rows(ENTRIES),
        version.rows(LOGS),
        (rollbacks + _some_findings(folder, version))[:MAX_FINDINGS],
        len(rollbacks) + version.rows(*FINDINGS),
        checked,
        digests.digest_of(inventory),
        change and f"{change} is not as the last audit left it",
    )
    return Audited(folder, version, report)


def _first_change(
    lake: Folder, listed: dict[str, File], folder: Folder, last: Version, present: dict[str, File]
) -> str | None:
    if name := last.inventory.first_change(lake, listed):
        return f"{lake}/{name}"
    changed = (n for n, stamp in last.stamps.items() if n not in present or present[n].stamp != stamp)
    return next((f"{folder}/{name}" for name in changed), None)


def _keep_receipt(place: Folder, folder: Folder, inventory: Inventory) -> None:
    """The first write of an audit, so it also finds out early that it may not write."""
    try:
        digests.keep_receipt(place, inventory)
    except LakeError as error:
        hint = (
            ""
            if place is folder
            else ". To audit a read-only lake, name a place for its tables: --tables DIR"
        )
        raise LakeError(f"{error}{hint}") from error


def _switch_to(folder: Folder, version: Version) -> None:
    writer = TableWriter(folder)
    for finding in version.inventory.findings():
        writer.add(LAKE_FINDINGS, finding)
    version.files |= {file.name: file for file in writer.close()}
    present = versions.derived_files(folder)
    versions.commit(folder, version, present)
    if versions.is_superseded(folder, version):
        return
    duckdb.write_script(folder, version)
    with suppress(LakeError):  # the next audit tries again
        versions.sweep(folder, version, present)


def _some_findings(folder: Folder, version: Version) -> list[Finding]:
    """A share from each kind of table, so that a flood of damaged rows cannot push out a fork."""
    found: list[Finding] = []
    for table in FINDINGS:
        rows = (row for file in version.of(table) for row in rows_of(read_table(folder, file.name)))
        found += map(Finding._make, islice(rows, MAX_FINDINGS))
    return sorted(found, key=lambda f: (_ORDER[f.kind], f.topic or "", f.author or "", f.seq or 0, str(f)))
