"""Compaction: put tombstones in force, merge small files, and erase payloads from every file."""

import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.lake import erasures, marker, packs, volumes
from logferry.lake.erasures import Erasures
from logferry.lake.folder import File, Folder, Location, is_draft
from logferry.lake.inspection import SegmentFile
from logferry.lake.manifests import hub_of
from logferry.lake.rewriter import Outcome, Rewriter, Stray
from logferry.replica.blocks import Pins
from logferry.replica.erasure import Reach, reach_of
from logferry.spark import arguments
from logferry.spark.audits import digests, doubles, driver, earlier, purge
from logferry.spark.audits.driver import Audited, Progress
from logferry.spark.audits.reports import Questions, Report, parse_keys
from logferry.spark.failures import explained
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Flow, Hand, Item, spark_for
from logferry.spark.tables import parquet, versions
from logferry.spark.tables.inventory import Source, touching
from logferry.spark.tables.trust import Choice

SMALL_BYTES = 4 << 20  # a file below this is merged
PACK_BYTES = 16 << 20

_OUTCOMES = pa.schema({"merged": pa.int64(), "erased": pa.int64(), "unreadable": pa.list_(pa.string())})


@dataclass(frozen=True)
class Compaction:
    """What `compact` merged and erased."""

    merged: int  # small files that were merged into larger ones
    erased: int  # copies of payloads
    unreadable: list[str]  # damaged files, which may still hold forgotten payloads
    untrusted: list[str]  # hubs with tombstones that reach their own copies only
    audit: Report  # of the lake as compaction left it
    doubles: list[str] = field(default_factory=list)  # entries that still have a record which this run erased


