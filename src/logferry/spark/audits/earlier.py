"""The tables as an earlier audit saw them: the same audit once more, of that one's manifests, in a folder apart."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from hashlib import blake2b

from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.formats import ranges
from logferry.lake import erasures, segments
from logferry.lake.folder import Folder, Location
from logferry.lake.inspection import SegmentFile, position_of
from logferry.lake.logs import LogPath
from logferry.spark import arguments
from logferry.spark.audits import digests, doubles, driver
from logferry.spark.audits.driver import Audited, Progress
from logferry.spark.audits.outline import Outline
from logferry.spark.audits.plan import Pin
from logferry.spark.audits.reports import Questions
from logferry.spark.tables import parquet

FOLDER = "at"
KEPT_SECONDS = 7 * 86_400

logger = logging.getLogger("logferry")


def run(
    spark: Callable[[], SparkSession],
    location: Location,
    asked: Questions,
    at: str | None,
    partial: bool,
    *,
    tables: Location | None = None,
    progress: Progress | None = None,
) -> Audited:
    """Audits what is new in any case, so that later erasures and blocks are known."""
    arguments.require(at, str | None, "`at` is a digest as text")
    digest = None if at is None else digests.parse(at)
    now = driver.run(spark, location, asked, tables=tables, progress=progress)
    if digest is None or digest == now.report.digest:
        return now
    if (receipt := digests.find(digest, (now.lake, now.folder))) is None:
        raise LakeError(
            f"{now.lake} has no record of the audit {digest}: it was rolled back, or is another lake"
        )
    inventory = now.version.inventory
    place = now.folder.child(f"{FOLDER}/{_state(inventory.erasures)}/{digest}")
    if twins := now.folder.read(doubles.NAME):
        place.write(doubles.NAME, twins)
    named = Questions(time_fields=receipt.time_fields)
    then = driver.run(
        spark, location, named, tables=place.url, progress=progress, pin=Pin(receipt, inventory)
    )
    for author, count in sorted(_blocked_since(then, now).items()):
        logger.warning(
            "since the audit %s, a block has set aside %s of the entries by %s; this result still has them",
            digest,
            f"{count:,}",
            author,
        )
    erased = {
        topic: f"since the audit {digest}, the payloads of {count:,} of the entries of {topic} have been erased"
        for topic, count in _erased_since(then, set(inventory.erasures).difference(receipt.erasures)).items()
    }
    for text in erased.values() if partial else ():  # or else a query that needs them is refused
        logger.warning("%s", text)
    return replace(then, report=replace(then.report, digest=digest), erased=erased)


def sweep(folder: Folder, in_force: Iterable[str]) -> None:
    """Remove the copies that may hold what has been erased since they were made, and the old ones."""
    made: dict[str, float] = defaultdict(float)
    for name, file in folder.files(FOLDER).items():
        if len(parts := name.split("/")) > 3 and len(parts[1]) == len(parts[2]) == 32:
            copy = "/".join(parts[:3])
            made[copy] = max(made[copy], file.modified)
    for copy, modified in made.items():
        if copy.split("/")[1] != _state(in_force) or modified < time.time() - KEPT_SECONDS:
            folder.remove_all(copy)


def outlines(audited: Audited, authors: Container[str]) -> dict[LogPath, Outline]:
    return {
        log: Outline.decode(note)
        for file in audited.version.of(parquet.OUTLINES)
        for name, note in parquet.rows_of(parquet.read_table(audited.folder, file.name))
        if (log := LogPath.parse(name)).author in authors
    }


def _state(in_force: Iterable[str]) -> str:
    return blake2b(repr(sorted(in_force)).encode(), digest_size=16).hexdigest()


def _blocked_since(then: Audited, now: Audited) -> Counter[str]:
    if then.version.inventory.blocks == now.version.inventory.blocks:
        return Counter()
    later, counts = outlines(now, now.report.blocked), Counter[str]()
    for log, outline in outlines(then, now.report.blocked).items():
        kept = later.get(log, Outline())
        gone = ranges.without(outline.served(), kept.served())
        counts[log.shown_author] += ranges.size(gone) + (outline.rivals if kept.fork is None else 0)
    return +counts


def _erased_since(then: Audited, names: set[str]) -> Counter[str]:
    """A segment still says which of its rows were published with a payload."""
    spans, counts = erasures.load(then.lake, names).anywhere(), Counter[str]()
    held = outlines(then, {log.author for log in spans})
    bare = {}
    for log in spans.keys() & held.keys():
        strands = held[log].all_strands()
        lacking = ranges.union(span for each in strands for span in ranges.without(each.served, each.filled))
        bare[log] = ranges.common(spans[log], lacking)
    sources, found = then.version.inventory.touching(then.lake, bare), set()
    for name in {source.file for source in sources}:
        rows = SegmentFile(then.lake, name).rows
        for source in (source for source in sources if source.file == name):
            for cells in rows[source.start : source.start + source.rows]:
                path, seq = position_of(source.topic, cells)
                if path and cells.presence != segments.ABSENT and ranges.holds(bare.get(path, []), seq):
                    found.add((path, seq))
    counts.update(log.topic for log, _ in found)
    # A record also goes from the entry that signed it again, even if the erased entry came after that audit.
    for log, twins in doubles.Erased.load(then.folder).spans().items():
        if log in held and not counts[log.topic] and any(each[:2] == log[:2] for each in spans):
            counts[log.topic] += ranges.size(ranges.common(twins, held[log].served()))
    return +counts
