"""How much of the last audit still stands, and so what this one must read. This runs on the driver."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pyspark.sql import SparkSession

from logferry.lake import erasures, manifests
from logferry.lake.erasures import Erasures, Log
from logferry.lake.folder import File, Folder
from logferry.lake.ranges import Ranges
from logferry.spark import pipeline
from logferry.spark.inventory import Inventory, Source, restamped
from logferry.spark.versions import Version


@dataclass
class Plan:
    inventory: Inventory
    sources: list[Source]  # to be read
    is_from_scratch: bool
    because: str | None = None
    forgotten: dict[Log, Ranges] = field(default_factory=dict)  # newly


@dataclass
class Planner:
    spark: Callable[[], SparkSession]
    lake: Folder
    folder: Folder
    last: Version
    present: dict[str, File]  # the table files
    erasures: Erasures

    def plan(self, full: bool) -> Plan:
        listed, known = manifests.listed(self.lake), self.last.inventory
        names, because = sorted(self.erasures.names), None
        if not full and not (because := self._upheaval(listed)):
            sources = restamped(self.lake, known.sources)
            moved = {old: new for old, new in zip(known.sources, sources, strict=True) if old != new}
            forgotten = erasures.load(self.lake, self.erasures.names - set(known.erasures)).anywhere()
            if not (because := self._doubt(moved, forgotten)):
                base = replace(known, sources=sources, erasures=names)
                inventory = base.extended(self.lake, listed)
                again = base.touching(self.lake, forgotten)
                return Plan(inventory, again + inventory.sources[len(sources) :], False, None, forgotten)
        inventory = replace(known.emptied(), erasures=names).extended(self.lake, listed)
        return Plan(inventory, inventory.sources, True, because)

    def _upheaval(self, listed: dict[str, File]) -> str | None:
        known, present = self.last.inventory, self.present
        if name := known.changed_manifest(listed) or min(
            set(known.erasures) - self.erasures.names, default=""
        ):
            return _changed(self.lake, name)
        stamps = self.last.stamps.items()
        name = next((n for n, stamp in stamps if n not in present or present[n].stamp != stamp), "")
        return _changed(self.folder, name) if name else None

    def _doubt(self, moved: dict[Source, Source], forgotten: dict[Log, Ranges]) -> str | None:
        """A segment that was sound, and is sound after a rewrite, holds the same rows: its digest says so."""
        if not moved and not forgotten:
            return None
        flawed, topics = self.last.flawed(self.folder), {topic for topic, _, _ in forgotten}
        for old, new in moved.items():
            if old.file in flawed or not new.size:
                return _changed(self.lake, old.file)
        if name := min((name for name in flawed if name.split("/")[1] in topics), default=None):
            return f"payloads were erased, and {self.lake}/{name} has findings"
        name = (
            pipeline.first_flawed(self.spark(), self.lake, self.erasures, [*moved.values()])
            if moved
            else None
        )
        return name and _changed(self.lake, name)


def _changed(folder: Folder, name: str) -> str:
    return f"{folder}/{name} is not as the last audit left it"
