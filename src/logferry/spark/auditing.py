"""One audit, from the driver's side: see what is new, run the jobs, and switch the tables."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.formats.keys import parse_public_key
from logferry.lake import erasures, marker
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder, Location
from logferry.spark import digests, duckdb, meter, versions
from logferry.spark.failures import explained
from logferry.spark.inventory import Inventory, restamped
from logferry.spark.p2panda import auditing as p2panda
from logferry.spark.pipeline import Pipeline
from logferry.spark.planning import Plan, Planner
from logferry.spark.tables import (
    ENTRIES,
    FINDINGS,
    LAKE_FINDINGS,
    LOGS,
    OUTLINES,
    ROW_FINDINGS,
    TableWriter,
    Written,
    read_table,
    rows_of,
)
from logferry.spark.versions import Disturbed, Version

MAX_FINDINGS = 1000  # in a report; the `findings` table has them all

Progress = Callable[[int, int], None]

_ATTEMPTS = 4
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
    erased_by: list[str]  # the hubs whose tombstones count for the whole lake


@dataclass(frozen=True)
class Audited:
    lake: Folder
    folder: Folder
    version: Version
    report: Report


def audit(
    spark: SparkSession,
    lake: Location,
    *,
    full: bool = False,
    expect: str | None = None,
    trust: Iterable[str] | None = None,
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify what is new in a lake, or with `full` all of it, and bring its tables up to date.

    `expect` is the digest of an earlier audit, whose manifests must all still be there. `trust` lists the
    only hubs whose tombstones may have erased other hubs' copies. `tables` is where the tables are kept, by
    default inside the lake. `progress` hears the rows done and their total.
    """
    return run(
        lambda: spark, lake, full=full, expect=expect, trust=trust, tables=tables, progress=progress
    ).report


