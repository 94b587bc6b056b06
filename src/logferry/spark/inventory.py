"""What a lake's manifests have published, and what has changed since an audit. This runs on the driver."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from logferry.lake import manifests
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import File, Folder
from logferry.lake.manifests import BadManifest, Segment


class Source(NamedTuple):
    """A published segment, without its spans."""

    hub: str
    topic: str
    digest: str
    rows: int
    payload_files: int
    span_count: int
    manifest: str
    size: int = 0  # with its payload files
    stamp: str = ""

    @property
    def segment(self) -> Segment:
        return Segment(self.topic, self.digest, self.rows, self.payload_files, [])


@dataclass
class Inventory:
    stamps: dict[str, str] = field(default_factory=dict)  # of each good manifest
    heads: set[str] = field(default_factory=set)  # those that no other names as previous
    awaited: set[str] = field(default_factory=set)  # named as previous, and not here
    lost: set[str] = field(default_factory=set)  # seen by an earlier audit, and not here
    flaws: dict[str, str] = field(default_factory=dict)  # of each bad manifest
    sources: list[Source] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        sets = {name: sorted(getattr(self, name)) for name in ("heads", "awaited", "lost")}
        return vars(self) | sets | {"sources": [list(source) for source in self.sources]}

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> "Inventory":
        sets = [set(body[name]) for name in ("heads", "awaited", "lost")]
        sources = [Source(*source) for source in body["sources"]]
        return cls(dict(body["stamps"]), sets[0], sets[1], sets[2], dict(body["flaws"]), sources)

    def first_change(self, lake: Folder, listed: dict[str, File]) -> str | None:
        """A file that is no longer as it was when it was checked."""
        for name, stamp in self.stamps.items():
            if name not in listed or listed[name].stamp != stamp:
                return name
        segments = lake.files("segments") if self.sources else {}
        for source in self.sources:
            if _stamped(lake, source, segments.get(source.segment.file)) != source:
                return source.segment.file
        return None

    def emptied(self) -> "Inventory":
        """For an audit from scratch, which must still miss what was once here."""
        return Inventory(lost=self.lost | self.stamps.keys())

    def extended(self, lake: Folder, listed: dict[str, File]) -> "Inventory":
        """With the manifests that are new. Their sources come after the earlier ones."""
        stamps, flaws, named = dict(self.stamps), {}, set(self.awaited)
        sources = {source[:5]: source for source in self.sources}
        unread = [file for name, file in reversed(listed.items()) if name not in stamps]
        while unread:
            file = unread.pop()
            try:
                manifest = manifests.load(lake, file.name)
            except BadManifest as error:
                flaws[file.name] = str(error)
                continue
            stamps[file.name] = file.stamp
            # A listing made while a hub writes can show a manifest, yet miss the one before it.
            unlisted = {name for name in manifest.previous if name not in listed and name not in named}
            unread += filter(None, map(lake.file, sorted(unlisted)))
            named.update(manifest.previous)
            for segment in manifest.segments:
                source = Source(manifest.hub, *segment[:4], len(segment.spans), file.name)
                if source[:5] not in sources:
                    sources[source[:5]] = _stamped(lake, source, lake.file(segment.file))
        heads = (self.heads | stamps.keys() - self.stamps.keys()) - named
        good = set(stamps)
        return Inventory(stamps, heads, named - good, self.lost - good, flaws, list(sources.values()))

    def findings(self) -> list[Finding]:
        found = [(Kind.ALTERED, f"a manifest was ignored: {flaw}", name) for name, flaw in self.flaws.items()]
        for name in sorted((self.awaited | self.lost) - self.flaws.keys()):
            witness = "a later manifest names" if name in self.awaited else "an earlier audit saw"
            found.append((Kind.MISSING, f"a manifest that {witness} is gone", name))
        return [Finding(kind, detail, hub=name.split("/")[1], file=name) for kind, detail, name in found]

    def hubs_by_topic(self) -> dict[str, set[str]]:
        hubs: dict[str, set[str]] = {}
        for source in self.sources:
            hubs.setdefault(source.topic, set()).add(source.hub)
        return hubs


def _stamped(lake: Folder, source: Source, segment: File | None) -> Source:
    size, stamp = (segment.size, segment.stamp) if segment else (0, "")
    if source.payload_files:
        files = sorted(lake.files(source.segment.payload_folder).values())
        size += sum(file.size for file in files)
        stamp += "+" + blake2b(repr([(f.name, f.stamp) for f in files]).encode(), digest_size=16).hexdigest()
    return source._replace(size=size, stamp=stamp)
