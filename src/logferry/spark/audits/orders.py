"""Finding the hubs' blocks and the authors' losses in the segments, before any table is built on them."""

from collections.abc import Callable, Set
from functools import partial

from pyspark.sql import SparkSession

from logferry.formats import ranges, statements
from logferry.formats.ranges import Ranges
from logferry.formats.statements import Block, Hub, Loss, Unblock
from logferry.formats.topics import is_topic
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.replica.blocks import Order, Pins
from logferry.spark.audits import pipeline, segments
from logferry.spark.audits.outline import Outline
from logferry.spark.audits.resolve import Lost
from logferry.spark.jobs.tasks import Hand, Item, gather
from logferry.spark.tables import parquet
from logferry.spark.tables.inventory import Inventory, Source
from logferry.spark.tables.versions import Version


def published(
    spark: Callable[[], SparkSession], lake: Folder, sources: list[Source], hubs: Set[str]
) -> tuple[set[Order], set[Order]]:
    """The hubs' orders, and anyone's losses. Each stands on its own signature, so a gap or fork lifts no block."""
    items = pipeline.segment_items([source for source in sources if source.topic == statements.TOPIC])
    parts = gather(spark, lake, items, partial(_orders, lake, hubs))
    return {order for found, _ in parts for order in found}, {loss for _, found in parts for loss in found}


def _orders(lake: Folder, hubs: Set[str], hand: Hand) -> tuple[set[Order], set[Order]]:
    orders: set[Order] = set()
    losses: set[Order] = set()
    for _, sources in hand:
        for source, inspection in segments.inspections(lake, sources, lambda _: None, None):
            for log, (entry, _, _, payload, *_) in inspection.copies():
                if payload is None or not (log.author in hubs or b'"loss"' in payload):
                    continue
                statement = statements.decode(payload)
                is_order = log.author in hubs and isinstance(statement, Block | Unblock | Hub)
                if (is_order or isinstance(statement, Loss)) and entry.is_signed():
                    order = Order(
                        log.author,
                        log.number,
                        entry.seq,
                        payload.decode(),
                        is_order and log.author == source.hub,
                    )
                    (orders if is_order else losses).add(order)
    return orders, losses


def losses_in(inventory: Inventory) -> dict[LogPath, Lost]:
    """A blocked key's word counts for nothing."""
    pins = Pins(inventory.blocks)
    found: dict[LogPath, Lost] = {}
    for order in inventory.losses:
        loss = statements.decode(order.text.encode())
        if isinstance(loss, Loss) and order.hub not in pins:
            log = LogPath(loss.topic, order.hub, loss.generation)
            entries, payloads = found.get(log, Lost([], []))
            found[log] = Lost(
                ranges.union([*entries, *loss.entries]), ranges.union([*payloads, *loss.payloads])
            )
    return {log: lost for log, lost in found.items() if is_topic(log.topic) and not log.format.lake_topic}


def holes(
    spark: Callable[[], SparkSession], lake: Folder, folder: Folder, version: Version, pins: Pins
) -> dict[LogPath, Ranges]:
    """The numbers up to each pinned head at which the tables have no entry that leads to it."""
    sizes = version.sizes()
    items = [Item("", [file.name], sizes[file.name]) for file in version.of(parquet.OUTLINES)]
    parts = gather(spark, lake, items, partial(_holes, folder, pins))
    return {log: spans for part in parts for log, spans in part.items() if spans}


def _holes(folder: Folder, pins: Pins, hand: Hand) -> dict[LogPath, Ranges]:
    return {
        log: ranges.without([(1, head.seq)], Outline.decode(note).held)
        for _, (file,) in hand
        for name, note in parquet.rows_of(parquet.read_table(folder, file))
        if (head := pins.head(*(log := LogPath.parse(name)).place))
    }