def compact(
    spark: SparkSession,
    lake: Location,
    *,
    trust: Iterable[str] = (),
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Compaction:
    """Merge small segments, and erase forgotten payloads for good. Hubs may go on writing meanwhile.

    A hub's tombstones erase its own copies. Those of the founder and the hubs that it appoints erase
    everyone's, even later ones; `trust` names others in their place, and is remembered. A blocked hub's erase
    nothing, unless they were in force before.
    """
    arguments.require_session(spark)
    return run(lambda: spark, lake, trust=trust, tables=tables, progress=progress)


def run(
    spark: Callable[[], SparkSession],
    location: Location,
    *,
    trust: Iterable[str] = (),
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Compaction:
    asked = Questions(trust=Choice(erasers=parse_keys(trust)))
    lake = marker.open_lake(location)
    before = driver.run(spark, location, asked, tables=tables, progress=progress)
    inventory = before.version.inventory
    blocked = Pins(inventory.blocks).blocks
    due, untrusted = _due(
        lake,
        inventory.with_tombstones,
        inventory.trust.to_erase(inventory.orders),
        blocked,
        inventory.erasures,
    )
    heeded = erasures.heeded(
        erasures.listed(lake) | due, blocked, inventory.trusted(), set(inventory.erasures)
    )
    erasing = erasures.load(lake, heeded)
    drafts = {place: _drafts(place) for place in (lake, before.folder)} if erasing.spans else {}

    indexes = {file.name for file in before.version.of(parquet.ORIGINS) if file.topic in erasing.topics}
    with explained(LakeError, "the compaction failed"):
        outliving = doubles.outliving(
            doubles.gatherer(spark, lake), before.folder, indexes, erasing.anywhere()
        )
    for name in sorted(due):  # before anything is erased, so that no audit takes that for damage
        lake.write(name, b"")

    outcomes = []
    if items := _plan(lake, before, erasing):
        work = partial(_rewrite, Rewriter(lake, erasing, _strays(lake, before, erasing)))
        with explained(LakeError, "the compaction failed"):
            session = spark_for(spark, items)
            outcomes = [Outcome(*row) for row in Flow.of(session, lake, items, work, _OUTCOMES).collected(1)]
    volumes.bind(lake)
    digests.bind(lake if tables is None else before.folder)
    after = driver.run(spark, location, tables=tables, progress=progress)
    purge.purge(spark, after, erasing)
    earlier.sweep(after.folder, after.version.inventory.erasures)
    for place, found in drafts.items():
        for draft in found & _drafts(place):  # not written to all this while, so its writer is dead
            place.remove(draft.name)
    unreadable = [name for o in outcomes for name in o.unreadable if name.split("/")[1] in erasing.topics]
    return Compaction(
        sum(outcome.merged for outcome in outcomes),
        sum(outcome.erased for outcome in outcomes),
        sorted([*unreadable, *_orphans(after, erasing)]),
        untrusted,
        after.report,
        outliving,
    )


def _due(
    lake: Folder, manifests: Iterable[str], trusted: set[str], blocked: Container[str], heeded: Container[str]
) -> tuple[set[str], list[str]]:
    """The marks that put new tombstones in force, and the hubs that are left untrusted."""
    in_force, due, untrusted = erasures.listed(lake), set(), set()
    for manifest in manifests:
        hub, is_wide = hub_of(manifest), erasures.name_of(manifest, Reach.EVERYONE) in heeded
        reach = reach_of(
            is_blocked=hub in blocked, is_trusted=hub in trusted, in_force=Reach.EVERYONE if is_wide else None
        )
        if reach is Reach.OWN:
            untrusted.add(hub)
        if reach and (name := erasures.name_of(manifest, reach)) not in in_force:
            due.add(name)
    return due, sorted(untrusted)


def _plan(lake: Folder, audited: Audited, erasing: Erasures) -> list[Item]:
    """An item is some files of one topic, each with its hub, that are to become one."""
    inventory, flawed = audited.version.inventory, audited.version.flawed(audited.folder)
    hubs = inventory.hubs_by_file()
    files = {
        name: file
        for under in ("segments", packs.FOLDER)
        for name, file in lake.files(under).items()
        if name.endswith(".parquet") and name.count("/") == 2 and "/._" not in name  # macOS's attributes
    }
    by_topic: dict[str, list[list[File]]] = defaultdict(lambda: [[]])
    sizes: dict[str, int] = defaultdict(int)
    for name, file in sorted(files.items(), key=lambda item: item[1].modified):
        topic = name.split("/")[1]
        # A file with findings is evidence, and stays where they say that it is.
        if file.size < SMALL_BYTES and name not in flawed and (name in hubs or packs.is_pack(name)):
            if sizes[topic] + file.size > PACK_BYTES:
                by_topic[topic].append([])
                sizes[topic] = 0
            by_topic[topic][-1].append(file)
            sizes[topic] += file.size
    groups = [group for groups in by_topic.values() for group in groups if len(group) > 1]

    topics, merging = erasing.topics, {file.name for group in groups for file in group}
    suspects = {source.file for source in inventory.touching(lake, erasing.anywhere())} | flawed
    suspects |= files.keys() - hubs.keys()  # such as a killed export leaves
    groups += [[files[n]] for n in suspects - merging if n in files and n.split("/")[1] in topics]
    return [
        Item("", [(file.name, hubs.get(file.name, "")) for file in group], sum(file.size for file in group))
        for group in groups
    ]


def _strays(lake: Folder, audited: Audited, erasing: Erasures) -> dict[str, list[Stray]]:
    sources: list[Source] = audited.version.inventory.sources
    published = {source.segment.payload_folder for source in sources if source.payload_files}
    horizon, strays = time.time() - versions.GRACE_SECONDS, defaultdict(list)
    for topic in erasing.topics:
        for name, file in lake.files(f"payloads/{topic}").items():
            folder, _, entry_hash = name.rpartition("/")
            if folder not in published:
                strays[entry_hash].append(Stray(name, file.modified < horizon))
    return dict(strays)


def _orphans(audited: Audited, erasing: Erasures) -> Iterator[str]:
    """Large payloads whose rows are lost, so that nothing says whether they are the forgotten ones."""
    lake, inventory, flawed = audited.lake, audited.version.inventory, audited.version.flawed(audited.folder)
    suspects = [source for source in inventory.sources if source.payload_files and source.file in flawed]
    for source in touching(lake, suspects, erasing.anywhere()):
        named = {(cells.hash or b"").hex() for cells in SegmentFile(lake, source.file).rows}
        yield from (n for n in lake.files(source.segment.payload_folder) if n.rpartition("/")[2] not in named)


def _rewrite(rewriter: Rewriter, hand: Hand) -> Iterator[pa.RecordBatch]:
    return wire.batched((rewriter.rewrite(dict(files)) for _, files in hand), _OUTCOMES, "unreadable")


def _drafts(folder: Folder) -> set[File]:
    """Only a disk has them: an object appears whole."""
    if not folder.is_local:
        return set()
    places = ("segments", "payloads", packs.FOLDER, *purge.TABLES, versions.FOLDER)
    return {file for under in places for file in folder.files(under).values() if is_draft(file.name)}
