"""The driver's side. p2panda's tables have a folder and versions of their own, and are made whole on any change.

segments -> read -> (shuffle by log) -> check -> (shuffle by document) -> reduce
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import cbor2
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from logferry.errors import LakeError
from logferry.formats.p2panda import records
from logferry.lake import manifests
from logferry.lake.folder import File, Folder
from logferry.lake.manifests import DOCUMENTS
from logferry.lake.p2panda import FOLDER
from logferry.replica.blocks import Order, Pins
from logferry.spark.jobs import wire
from logferry.spark.jobs.tasks import Item, deal, task_count
from logferry.spark.p2panda.reducer import Reducer
from logferry.spark.p2panda.verify import DEFINITION, ROWS, Copy, check_logs, read_copies
from logferry.spark.tables import versions
from logferry.spark.tables.inventory import Inventory, Source
from logferry.spark.tables.parquet import LAKE_FINDINGS, TableWriter, Written
from logferry.spark.tables.versions import Version

MAX_DEFINITIONS = 200_000  # operations; they pass through the driver

_TASK_BYTES = 1 << 20  # of segments; less does not pay for starting a task


def audit(
    spark: Callable[[], SparkSession], lake: Folder, tables: Folder, full: bool, blocks: list[Order]
) -> int:
    """Returns the number of rows checked."""
    part, folder = lake.child(FOLDER), tables.child(FOLDER)
    last, listed = versions.latest(folder), manifests.listed(part)
    if not (listed or last.number):
        return 0
    inventory = replace(last.inventory.emptied().extended(part, listed), blocks=blocks)
    present = _derived_files(folder)
    is_intact = all(name in present and present[name].stamp == last.stamps[name] for name in last.files)
    if inventory == last.inventory and is_intact and not full:
        return 0
    files = _run(spark(), lake, folder, inventory.sources, Pins(blocks)) if inventory.sources else []
    writer = TableWriter(folder)
    for finding in inventory.findings():
        writer.add(LAKE_FINDINGS, finding._replace(file=f"{FOLDER}/{finding.file}"))
    version = Version(last.number + 1, inventory, {file.name: file for file in files + writer.close()})
    present = _derived_files(folder)
    versions.commit(folder, version, present)
    with suppress(LakeError):  # the next audit tries again
        versions.sweep(folder, version, present)
    return inventory.rows


def latest(tables: Folder) -> tuple[Folder, Version]:
    folder = tables.child(FOLDER)
    return folder, versions.latest(folder)


def joined(native: Inventory, own: Inventory) -> Inventory:
    """So that one digest pins the manifests of both."""
    return replace(
        native,
        stamps=native.stamps | {f"{FOLDER}/{name}": stamp for name, stamp in own.stamps.items()},
        heads=native.heads | {f"{FOLDER}/{name}" for name in own.heads},
    )


def _derived_files(folder: Folder) -> dict[str, File]:
    return versions.derived_files(folder) | versions.derived_files(folder, [DOCUMENTS])


def _run(
    spark: SparkSession, lake: Folder, folder: Folder, sources: list[Source], pins: Pins
) -> list[Written]:
    items = [Item("segment", source, source.size) for source in sources]
    tasks = task_count(spark, sum(source.size for source in sources) // _TASK_BYTES)
    verified = (
        deal(spark, lake, items, partial(read_copies, lake.child(FOLDER)), ROWS)
        .repartition(tasks, "key")
        .sortWithinPartitions("key", "kind")
        .mapInArrow(partial(check_logs, pins), from_arrow_schema(ROWS))
        .persist()
    )
    try:
        found = (
            verified.where(F.col("kind") == DEFINITION).select("data").limit(MAX_DEFINITIONS + 1).collect()
        )
        if len(found) > MAX_DEFINITIONS:
            raise LakeError(f"the lake's p2panda schemas take more than {MAX_DEFINITIONS:,} operations")
        copies = (Copy(*cbor2.loads(row.data)) for row in found)
        definitions = records.grounded(records.decode(copy.entry, copy.operation) for copy in copies)
        notes = (
            verified.repartition(tasks, "key")
            .sortWithinPartitions("key")
            .mapInArrow(Reducer(folder, definitions), from_arrow_schema(wire.NOTES))
            .collect()
        )
    finally:
        verified.unpersist()
    return [wire.noted_file(bytes(row.note)) for row in notes]
