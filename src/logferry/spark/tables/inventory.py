"""What a lake's manifests have published, and what has changed since an audit. This runs on the driver.

Of manifests that are bound it keeps only a summary, so its size does not follow the number of exports.
"""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake import erasures, manifests
from logferry.lake.findings import Finding, Kind
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.lake.manifests import BadManifest, Manifest, Segment, hub_of, root_of
from logferry.lake.packs import Locator, Place, is_pack
from logferry.lake.volumes import Finder, Library, extent_of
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


class Lot(NamedTuple):
    """Stands for the segments of one topic that a volume publishes, but for those that are listed as sources."""

    volume: str
    topic: str
    rows: int
    files: dict[str, str]  # in which they lie, each with its stamp


_ROWS = {"sources": Source, "lots": Lot, "orders": Order, "blocks": Order, "losses": Order}


@dataclass
class Inventory:
    stamps: dict[str, str] = field(default_factory=dict)  # of each good manifest that is not in `volumes`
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
    volumes: dict[str, str] = field(default_factory=dict)  # the stamp of each good one
    lots: list[Lot] = field(default_factory=list)
    published: dict[str, float] = field(
        default_factory=dict
    )  # when each order reached the lake, by its place

    @property
    def rows(self) -> int:
        return sum(source.rows for source in self.sources) + sum(lot.rows for lot in self.lots)

    @property
    def hubs(self) -> set[str]:
        return {hub_of(name) for name in (*self.stamps, *self.volumes)}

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

    def knows(self, finder: Finder, manifest: str) -> bool:
        likely = (volume for volume in self.volumes if extent_of(volume).reaches(manifest))
        return manifest in self.stamps or any(manifest in finder.members(volume) for volume in likely)

    def changed_manifest(self, library: Library) -> str | None:
        """Or volume. One that has only been bound is as it was."""
        for name, stamp in self.stamps.items():
            file = library.loose.get(name)
            if (stamp not in (file.stamp, "")) if file else not library.volume_with(name):
                return name
        for volume in self._rebound(library):
            if not library.volume_with(extent_of(volume).tip, extent_of(volume).first):
                return volume
        return None

    def moved_files(self, lake: Folder) -> set[str]:
        """Those of its lots that are not as they were."""
        locator = Locator(lake)
        return {name for lot in self.lots for name in _moved(locator, lot)}

    def opened(self, library: Library) -> "Inventory":
        """With sources in place of each lot whose files have changed, and manifests in place of each such volume."""
        locator, rebound = Locator(library.lake), self._rebound(library)
        lots = [lot for lot in self.lots if lot.volume in rebound or _moved(locator, lot)]
        return replace(
            self,
            stamps={name: "" for volume in rebound for name in library.members(volume)} | self.stamps,
            volumes={name: stamp for name, stamp in self.volumes.items() if name not in rebound},
            lots=[lot for lot in self.lots if lot not in lots],
            sources=self._with_those_of(library, lots),
        )

    def sources_of(self, lake: Folder, topics: Container[str]) -> list[Source]:
        """Those in lots too."""
        sources = self._with_those_of(Finder(lake), [lot for lot in self.lots if lot.topic in topics])
        return [source for source in sources if source.topic in topics]

    def touching(self, lake: Folder, spans: dict[LogPath, Ranges]) -> list[Source]:
        return touching(lake, self.sources_of(lake, {log.topic for log in spans}), spans)

    def emptied(self) -> "Inventory":
        """For an audit from scratch, which must still miss what was once here."""
        return Inventory(lost=self.lost.union(self.stamps, (extent_of(name).tip for name in self.volumes)))

    def extended(self, library: Library, heads: Collection[str] | None = None) -> "Inventory":
        """With the manifests that are new, or only those that lead to `heads`. Their sources come last."""
        lake, stamps, volumes, named = library.lake, dict(self.stamps), dict(self.volumes), set(self.awaited)
        flaws: dict[str, str] = {}
        sources, new = {source[:5]: source for source in self.sources}, set()
        locator, with_tombstones, founders = Locator(lake), list(self.with_tombstones), dict(self.founders)

        def take(name: str, manifest: Manifest, stamp: str) -> None:
            if name not in stamps and not self.knows(library, name):
                new.add(name)
                named.update(manifest.previous)
                founders[manifest.hub] = manifest.founder or founders.get(manifest.hub)
                with_tombstones.extend([name] if manifest.tombstones else [])
                for source in _sources_in(name, manifest):
                    if source[:5] not in sources:
                        sources[source[:5]] = _stamped(lake, locator, source)
            stamps[name] = stamp or stamps.get(name, "")

        for found in _unread(library, stamps, volumes, flaws) if heads is None else ():
            take(*found)
        # A listing made while a hub writes, or a compaction binds, can show a manifest yet miss the one before.
        named.update(heads or ())
        wanted = sorted(named - stamps.keys() - flaws.keys())
        while wanted:
            if (name := wanted.pop()) not in stamps and not self.knows(library, name):
                with suppress(BadManifest):
                    manifest = library.load(name)
                    take(name, manifest, file.stamp if (file := lake.file(name)) else "")
                    wanted += manifest.previous
        awaited = {name for name in named - stamps.keys() if not self.knows(library, name)}
        chains = (stamps, (self.heads | new) - named.difference(heads or ()), awaited, self.lost - new, flaws)
        rest = list(sources.values()), with_tombstones, self.erasures
        return Inventory(*chains, *rest, founders=founders, volumes=volumes, lots=self.lots)

    def folded(self, library: Library) -> "Inventory":
        """With a volume in place of its manifests, and lots in place of their sources."""

        def volume_of(manifest: str) -> str | None:
            volume = (
                None
                if self.stamps.get(manifest) and manifest in library.loose
                else library.volume_with(manifest)
            )
            return volume if volume in self.volumes else None

        if not self.volumes:
            return self
        lots, sources = {lot[:2]: lot._replace(files=dict(lot.files)) for lot in self.lots}, []
        for source in sorted(self.sources, key=attrgetter("manifest")):
            if source.size and not source.payload_files and (volume := volume_of(source.manifest)):
                lot = lots.get((volume, source.topic)) or Lot(volume, source.topic, 0, {})
                lot.files[source.file] = source.stamp
                lots[lot[:2]] = lot._replace(rows=lot.rows + source.rows)
            else:
                sources.append(source)
        stamps = {name: self.stamps[name] for name in sorted(self.stamps) if not volume_of(name)}
        return replace(self, stamps=stamps, sources=sources, lots=[lots[key] for key in sorted(lots)])

    def _rebound(self, library: Library) -> list[str]:
        bound = library.bound
        return [
            name for name, stamp in self.volumes.items() if name not in bound or bound[name].stamp != stamp
        ]

    def _with_those_of(self, finder: Finder, lots: list[Lot]) -> list[Source]:
        """A source that no longer lies where its lot says gets a stamp that matches no file."""
        sources, locator = {source[:5]: source for source in self.sources}, Locator(finder.lake)
        for lot in lots:
            members = finder.members(lot.volume).items()
            for source in (source for member in members for source in _sources_in(*member)):
                if source.topic == lot.topic and source[:5] not in sources:
                    now = _stamped(finder.lake, locator, source)
                    is_in_place = lot.files.get(now.file) == now.stamp
                    sources[source[:5]] = now if is_in_place else now._replace(stamp="?")
        return list(sources.values())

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
        for lot in self.lots:
            hubs.setdefault(lot.topic, set()).add(hub_of(lot.volume))
        return hubs

    def hubs_by_file(self) -> dict[str, str]:
        """Of segments and packs. A pack may have other hubs' rows too."""
        hubs = {file: hub_of(lot.volume) for lot in self.lots for file in lot.files}
        return hubs | {source.file: source.hub for source in self.sources}


