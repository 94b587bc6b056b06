"""What a lake already holds from one home.

An arrival number alone cannot say, because a restored or copied home gives the same numbers to other
entries. So a home notes each manifest in its own database before publishing it. A home that has the note
has the very history that the manifest was made from, and may go on from the noted arrival. The hub's other
manifests were made from another history, and are compared entry by entry.
"""

import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from logferry.errors import HomeError
from logferry.formats import ranges
from logferry.formats.bamboo import digest
from logferry.formats.keys import KeyPair
from logferry.formats.ranges import Ranges
from logferry.lake import erasures, manifests, version1, volumes
from logferry.lake.folder import Folder
from logferry.lake.inspection import Inspection, SegmentFile, State
from logferry.lake.manifests import BadManifest, Manifest, Segment, Span
from logferry.lake.packs import Locator
from logferry.lake.segments import Row
from logferry.store import Store

LISTED_PER_EXPORT = 32  # files, on average: a longer listing serves for more exports


def last_exported(store: Store, lake: Folder) -> int | None:
    """The arrival that this home's last export to this place reached, if its manifest is still there."""
    name = store.exports.last_manifest(str(lake))
    note = store.exports.get(_hash_in(name)) if name and _is_there(lake, name) else None
    return note.through if name and note and not version1.may_leave_out(store, lake, name) else None


def _is_there(lake: Folder, name: str) -> bool:
    """It is bound only if a copy of this home has gone on from it."""
    return bool(lake.file(name) or volumes.Finder(lake, manifests.hub_of(name)).volume_with(name))


