"""Which tombstones count. A hub signs a tombstone; `compact` puts it in force, with an empty file.

That file's name gives the manifest which holds the tombstone, and whose copies it erases: those of the hub
that signed it, or everyone's.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from logferry.formats import ranges
from logferry.formats.ranges import Ranges
from logferry.lake import manifests, volumes
from logferry.lake.folder import Folder
from logferry.lake.logs import LogPath
from logferry.lake.manifests import BadManifest
from logferry.replica.erasure import Reach, is_erasable, reach_of

FOLDER = "erasures"
OWN, EVERYONE = Reach.OWN.value, Reach.EVERYONE.value


@dataclass(frozen=True)
class Erasures:
    names: frozenset[str] = frozenset()
    spans: dict[str, dict[LogPath, Ranges]] = field(default_factory=dict)  # by hub, or under EVERYONE

    def covers(self, hub: str, log: LogPath, seq: int) -> bool:
        return any(ranges.holds(self.spans.get(scope, {}).get(log, []), seq) for scope in (EVERYONE, hub))

    def of(self, hub: str, log: LogPath) -> Ranges:
        """What is erased from this hub's copies."""
        return ranges.union(
            span for scope in (EVERYONE, hub) for span in self.spans.get(scope, {}).get(log, [])
        )

    def anywhere(self) -> dict[LogPath, Ranges]:
        """What is erased from at least one hub's copies."""
        pieces: dict[LogPath, Ranges] = defaultdict(list)
        for logs in self.spans.values():
            for log, spans in logs.items():
                pieces[log] += spans
        return {log: ranges.union(spans) for log, spans in pieces.items()}

    @cached_property
    def topics(self) -> set[str]:
        return {log.topic for logs in self.spans.values() for log in logs}


def trusted_in(names: Iterable[str]) -> list[str]:
    """The hubs on whose word other hubs' copies are erased."""
    return sorted({name.split("/")[2] for name in names if name.split("/")[1] == EVERYONE})


def heeded(
    names: Iterable[str], blocked: Container[str], trusted: Container[str], earlier: Container[str]
) -> set[str]:
    """Anyone who can write may leave such a file, so only an `earlier` audit shows that one was in force."""

    def is_heeded(name: str) -> bool:
        _, scope, hub, *_ = name.split("/")
        in_force = Reach(scope) if name in earlier else None
        reach = reach_of(is_blocked=hub in blocked, is_trusted=hub in trusted, in_force=in_force)
        return reach in (scope, EVERYONE)

    return set(filter(is_heeded, names))


def name_of(manifest: str, scope: str) -> str:
    return f"{FOLDER}/{scope}/{manifest.partition('/')[2].removesuffix('.jsonl')}"


def listed(lake: Folder) -> set[str]:
    return {name for name in lake.files(FOLDER) if manifest_of(name)}


def load(lake: Folder, names: Iterable[str]) -> Erasures:
    """Those without a sound manifest count for nothing. Nor does a tombstone reach the statements."""
    sound: set[str] = set()
    pieces: dict[str, dict[LogPath, Ranges]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        with suppress(BadManifest):
            manifest = volumes.load(lake, manifest_of(name))
            logs = pieces[EVERYONE if name.split("/")[1] == EVERYONE else manifest.hub]
            for topic in filter(is_erasable, manifest.tombstones):
                for author, generation, first, last in manifest.tombstones[topic]:
                    logs[LogPath(topic, author, generation)].append((first, last))
            sound.add(name)
    joined = {scope: {log: ranges.union(s) for log, s in logs.items()} for scope, logs in pieces.items()}
    return Erasures(frozenset(sound), joined)


def manifest_of(name: str) -> str:
    scope, _, rest = name.partition("/")[2].partition("/")
    manifest = f"{manifests.FOLDER}/{rest}.jsonl"
    return manifest if scope in (OWN, EVERYONE) and manifests.parse_name(manifest) else ""