def touching(lake: Folder, sources: Iterable[Source], spans: dict[LogPath, Ranges]) -> list[Source]:
    """Those whose manifests say that they hold some of these entries."""
    topics, finder = {log.topic for log in spans}, Finder(lake)
    found: list[Source] = []
    candidates = sorted((s for s in sources if s.topic in topics), key=attrgetter("manifest"))
    for name, group in groupby(candidates, attrgetter("manifest")):
        digests = {
            segment.digest
            for segment in finder.load(name).segments
            for author, number, first, last in segment.spans
            if ranges.common([(first, last)], spans.get(LogPath(segment.topic, author, number), []))
        }
        # p2panda's manifests of version 1 do not say.
        found += (source for source in group if source.digest in digests or not source.span_count)
    return found


def _unread(
    library: Library, stamps: dict[str, str], volumes: dict[str, str], flaws: dict[str, str]
) -> Iterator[tuple[str, Manifest, str]]:
    """Each with the stamp of its own file, if it has one. Adds to `volumes` and `flaws`."""
    for name, file in (library.bound | library.loose).items():
        try:
            if name in library.loose and not stamps.get(name):
                yield name, manifests.load(library.lake, name), file.stamp
            elif name in library.bound and name not in volumes:
                yield from ((*member, "") for member in library.members(name).items())
                volumes[name] = file.stamp
        except BadManifest as error:
            if library.lake.file(name):  # or else a compaction has just bound it
                flaws[name] = str(error)


def _sources_in(name: str, manifest: Manifest) -> Iterator[Source]:
    return (Source(manifest.hub, *segment[:4], len(segment.spans), name) for segment in manifest.segments)


def _moved(locator: Locator, lot: Lot) -> list[str]:
    return [name for name, stamp in lot.files.items() if not (f := locator.file(name)) or f.stamp != stamp]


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
