"""What a lake's manifests have published, and what has changed since an audit. This runs on the driver."""

from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake import erasures, manifests
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import File, Folder
from logferry.lake.logs import LogPath
from logferry.lake.manifests import BadManifest, Segment, hub_of, root_of
from logferry.lake.packs import Locator, Place, is_pack
from logferry.replica.blocks import Order, Pins
from logferry.spark.tables.trust import Trust


class Source(NamedTuple):
    """A published segment, without its spans."""

    hub: str
    topic: str
    digest: str
    rows: int
    payload_files: int
    span_count: int
    manifest: str
    size: int = 0
    payload_bytes: int = 0  # in files beside it
    stamp: str = ""
    pack: str = ""  # once it has been merged into one
    start: int = 0  # its first row there

    @property
    def file(self) -> str:
        return self.pack or self.segment.file

    @property
    def segment(self) -> Segment:
        return Segment(self.topic, self.digest, self.rows, self.payload_files, [], root_of(self.manifest))


_ROWS = {"sources": Source, "orders": Order, "blocks": Order, "losses": Order}


@dataclass
class Inventory:
    stamps: dict[str, str] = field(default_factory=dict)  # of each good manifest
    heads: set[str] = field(default_factory=set)  # those that no other names as previous
    awaited: set[str] = field(default_factory=set)  # named as previous, and not here
    lost: set[str] = field(default_factory=set)  # seen by an earlier audit, and not here
    flaws: dict[str, str] = field(default_factory=dict)  # of each bad manifest
    sources: list[Source] = field(default_factory=list)
    with_tombstones: list[str] = field(default_factory=list)  # manifests
    erasures: list[str] = field(default_factory=list)  # those that the tables reflect
    orders: list[Order] = field(default_factory=list)  # all that the hubs have signed
    founders: dict[str, str | None] = field(default_factory=dict)  # that each hub names
    trust: Trust = field(default_factory=Trust)
    blocks: list[Order] = field(default_factory=list)  # those that the tables reflect
    losses: list[Order] = field(default_factory=list)  # that authors have accepted, each in place of a hub

    @property
    def rows(self) -> int:
        return sum(source.rows for source in self.sources)

    @property
    def hubs(self) -> set[str]:
        return {hub_of(name) for name in self.stamps}

    @property
    def speakers(self) -> set[str]:
        """The authors whose orders are looked for."""
        return self.hubs.union(filter(None, [self.trust.founder]))

    def trusted(self) -> set[str]:
        """The hubs whose word counts."""
        return self.trust.to_block(self.orders)

    def set_aside(self) -> set[str]:
        """The manifests whose tombstones count for nothing, as their hub is blocked."""
        pins, in_force = Pins(self.blocks), set(map(erasures.manifest_of, self.erasures))
        return {name for name in self.with_tombstones if hub_of(name) in pins and name not in in_force}

    def to_json(self) -> dict[str, Any]:
        sets = {name: sorted(getattr(self, name)) for name in ("heads", "awaited", "lost")}
        return (
            vars(self)
            | sets
            | {"trust": list(self.trust)}
            | {name: list(map(list, getattr(self, name))) for name in _ROWS}
        )

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> "Inventory":
        sets = {name: set(body[name]) for name in ("heads", "awaited", "lost")}
        rows = {name: [make(*row) for row in body.get(name, ())] for name, make in _ROWS.items()}
        fields: dict[str, Any] = body | sets | rows
        if "trusted" in fields:  # tables of version 1, whose hubs all counted unless some were chosen
            hubs = sorted(set(map(hub_of, body["stamps"])))
            fields["trust"] = fields.pop("trusted"), None, None, hubs or None
        fields["trust"] = Trust(*fields["trust"])
        return cls(**fields)

    def changed_manifest(self, listed: dict[str, File]) -> str | None:
        changed = (n for n, stamp in self.stamps.items() if n not in listed or listed[n].stamp != stamp)
        return next(changed, None)

    def touching(self, lake: Folder, spans: dict[LogPath, Ranges]) -> list[Source]:
        """The segments whose manifests say that they hold some of these entries."""
        topics = {log.topic for log in spans}
        found: list[Source] = []
        candidates = sorted((s for s in self.sources if s.topic in topics), key=attrgetter("manifest"))
        for name, sources in groupby(candidates, attrgetter("manifest")):
            digests = {
                segment.digest
                for segment in manifests.load(lake, name).segments
                for author, number, first, last in segment.spans
                if ranges.common([(first, last)], spans.get(LogPath(segment.topic, author, number), []))
            }
            # p2panda's manifests of version 1 do not say.
            found += (source for source in sources if source.digest in digests or not source.span_count)
        return found

    def emptied(self) -> "Inventory":
        """For an audit from scratch, which must still miss what was once here."""
        return Inventory(lost=self.lost | self.stamps.keys())

    def extended(self, lake: Folder, listed: dict[str, File]) -> "Inventory":
        """With the manifests that are new. Their sources come after the earlier ones."""
        stamps, flaws, named = dict(self.stamps), {}, set(self.awaited)
        sources = {source[:5]: source for source in self.sources}
        locator, with_tombstones, founders = Locator(lake), list(self.with_tombstones), dict(self.founders)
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
            founders[manifest.hub] = manifest.founder or founders.get(manifest.hub)
            with_tombstones += [file.name] if manifest.tombstones else []
            for segment in manifest.segments:
                source = Source(manifest.hub, *segment[:4], len(segment.spans), file.name)
                if source[:5] not in sources:
                    sources[source[:5]] = _stamped(lake, locator, source)
        heads = (self.heads | stamps.keys() - self.stamps.keys()) - named
        good = set(stamps)
        chains = (stamps, heads, named - good, self.lost - good, flaws)
        return Inventory(*chains, list(sources.values()), with_tombstones, self.erasures, founders=founders)

    def findings(self) -> list[Finding]:
        found = [(Kind.ALTERED, f"a manifest was ignored: {flaw}", name) for name, flaw in self.flaws.items()]
        for name in sorted((self.awaited | self.lost) - self.flaws.keys()):
            witness = "a later manifest names" if name in self.awaited else "an earlier audit saw"
            found.append((Kind.MISSING, f"a manifest that {witness} is gone", name))
        findings = [Finding(kind, detail, hub=hub_of(name), file=name) for kind, detail, name in found]
        for hub, names in groupby(sorted(self.set_aside()), hub_of):
            detail = "this hub is blocked, so its tombstones that were not yet in force erase nothing"
            findings.append(Finding(Kind.BLOCKED, detail, author=hub, hub=hub, file=next(names)))
        return findings

    def hubs_by_topic(self) -> dict[str, set[str]]:
        hubs: dict[str, set[str]] = {}
        for source in self.sources:
            hubs.setdefault(source.topic, set()).add(source.hub)
        return hubs


def restamped(lake: Folder, sources: list[Source]) -> list[Source]:
    """Each where it lies now. One that equals the old is as it was when it was verified."""
    locator = Locator(lake)
    return [_stamped(lake, locator, source) for source in sources]


def _stamped(lake: Folder, locator: Locator, source: Source) -> Source:
    pack = locator.file(source.pack) if source.pack else None
    if pack and pack.stamp == source.stamp.partition("+")[0]:  # spares a look at every pack's footer
        place: Place | None = Place(pack, source.start)
        size = source.size
    else:
        place = locator.place(source.segment)
        size = int(place.file.size * place.share) if place else 0
    stamp, beside = place.file.stamp if place else "", 0
    if source.payload_files:
        files = sorted(lake.files(source.segment.payload_folder).values())
        beside = sum(file.size for file in files)
        stamp += "+" + blake2b(repr([(f.name, f.stamp) for f in files]).encode(), digest_size=16).hexdigest()
    name, start = (place.file.name, place.start) if place and is_pack(place.file.name) else ("", 0)
    return source._replace(size=size, payload_bytes=beside, stamp=stamp, pack=name, start=start)
