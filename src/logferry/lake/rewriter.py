"""Merging the files of segments, and erasing payloads from them. Neither changes what a manifest signed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from logferry.lake import packs, segments
from logferry.lake.erasures import EVERYONE, Erasures
from logferry.lake.folder import Folder
from logferry.lake.inspection import SegmentFile, position_of
from logferry.lake.manifests import Segment
from logferry.lake.packs import Member
from logferry.lake.segments import Cells


class Stray(NamedTuple):
    """A large payload that no manifest has published."""

    file: str
    is_abandoned: bool  # or else a hub may be about to publish it


class Outcome(NamedTuple):
    merged: int = 0  # files
    erased: int = 0  # copies of payloads
    unreadable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rewriter:
    lake: Folder
    erasures: Erasures
    strays: dict[str, list[Stray]] = field(default_factory=dict)  # by the entry's hash

    def rewrite(self, files: dict[str, str]) -> Outcome:
        """Erase from each file, and make one of them all. Each comes with its hub, where that is known."""
        topic = next(iter(files)).split("/")[1]
        parts: dict[Member, list[Cells]] = {}
        read, unreadable, erased, is_changed = [], [], 0, False
        for name, hub in files.items():
            file = SegmentFile(self.lake, name)
            members = self._members(file, hub)
            if not file.is_intact or not members:
                unreadable += [name] if self.lake.file(name) else []
                continue
            read.append(name)
            start = 0
            for member in members:
                rows = parts[member] = file.rows[start : start + member.rows]
                start += member.rows
                for index in self._doomed(topic, member, rows):
                    erased += self._remove_files(topic, member, rows[index])
                    if rows[index].payload is not None:
                        rows[index] = rows[index]._replace(payload=None)
                        erased, is_changed = erased + 1, True
        if len(read) > 1 or is_changed:
            self._replace(topic, read, parts)
        return Outcome(len(read) if len(read) > 1 else 0, erased, tuple(unreadable))

    def _members(self, file: SegmentFile, hub: str) -> list[Member]:
        if packs.is_pack(file.name):
            members = packs.members_of(self.lake, file.name)
            return members if sum(member.rows for member in members) == len(file.rows) else []
        digest = file.name.rpartition("/")[2].removesuffix(".parquet")
        if not hub:  # unpublished, but a digest covers its hub's key. A sync tool's copy has more in its name
            hubs = self.erasures.spans.keys() - {EVERYONE}
            hub = next((hub for hub in hubs if file.digest(hub, file.rows) in digest), "")
        return [Member(digest, hub, len(file.rows))]

    def _doomed(self, topic: str, member: Member, rows: list[Cells]) -> Iterator[int]:
        if topic in self.erasures.topics:
            yield from (index for index, cells in enumerate(rows) if self._covers(member.hub, topic, cells))

    def _covers(self, hub: str, topic: str, cells: Cells) -> bool:
        log, seq = position_of(topic, cells)
        return log is not None and self.erasures.covers(hub, log, seq)

    def _remove_files(self, topic: str, member: Member, cells: Cells) -> int:
        entry_hash, everywhere = (cells.hash or b"").hex(), self._covers(EVERYONE, topic, cells)
        names = {stray.file for stray in self.strays.get(entry_hash, ()) if everywhere or stray.is_abandoned}
        if cells.presence == segments.FILE and member.digest.isalnum():
            names.add(f"{Segment(topic, member.digest, 0, 0, []).payload_folder}/{entry_hash}")
        present = [name for name in names if self.lake.file(name)]
        for name in present:
            self.lake.remove(name)
        return len(present)

    def _replace(self, topic: str, files: list[str], parts: dict[Member, list[Cells]]) -> None:
        """A file goes only once another holds all its rows, so a kill or a second compaction loses none."""
        members = sorted(parts)
        rows = [cells for member in members for cells in parts[member]]
        table = segments.to_arrow(zip(*rows, strict=True), segments.SCHEMA)
        name = files[0] if len(files) == 1 else packs.name_of(topic, members)
        self.lake.write(name, packs.encode(table, members) if packs.is_pack(name) else segments.encode(table))
        for replaced in set(files) - {name}:
            self.lake.remove(replaced)
