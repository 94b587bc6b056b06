"""One audit, from the driver's side: see what is new, run the jobs, and switch the tables."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

from pyspark.sql import SparkSession

from logferry.errors import InputError, LakeError
from logferry.lake import erasures, marker
from logferry.lake.folder import Folder, Location
from logferry.replica.blocks import Pins
from logferry.spark import arguments
from logferry.spark.audits import digests, forks, orders, topics
from logferry.spark.audits.pipeline import Pipeline
from logferry.spark.audits.plan import Pin, Plan, Planner
from logferry.spark.audits.reports import Questions, Report, RosterFile, report_on
from logferry.spark.audits.resolve import Resolver
from logferry.spark.failures import explained
from logferry.spark.jobs import meter
from logferry.spark.tables import delta, duckdb, versions
from logferry.spark.tables.data import Typing
from logferry.spark.tables.inventory import restamped
from logferry.spark.tables.parquet import LAKE_FINDINGS, OUTLINES, ROW_FINDINGS, Written
from logferry.spark.tables.versions import Disturbed, Version
from logferry.spark.tables.writer import TableWriter

Progress = Callable[[int, int], None]

_ATTEMPTS = 4


@dataclass(frozen=True)
class Audited:
    lake: Folder
    folder: Folder
    version: Version
    report: Report
    erased: dict[str, str] = field(default_factory=dict)  # by topic, what an earlier audit's tables have lost


def audit(
    spark: SparkSession,
    lake: Location,
    *,
    full: bool = False,
    expect: str | None = None,
    trust: Iterable[str] | None = None,
    roster: RosterFile | None = None,
    through: str | date | None = None,
    accept_forks: bool = False,
    event_time: Mapping[str, str] | None = None,
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Report:
    """Verify what is new in a lake, or with `full` all of it, and bring its tables up to date.

    `expect` is the digest of an earlier audit, whose manifests must all still be there. `trust` lists the
    only hubs whose blocks and erasures count from now on, in place of the founder's choice. `roster` is a CSV
    file of devices, each of which must show that all its data `through` that time or day is in. `tables` is
    where the tables are kept, by default inside the lake. `progress` hears the rows done and their total.
    `accept_forks` marks the branches known so far as seen, so that from now on only a new one is a finding.
    `event_time` names, by topic, the field that holds a record's own time. It is remembered.
    """
    if spark is not None:  # an audit with little to verify needs none
        arguments.require_session(spark)
    asked = Questions.parse(expect, trust, roster, through, event_time)
    return run(
        lambda: spark,
        lake,
        asked,
        full=full,
        accept_forks=accept_forks,
        tables=tables,
        progress=progress,
    ).report


def run(
    spark: Callable[[], SparkSession],
    location: Location,
    asked: Questions = Questions(),  # noqa: B008 (immutable)
    *,
    full: bool = False,
    accept_forks: bool = False,
    tables: Location | None = None,
    progress: Progress | None = None,
    pin: Pin | None = None,
) -> Audited:
    """Asks for Spark only if there is much to do."""
    arguments.require(progress, Callable | None, "`progress` is a function")
    lake, folder = places(location, tables)
    receipts = lake if tables is None else folder
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with explained(LakeError, "the audit failed"):
                version, plan = _Attempt(spark, lake, folder, receipts, progress).run(full, asked, pin)
            break
        except Disturbed:
            if not attempts_left:
                raise
    checked = sum(source.rows for source in plan.sources)
    addresses = {}
    try:
        addresses = delta.mend(folder, version)
        _mend_companions(receipts, folder, version)
    except LakeError:
        if checked:  # or else this may be a reader who has no right to write
            raise
    if accept_forks:
        forks.accept(folder, version)
    report = report_on(spark, lake, folder, version, asked)
    report = replace(report, checked=checked, rebuilt_because=plan.because, topics=addresses)
    return Audited(lake, folder, version, report)


def places(location: Location, tables: Location | None) -> tuple[Folder, Folder]:
    """The lake, and the folder of its tables."""
    lake = marker.open_lake(location)
    return lake, lake.child("tables") if tables is None else Folder(tables)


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

    def run(self, full: bool, asked: Questions, pin: Pin | None) -> tuple[Version, Plan]:
        """Raises `Disturbed` where a compaction may have spoiled the result."""
        last, folder, plan = self._last, self._folder, None
        time_fields = {
            topic: name for topic, name in {**last.time_fields, **asked.time_fields}.items() if name
        }
        try:
            plan = Planner(
                self._spark, self._lake, folder, last, self._present, self._erasures, asked.trust, pin
            ).plan(full)
            is_same = (plan.inventory, time_fields) == (last.inventory, last.time_fields)
            if not plan.is_from_scratch and is_same and last.number:
                return last, plan
            _keep_receipt(self._receipts, folder, Version(0, plan.inventory, time_fields=time_fields))
            base = Version() if plan.is_from_scratch else last
            version = Version(
                last.number + 1, plan.inventory, self._files(plan), base.stamps, time_fields=time_fields
            )
            topics.tabulate(self._spark, self._lake, folder, base, version)
        except Exception as error:
            is_purged = last.files.keys() & self._present.keys() - versions.derived_files(folder).keys()
            if is_purged or (plan and restamped(self._lake, plan.sources) != plan.sources):
                raise Disturbed(
                    f"files of {self._lake} keep changing during the audit; run it again"
                ) from error
            raise
        self._require_undisturbed(plan, [f for name, f in version.files.items() if name not in last.files])
        _require_times(version, {} if pin else asked.time_fields)
        _switch_to(folder, version)
        return version, plan

    def _files(self, plan: Plan) -> dict[str, Written]:
        last, folder = self._last, self._folder
        kept = {} if plan.is_from_scratch else last.files
        files = {name: file for name, file in kept.items() if file.table != LAKE_FINDINGS}
        heights = last.of(OUTLINES) if plan.is_from_scratch else []
        if not plan.sources and not heights:
            return files
        spark, sizes = self._spark, last.sizes()
        with meter.watched(folder, self._progress, sum(source.rows for source in plan.sources)) as meters:
            pins = Pins(plan.inventory.blocks)
            resolver = Resolver(folder, plan.inventory.hubs_by_topic(), orders.losses_in(plan.inventory))
            pipeline = Pipeline(
                spark, self._lake, folder, meters, sizes, plan.erasures, plan.forgotten, pins, resolver
            )
            return pipeline.run(Version(files=files), plan.sources, heights)

    def _require_undisturbed(self, plan: Plan, written: list[Written]) -> None:
        """A segment that was merged away under us looks lost, and a payload that was erased looks damaged."""
        is_alarmed = any(file.table == ROW_FINDINGS for file in written)
        has_moved = is_alarmed and restamped(self._lake, plan.sources) != plan.sources
        if has_moved or erasures.listed(self._lake) != self._in_force:
            for file in written:
                self._folder.remove(file.name)
            raise Disturbed(f"segments of {self._lake} keep changing during the audit; run it again")


def _require_times(version: Version, named: Mapping[str, str]) -> None:
    for topic, name in named.items():
        if name and not (topic in version.types and Typing.decode(version.types[topic]).time):
            raise InputError(f"{topic} has no field {name!r} whose values are times, or numbers since 1970")


def _keep_receipt(place: Folder, folder: Folder, version: Version) -> None:
    """The first write of an audit, so it also finds out early that it may not write."""
    try:
        digests.keep_receipt(place, version)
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
    digests.mend_receipt(receipts, version)
    if not versions.is_superseded(folder, version):
        duckdb.mend_script(folder, version)
