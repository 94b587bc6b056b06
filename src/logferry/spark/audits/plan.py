"""How much of the last audit still stands, and so what this one must read. This runs on the driver."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pyspark.sql import SparkSession

from logferry.formats import ranges, statements
from logferry.formats.ranges import Ranges
from logferry.lake import erasures, marker, volumes
from logferry.lake.erasures import Erasures
from logferry.lake.folder import File, Folder
from logferry.lake.logs import LogPath
from logferry.lake.volumes import Library
from logferry.replica import blocks
from logferry.replica.blocks import Order, Pins
from logferry.spark.audits import orders, pipeline
from logferry.spark.audits.digests import Receipt
from logferry.spark.tables.inventory import Inventory, Source, restamped, touching
from logferry.spark.tables.trust import Choice
from logferry.spark.tables.versions import FORMAT, Version


@dataclass
class Plan:
    inventory: Inventory
    erasures: Erasures  # those that count
    sources: list[Source]  # to be read
    is_from_scratch: bool
    because: str | None = None
    forgotten: dict[LogPath, Ranges] = field(default_factory=dict)  # newly


class Pin(NamedTuple):
    """Holds an audit to what an earlier one saw. What has been erased since stays erased."""

    receipt: Receipt
    now: Inventory


@dataclass
class Planner:
    spark: Callable[[], SparkSession]
    lake: Folder
    folder: Folder
    last: Version
    present: dict[str, File]  # the table files
    erasures: Erasures  # all that the lake has
    choice: Choice
    pin: Pin | None = None

    def plan(self, full: bool) -> Plan:
        library, because, heads = Library(self.lake), None, self.pin.receipt.heads if self.pin else None
        if not full and not (because := self._upheaval(library)):
            known = self.last.inventory.opened(library)
            sources = restamped(self.lake, known.sources)
            moved = {old: new for old, new in zip(known.sources, sources, strict=True) if old != new}
            erasing = self._heeded(known)
            forgotten = erasures.load(self.lake, erasing.names - set(known.erasures)).anywhere()
            if not (because := self._doubt(moved, erasing, forgotten)):
                base = replace(known, sources=sources, erasures=sorted(erasing.names))
                inventory = base.extended(library, heads)
                new = inventory.sources[len(sources) :]
                inventory = self._with_blocks(inventory, new)
                because = self._repinned(inventory, new)
                if not because and self._heeded(inventory).names == erasing.names:
                    touched = base.touching(self.lake, forgotten)
                    return Plan(inventory.folded(library), erasing, touched + new, False, None, forgotten)
        inventory = self._with_blocks(self.last.inventory.emptied().extended(library, heads), None)
        erasing = self._heeded(inventory)
        folded = replace(inventory, erasures=sorted(erasing.names)).folded(library)
        return Plan(folded, erasing, inventory.sources, True, because)

    def _heeded(self, inventory: Inventory) -> Erasures:
        blocked, earlier = Pins(inventory.blocks).blocks, set(self.last.inventory.erasures)
        names = erasures.heeded(self.erasures.names, blocked, inventory.trusted(), earlier)
        names = set(self.pin.now.erasures) if self.pin else names
        return self.erasures if names == self.erasures.names else erasures.load(self.lake, names)

    def _with_blocks(self, inventory: Inventory, new: list[Source] | None) -> Inventory:
        """Adds the orders and losses in `new` to those of the last audit, or with None looks for them all."""
        known = self.last.inventory
        marked = marker.founder_of(self.lake) if known.trust.early is None else None
        trust = known.trust.updated(self.choice, marked, inventory.founders)
        inventory = replace(inventory, trust=(trust := self.pin.now.trust if self.pin else trust))
        if (
            new is None or inventory.speakers != known.speakers
        ):  # a new hub's orders may have come before it did
            new, known = inventory.sources_of(self.lake, [statements.TOPIC]), Inventory()
        found, losses = orders.published(self.spark, self.lake, new, inventory.speakers)
        published = self._published(found, new)
        found.update(known.orders)
        if self.pin:
            in_force = self.pin.receipt.in_force(found)
        else:
            in_force = blocks.in_force(found, trust.to_block(found), trust.overruling, published)
        inventory = replace(inventory, published=published)
        return replace(
            inventory, orders=sorted(found), losses=sorted(losses.union(known.losses)), blocks=in_force
        )

    def _published(self, found: set[Order], sources: list[Source]) -> dict[str, float]:
        """By the store's clock. An audit sees each manifest before it is bound, and the tables remember."""
        times = dict(self.last.inventory.published)
        wanted: dict[LogPath, Ranges] = defaultdict(list)
        for order in sorted(order for order in found if order.place not in times):
            ranges.append(wanted[LogPath(statements.TOPIC, order.hub, order.generation)], order.seq)
        holders = sorted(
            (file.modified if (file := self.lake.file(source.manifest)) else 0, source.manifest)
            for source in touching(self.lake, sources, wanted)
        )
        for moment, name in holders:
            segments = [
                each for each in volumes.load(self.lake, name).segments if each.topic == statements.TOPIC
            ]
            for author, number, *span in (span for segment in segments for span in segment.spans):
                for order in found:
                    if order[:2] == (author, number) and span[0] <= order.seq <= span[1]:
                        times.setdefault(order.place, moment)
        return times

    def _repinned(self, inventory: Inventory, new: list[Source]) -> str | None:
        """The tables keep nothing that was set aside, so only the segments can bring it back."""
        if not self.last.inventory.rows:
            return None
        if changed := set(inventory.blocks) ^ set(self.last.inventory.blocks):
            return f"the key {min(Pins(changed).blocks)} was blocked or unblocked"
        if not (new and inventory.blocks):
            return None
        holes = orders.holes(self.spark, self.lake, self.folder, self.last, Pins(inventory.blocks))
        is_filling = touching(self.lake, new, holes)
        return "more of a blocked key's pinned history has arrived" if is_filling else None

    def _upheaval(self, library: Library) -> str | None:
        known, present = self.last.inventory, self.present
        if self.last.format != FORMAT:
            return "the tables are those of an earlier logferry"
        if name := known.changed_manifest(library) or min(
            set(known.erasures) - self.erasures.names, default=""
        ):
            return _changed(self.lake, name)
        stamps = self.last.stamps.items()
        name = next((n for n, stamp in stamps if n not in present or present[n].stamp != stamp), "")
        return _changed(self.folder, name) if name else None

    def _doubt(
        self, moved: dict[Source, Source], erasing: Erasures, forgotten: dict[LogPath, Ranges]
    ) -> str | None:
        """A segment that was sound, and is sound after a rewrite, holds the same rows: its digest says so."""
        if not moved and not forgotten:
            return None
        flawed, topics = self.last.flawed(self.folder), {log.topic for log in forgotten}
        is_any_gone = not all(new.size for new in moved.values())
        for file in sorted(self.last.inventory.moved_files(self.lake)):
            if file in flawed or is_any_gone:
                return _changed(self.lake, file)
        for old, new in moved.items():
            if old.file in flawed or not new.size:
                return _changed(self.lake, old.file)
        if name := min((name for name in flawed if name.split("/")[-2] in topics), default=None):
            return f"payloads were erased, and {self.lake}/{name} has findings"
        name = pipeline.first_flawed(self.spark, self.lake, erasing, [*moved.values()]) if moved else None
        return name and _changed(self.lake, name)


def _changed(folder: Folder, name: str) -> str:
    return f"{folder}/{name} is not as the last audit left it"
