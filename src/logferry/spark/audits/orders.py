"""Finding the hubs' blocks in the segments, before any table is built on them."""

from collections.abc import Callable, Set
from functools import partial

from pyspark.sql import SparkSession

from logferry.errors import LakeError
from logferry.formats import ranges, statements
from logferry.formats.bamboo import Entry
from logferry.formats.ranges import Ranges
from logferry.formats.statements import Block, Unblock
from logferry.lake.erasures import Log
from logferry.lake.folder import Folder, Outage
from logferry.lake.inspection import State
from logferry.replica.blocks import Order, Pins
from logferry.spark.audits import pipeline, segments
from logferry.spark.audits.outline import Outline
from logferry.spark.jobs.tasks import Hand, Item, gather
from logferry.spark.tables import parquet
from logferry.spark.tables.blocks import place_of
from logferry.spark.tables.inventory import Source
from logferry.spark.tables.versions import Version


def published(
    spark: Callable[[], SparkSession], lake: Folder, sources: list[Source], hubs: Set[str]
) -> set[Order]:
    """Each stands on its own signature, so a gap or fork in a hub's log lifts no block."""
    items = pipeline.segment_items([source for source in sources if source.topic == statements.TOPIC])
    work = partial(_orders, lake, {bytes.fromhex(hub) for hub in hubs})
    return set().union(*gather(spark, lake, items, work))


def _orders(lake: Folder, hubs: Set[bytes], hand: Hand) -> set[Order]:
    found = set()
    for _, sources in hand:
        for source, inspection in segments.inspections(lake, sources, lambda _: None, None):
            for generation, entry, _, state, payload in inspection.copies():
                if entry.author not in hubs or payload is None:
                    continue
                text = large_statement(lake, payload.decode(), entry) if state == State.FILE else payload
                if isinstance(statements.decode(text), Block | Unblock) and entry.is_signed():
                    hub = entry.author.hex()
                    found.add(Order(hub, generation, entry.seq, text.decode(), hub == source.hub))
    return found


def large_statement(lake: Folder, name: str, entry: Entry) -> bytes:
    """A payload that lies in a file of its own. Empty unless it is as it was signed."""
    try:
        text = lake.read(name, statements.MAX_STATEMENT_BYTES) or b""
    except Outage:
        raise
    except LakeError:
        return b""
    return text if entry.matches(text) else b""


def holes(
    spark: Callable[[], SparkSession], lake: Folder, folder: Folder, version: Version, pins: Pins
) -> dict[Log, Ranges]:
    """The numbers up to each pinned head at which the tables have no entry that leads to it."""
    sizes = version.sizes()
    items = [Item("", [file.name], sizes[file.name]) for file in version.of(parquet.OUTLINES)]
    parts = gather(spark, lake, items, partial(_holes, folder, pins))
    return {log: spans for part in parts for log, spans in part.items() if spans}


def _holes(folder: Folder, pins: Pins, hand: Hand) -> dict[Log, Ranges]:
    return {
        log: ranges.without([(1, head.seq)], Outline.decode(note).held)
        for _, (file,) in hand
        for name, note in parquet.rows_of(parquet.read_table(folder, file))
        if (head := pins.head(*place_of(log := parquet.parse_log(name))))
    }