@dataclass
class _Survey:
    """What a lake has of the hub's manifests. A volume goes by its last."""

    heads: dict[str, str]  # by epoch
    count: int
    through: int
    foreign: set[str]  # manifests and volumes
    last: str | None  # the head from which this home goes on
    uses_left: int

    @classmethod
    def of(cls, store: Store, lake: Folder, hub: str) -> "_Survey":
        library = volumes.Library(lake, hub)
        extents = {volume: volumes.extent_of(volume) for volume in library.bound}
        tips = {name: name for name in library.loose} | {volume: each.tip for volume, each in extents.items()}
        every = {name: store.exports.get(_hash_in(name)) for name in sorted(tips.values())}
        notes = {name: note for name, note in every.items() if not manifests.root_of(name)}
        numbers: dict[str, Ranges] = defaultdict(list)
        for extent in extents.values():
            numbers[extent.tip.split("/")[2]].append((extent.first, extent.last))
        bound = {epoch: ranges.union(spans) for epoch, spans in numbers.items()}
        names = filter(None, map(manifests.parse_name, notes))
        count = sum(map(ranges.size, bound.values()))
        count += sum(not ranges.holds(bound.get(name.epoch, []), name.number) for name in names)
        heads = {name.split("/")[2]: name for name in notes}
        note, name = max(((note, name) for name, note in notes.items() if note), default=(None, ""))
        if note and (note.manifests > count or version1.may_leave_out(store, lake, name)):
            note = None  # the lake has lost some, or may lack some, so nothing can be taken for granted
        through = note.through if note else 0
        foreign = {file for file, tip in tips.items() if not (its := every[tip]) or its.through > through}
        last = name if note and name in heads.values() else None
        return cls(heads, count, through, foreign, last, len(tips) // LISTED_PER_EXPORT)


_surveys: dict[tuple[Path, str], _Survey] = {}  # by home and lake, as this process last left each


class Writer:
    """Adds to one chain of the hub's manifests. Only one at a time may be in use for a home."""

    def __init__(self, store: Store, key: KeyPair, lake: Folder, founder: bytes | None) -> None:
        self._store = store
        self._key = key
        self._lake = lake
        self._founder = founder.hex() if founder else None
        self.hub = key.public.hex()
        survey, last = _surveys.get((store.home, lake.url)), store.exports.last_manifest(str(lake))
        if survey and survey.uses_left and last and survey.last == last and lake.file(last):
            survey.uses_left -= 1
        else:
            survey = _surveys[store.home, lake.url] = _Survey.of(store, lake, self.hub)
        self._survey, self.foreign = survey, survey.foreign

    @property
    def through(self) -> int:
        return self._survey.through

    def publish(self, segments: list[Segment], tombstones: dict[str, list[Span]], through: int) -> None:
        survey = self._survey
        head = manifests.parse_name(survey.last or "")
        epoch, number = (head.epoch, head.number + 1) if head else (secrets.token_hex(8), 1)
        previous = sorted(survey.heads.values())
        manifest = Manifest(self.hub, epoch, number, previous, segments, tombstones, self._founder)
        name, data = manifests.sign(manifest, self._key)
        with self._store.transaction():
            self._store.exports.add(str(self._lake), name, _hash_in(name), through, survey.count + 1)
        self._lake.write(name, data)
        survey.heads[epoch] = survey.last = name
        survey.count, survey.through = survey.count + 1, through


class ForeignRows:
    """The sound rows of the hub's foreign manifests, in a cache file that can always be made again."""

    def __init__(self, db: sqlite3.Connection | None) -> None:
        self._db = db

    def covers(self, row: Row) -> bool:
        if self._db is None:
            return False
        query = "SELECT 1 FROM rows WHERE hash = ? AND has_payload >= ?"
        return bool(self._db.execute(query, (row.entry.fingerprint[:32], row.payload is not None)).fetchall())


@contextmanager
def foreign_rows(home: Path, lake: Folder, names: set[str]) -> Iterator[ForeignRows]:
    path = home / f"export-{digest(lake.address.encode()).hex()[:16]}.cache"
    if not names:
        path.unlink(missing_ok=True)
        yield ForeignRows(None)
        return
    db = sqlite3.connect(path)
    try:
        _refresh(db, lake, names)
        yield ForeignRows(db)
    except sqlite3.DatabaseError as error:
        path.unlink(missing_ok=True)
        raise HomeError(f"cannot use {path}: {error}. The next export makes it anew") from error
    finally:
        db.close()


def _refresh(db: sqlite3.Connection, lake: Folder, names: set[str]) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS manifests (name TEXT PRIMARY KEY)")
    db.execute(
        "CREATE TABLE IF NOT EXISTS rows (hash, has_payload, PRIMARY KEY (hash, has_payload)) WITHOUT ROWID"
    )
    cached = {name for (name,) in db.execute("SELECT name FROM manifests")}
    with db:
        if not cached <= names:
            db.execute("DELETE FROM manifests")
            db.execute("DELETE FROM rows")
            cached = set()
        if names == cached:
            return
        sound_rows = _SoundRows(lake)
        for name in sorted(names - cached):
            db.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", sound_rows.of(name))
            db.execute("INSERT INTO manifests VALUES (?)", (name,))


class _SoundRows:
    """Reads the hash of each sound row of a manifest or a volume, and whether the lake needs its payload no more."""

    def __init__(self, lake: Folder) -> None:
        self._lake = lake
        self._locator = Locator(lake)
        self._finder = volumes.Finder(lake)
        self._erasures = erasures.load(lake, erasures.listed(lake))
        self._open = lru_cache(maxsize=4)(lambda name: SegmentFile(lake, name))

    def of(self, name: str) -> Iterator[tuple[bytes, bool]]:
        try:
            is_volume = name.startswith(volumes.FOLDER)
            found = list(self._finder.members(name).values()) if is_volume else [self._finder.load(name)]
        except BadManifest:
            return
        for manifest in found:
            yield from self._of(manifest)

    def _of(self, manifest: Manifest) -> Iterator[tuple[bytes, bool]]:
        for segment in manifest.segments:
            if place := self._locator.place(segment):
                within = (self._open(place.file.name), place.start)
                found = Inspection(self._lake, manifest.hub, segment, lambda _: None, self._erasures, within)
                for log, (entry, _, state, *_) in found.copies():
                    if state >= State.ABSENT:
                        yield entry.fingerprint[:32], state > State.ABSENT or found.is_erased(log, entry.seq)


def _hash_in(manifest: str) -> str:
    return manifest.rpartition("-")[2].removesuffix(".jsonl")