def run(
    spark: Callable[[], SparkSession],
    location: Location,
    *,
    full: bool = False,
    expect: str | None = None,
    trust: Iterable[str] | None = None,
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Audited:
    """Asks for Spark only if there are rows to check."""
    expect = None if expect is None else digests.parse(expect)
    trusted = None if trust is None else parse_keys(trust)
    lake, folder = places(location, tables)
    receipts = lake if tables is None else folder
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with explained(LakeError, "the audit failed"):
                version, plan = _Attempt(spark, lake, folder, receipts, progress).run(full)
                operations = p2panda.audit(spark, lake, folder, full)
            break
        except Disturbed:
            if not attempts_left:
                raise
    checked = operations + sum(source.rows for source in plan.sources)
    try:
        _mend_companions(receipts, folder, version)
    except LakeError:
        if checked:  # or else this may be a reader who has no right to write
            raise
    report = report_on(lake, folder, version, expect, trusted)
    return Audited(lake, folder, version, replace(report, checked=checked, rebuilt_because=plan.because))


def places(location: Location, tables: Location | None) -> tuple[Folder, Folder]:
    """The lake, and the folder of its tables."""
    lake = marker.open_lake(location)
    return lake, lake.child("tables") if tables is None else Folder(tables)


def parse_keys(keys: Iterable[str]) -> set[str]:
    return {parse_public_key(key).hex() for key in ([keys] if isinstance(keys, str) else keys)}


def report_on(
    lake: Folder, folder: Folder, version: Version, expect: str | None, trust: Iterable[str] | None
) -> Report:
    p2panda_folder, other = p2panda.latest(folder)
    inventory = p2panda.joined(version.inventory, other.inventory)
    erased_by = erasures.trusted_in(inventory.erasures)
    found = digests.check(digests.parse(expect), inventory, (lake, folder)) if expect else []
    if trust is not None:
        trusted = parse_keys(trust)
        detail = "other hubs' payloads were erased on the word of a hub that you did not name"
        found += [Finding(Kind.UNTRUSTED, detail, hub=hub) for hub in erased_by if hub not in trusted]
    some = _some_findings(folder, version) + _some_findings(p2panda_folder, other)
    return Report(
        entries=version.rows(ENTRIES) + other.rows(ENTRIES),
        logs=version.rows(LOGS) + other.rows(LOGS),
        findings=(found + sorted(some, key=lambda finding: _ORDER[finding.kind]))[:MAX_FINDINGS],
        total_findings=len(found) + version.rows(*FINDINGS) + other.rows(*FINDINGS),
        checked=0,
        digest=digests.digest_of(inventory),
        rebuilt_because=None,
        erased_by=erased_by,
    )


class _Attempt:
    def __init__(
        self,
        spark: Callable[[], SparkSession],
        lake: Folder,
        folder: Folder,
        receipts: Folder,
        progress: Progress | None,
    ) -> None:
        self._spark, self._lake, self._folder = spark, lake, folder
        self._receipts, self._progress = receipts, progress
        self._last = versions.latest(folder)
        self._present = versions.derived_files(folder)
        self._in_force = erasures.listed(lake)
        self._erasures = erasures.load(lake, self._in_force)

    def run(self, full: bool) -> tuple[Version, Plan]:
        """Raises `Disturbed` where a compaction may have spoiled the result."""
        last, folder, plan = self._last, self._folder, None
        try:
            plan = Planner(self._spark, self._lake, folder, last, self._present, self._erasures).plan(full)
            if not plan.is_from_scratch and plan.inventory == last.inventory and last.number:
                return last, plan
            _keep_receipt(self._receipts, folder, plan.inventory)
            files = self._files(plan)
        except Exception as error:
            is_purged = last.files.keys() & self._present.keys() - versions.derived_files(folder).keys()
            if is_purged or (plan and restamped(self._lake, plan.sources) != plan.sources):
                raise Disturbed(
                    f"files of {self._lake} keep changing during the audit; run it again"
                ) from error
            raise
        self._check_undisturbed(plan, [file for name, file in files.items() if name not in last.files])
        version = Version(last.number + 1, plan.inventory, files, {} if plan.is_from_scratch else last.stamps)
        _switch_to(folder, version)
        return version, plan

    def _files(self, plan: Plan) -> dict[str, Written]:
        last, folder = self._last, self._folder
        kept = {} if plan.is_from_scratch else last.files
        files = {name: file for name, file in kept.items() if file.table != LAKE_FINDINGS}
        heights = last.of(OUTLINES) if plan.is_from_scratch else []
        if not plan.sources and not heights:
            return files
        spark, sizes = self._spark(), last.sizes()
        with meter.watched(folder, self._progress, sum(source.rows for source in plan.sources)) as meters:
            pipeline = Pipeline(spark, self._lake, folder, meters, sizes, self._erasures, plan.forgotten)
            return pipeline.run(Version(files=files), plan.sources, heights, plan.inventory.hubs_by_topic())

    def _check_undisturbed(self, plan: Plan, written: list[Written]) -> None:
        """A segment that was merged away under us looks lost, and a payload that was erased looks damaged."""
        is_alarmed = any(file.table == ROW_FINDINGS for file in written)
        has_moved = is_alarmed and restamped(self._lake, plan.sources) != plan.sources
        if has_moved or erasures.listed(self._lake) != self._in_force:
            for file in written:
                self._folder.remove(file.name)
            raise Disturbed(f"segments of {self._lake} keep changing during the audit; run it again")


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
    with suppress(LakeError):  # the next audit tries again
        versions.sweep(folder, version, present)


def _mend_companions(receipts: Folder, folder: Folder, version: Version) -> None:
    """After every audit, since the one that switched the tables may have been killed before this."""
    other_folder, other = p2panda.latest(folder)
    digests.mend_receipt(receipts, p2panda.joined(version.inventory, other.inventory))
    if not versions.is_superseded(folder, version):
        duckdb.mend_script(folder, [(folder, version), (other_folder, other)])


def _some_findings(folder: Folder, version: Version) -> list[Finding]:
    """A share from each kind of table, so that a flood of damaged rows cannot push out a fork."""
    found: list[Finding] = []
    for table in FINDINGS:
        rows = (row for file in version.of(table) for row in rows_of(read_table(folder, file.name)))
        found += map(Finding._make, islice(rows, MAX_FINDINGS))
    return sorted(found, key=lambda f: (_ORDER[f.kind], f.topic or "", f.author or "", f.seq or 0, str(f)))
