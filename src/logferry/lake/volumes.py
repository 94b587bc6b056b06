"""Volumes: consecutive manifests of one chain, byte for byte, in one compressed file. `compact` binds them.

A volume is named for its last manifest, which pins all before it. So binding needs no key and changes no digest.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import zstandard

from logferry.errors import LakeError
from logferry.lake import manifests
from logferry.lake.folder import File, Folder, Outage
from logferry.lake.manifests import BadManifest, Manifest

FOLDER = "volumes"
MIN_LOOSE = 32  # manifests of one chain, before they are bound
SMALL_BYTES = 1 << 20  # a chain's last volume below this takes in the next manifests
MAX_OPENED_BYTES = 64 << 20

_NAME = re.compile(
    rf"{FOLDER}/([0-9a-f]{{64}}/[0-9a-f]{{16}})/([0-9]{{10}})-(([0-9]{{10}})-[0-9a-f]{{40}}\.jsonl)\.zst"
)


class Extent(NamedTuple):
    chain: str  # the hub and the epoch
    first: int
    last: int
    tip: str  # the last manifest's name

    def reaches(self, manifest: str) -> bool:
        """Going by numbers, of which a copied home can give one to two manifests."""
        is_its_chain = manifest.startswith(f"{manifests.FOLDER}/{self.chain}/")
        return is_its_chain and self.first <= int(manifest.rpartition("/")[2][:10]) <= self.last


def extent_of(volume: str) -> Extent:
    match = _NAME.fullmatch(volume)
    assert match
    return Extent(match[1], int(match[2]), int(match[4]), f"{manifests.FOLDER}/{match[1]}/{match[3]}")


class Finder:
    """Finds manifests by name, even while a compaction binds them. It is quickest if asked in order."""

    def __init__(self, lake: Folder, hub: str = "") -> None:
        self.lake, self._hub = lake, hub
        self._extents: dict[str, Extent] = {}
        self._open: tuple[str, dict[str, Manifest]] = "", {}

    def load(self, name: str) -> Manifest:
        """Raises `BadManifest`."""
        if name not in self._open[1]:
            try:
                return manifests.load(self.lake, name)
            except BadManifest:
                if not self.volume_with(name):
                    raise
        return self._open[1][name]

    def members(self, volume: str) -> dict[str, Manifest]:
        """Also of one that has since been bound into a longer one. Raises `BadManifest`."""
        if self._opens(volume):
            return self._open[1]
        extent = extent_of(volume)
        if (longer := self.volume_with(extent.tip, extent.first)) is None:
            raise BadManifest("its volume is gone") if self.lake.file(volume) is None else _broken()
        return {name: each for name, each in self.members(longer).items() if extent.reaches(name)}

    def volume_with(self, manifest: str, since: int | None = None) -> str | None:
        """A sound one, which with `since` holds that number too."""
        if since is None and manifest in self._open[1]:
            return self._open[0]
        while True:
            for volume, extent in self._extents.items():
                is_likely = extent.reaches(manifest) and extent.first <= (since or extent.first)
                if is_likely and self._opens(volume) and manifest in self._open[1]:
                    return volume
            if (listed := _listed(self.lake, self._hub)).keys() == self._extents.keys():
                return None
            self._extents = {volume: extent_of(volume) for volume in listed}

    def _opens(self, volume: str) -> bool:
        if volume != self._open[0]:
            try:
                self._open = volume, _decode(volume, self.lake.read(volume, 2 * MAX_OPENED_BYTES) or b"")
            except Outage:
                raise
            except LakeError:
                return False
        return True


class Library(Finder):
    """With a list of all the lake's manifests, loose or bound; or of one hub's."""

    def __init__(self, lake: Folder, hub: str = "") -> None:
        super().__init__(lake, hub)
        self.loose = manifests.listed(lake, hub)  # first, since a volume is written before its members go
        self.bound = _listed(lake, hub)


def load(lake: Folder, name: str) -> Manifest:
    """One manifest, wherever it lies. Raises `BadManifest`."""
    return Finder(lake, manifests.hub_of(name)).load(name)


def bind(lake: Folder) -> int:
    """Returns how many files went. A file goes only once another holds it, so a kill loses nothing."""
    library, gone = Library(lake), 0
    loose = [name for name in library.loose if not manifests.root_of(name)]
    chains = {chain: list(names) for chain, names in groupby(loose, _chain_of)}
    # A hub that writes version 1 knows no volumes, and would publish everything again.
    upgraded = {manifests.hub_of(names[-1]) for names in chains.values() if _is_current(lake, names[-1])}
    for chain, names in chains.items():
        if manifests.hub_of(names[0]) in upgraded:
            volumes = sorted((v for v in library.bound if extent_of(v).chain == chain), key=_by_end)
            gone += _bind_chain(library, names, volumes)
    return gone


class _Leaf(NamedTuple):
    name: str
    data: bytes
    manifest: Manifest


def _bind_chain(library: Library, names: list[str], volumes: list[str]) -> int:
    lake, extents = library.lake, list(map(extent_of, volumes))
    if len(names) < MIN_LOOSE:
        return 0
    doomed, leaves = [], []
    for leaf in _leaves(lake, names):
        if not any(extent.reaches(leaf.name) for extent in extents):
            leaves.append(leaf)
        elif not leaf.manifest.tombstones and library.volume_with(leaf.name):  # a killed run left it
            doomed.append(leaf.name)
    # A hub looks for its last manifest, and every audit reads those with tombstones: both stay loose.
    followed = {name for leaf in leaves for name in leaf.manifest.previous}
    leaves = [leaf for leaf in leaves if leaf.name in followed]
    earlier: list[_Leaf] = []
    if leaves and volumes and library.bound[volumes[-1]].size < SMALL_BYTES:
        with suppress(BadManifest):  # a damaged volume is evidence, and stays as it is
            earlier = _leaves_in(volumes[-1], lake.read(volumes[-1]) or b"")
    for run in _runs(earlier + leaves):
        if run[-1] in earlier[-1:]:
            continue
        volume = f"{FOLDER}/{_chain_of(run[0].name)}/{run[0].manifest.number:010d}-"
        volume += f"{run[-1].name.rpartition('/')[2]}.zst"
        lake.write(volume, zstandard.compress(b"".join(leaf.data for leaf in run), 9))
        held = {leaf.name for leaf in run}
        doomed += [leaf.name for leaf in run if leaf.name in library.loose and not leaf.manifest.tombstones]
        doomed += [
            old
            for old, extent in zip(volumes, extents, strict=True)
            if old != volume and extent.tip in held and extent.first >= run[0].manifest.number
        ]
    for name in set(doomed):
        lake.remove(name)
    return len(set(doomed))


def _leaves(lake: Folder, names: list[str]) -> Iterator[_Leaf]:
    for name in names:
        with suppress(BadManifest):
            data = lake.read(name, manifests.MAX_BYTES) or b""
            if data.endswith(b"\n") and data.count(b"\n") == 2:
                yield _Leaf(name, data, manifests.decode(name, data))


def _runs(leaves: list[_Leaf]) -> Iterator[list[_Leaf]]:
    run: list[_Leaf] = []
    size = 0
    for leaf in leaves:
        if run and (not _follows(leaf, run[-1]) or size + len(leaf.data) > MAX_OPENED_BYTES):
            yield run
            run, size = [], 0
        run.append(leaf)
        size += len(leaf.data)
    if run:
        yield run


def _follows(leaf: _Leaf, earlier: _Leaf) -> bool:
    is_next = leaf.manifest[:3] == (*earlier.manifest[:2], earlier.manifest.number + 1)
    return is_next and earlier.name in leaf.manifest.previous


@lru_cache(maxsize=1)
def _decode(volume: str, data: bytes) -> dict[str, Manifest]:
    return {leaf.name: leaf.manifest for leaf in _leaves_in(volume, data)}


def _leaves_in(volume: str, data: bytes) -> list[_Leaf]:
    extent, leaves = extent_of(volume), list[_Leaf]()
    try:
        if not 0 < zstandard.frame_content_size(data) <= MAX_OPENED_BYTES:
            raise _broken()
        lines = zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False).split(b"\n")
    except zstandard.ZstdError as error:
        raise _broken() from error
    if lines.pop() or len(lines) != 2 * (extent.last + 1 - extent.first):
        raise _broken()
    for body, seal in zip(lines[::2], lines[1::2], strict=True):
        name, manifest = manifests.unchecked(text := b"%s\n%s\n" % (body, seal))
        leaves.append(_Leaf(name, text, manifest))
    if not leaves or not all(map(_follows, leaves[1:], leaves)):
        raise _broken()
    manifests.decode(extent.tip, leaves[-1].data)
    return leaves


def _broken() -> BadManifest:
    return BadManifest("it is not the volume that its name promises")


def _listed(lake: Folder, hub: str) -> dict[str, File]:
    files = lake.files(f"{FOLDER}/{hub}" if hub else FOLDER)
    return {name: files[name] for name in sorted(files) if _NAME.fullmatch(name)}


def _is_current(lake: Folder, name: str) -> bool:
    with suppress(BadManifest):
        return manifests.load(lake, name).version == manifests.VERSION
    return False


def _chain_of(manifest: str) -> str:
    return "/".join(manifest.split("/")[1:3])


def _by_end(volume: str) -> tuple[int, int]:
    return extent_of(volume).last, -extent_of(volume).first
