"""Versions of the tables. One file lists all that belongs to a version, so writing it is the switch."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import orjson

from logferry.errors import LakeError
from logferry.lake.folder import File, Folder
from logferry.lake.manifests import OLD_ROOT
from logferry.spark.tables.inventory import Inventory
from logferry.spark.tables.parquet import DERIVED, ROW_FINDINGS, SCHEMAS, TALLIES, TYPED, Written, read_table

FORMAT = 2
FOLDER = "versions"
GRACE_SECONDS = 6 * 3600  # how long a query, or another audit, may go on using replaced files

_NAME = re.compile(rf"{FOLDER}/[0-9]{{10}}-[0-9a-f]{{32}}\.json")
# `--tables` may name a folder that has a `logs` or a `work` of its own, so nothing else is ever removed.
_OURS = re.compile(
    rf"({OLD_ROOT})?{_NAME.pattern}|.*/([0-9a-f]{{24}}\.parquet|\.[0-9a-f]{{16}}\.draft)|work/[0-9a-f]{{16}}/[a-z]+-[0-9]+"
)
_SWEPT = sorted({table.partition("/")[0] for table in (*SCHEMAS, DERIVED, TYPED, TALLIES, OLD_ROOT)})


@dataclass
class Version:
    number: int = 0
    inventory: Inventory = field(default_factory=Inventory)
    files: dict[str, Written] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT  # of an earlier one, only what it remembers counts
    types: dict[str, str] = field(default_factory=dict)  # each topic's `Typing`
    time_fields: dict[str, str] = field(default_factory=dict)  # that the user has named, by topic
    name: str = ""  # of the newest file, when it was read or written

    def of(self, *tables: str) -> list[Written]:
        return [file for table in tables for file in self.files.values() if file.table == table]

    def rows(self, *tables: str) -> int:
        return sum(file.rows for file in self.of(*tables))

    def sizes(self) -> dict[str, int]:
        return {name: int(stamp.partition("@")[0]) for name, stamp in self.stamps.items()}

    def flawed(self, folder: Folder) -> set[str]:
        """The files of segments in which an audit has found something wrong."""
        columns = (read_table(folder, file.name, ["file"]).column(0) for file in self.of(ROW_FINDINGS))
        return {name for column in columns for name in column.unique().to_pylist()}


class Disturbed(LakeError):
    """A compaction changed the lake under an audit."""


def derived_files(folder: Folder, places: Iterable[str] = _SWEPT) -> dict[str, File]:
    return {name: f for under in places for name, f in folder.files(under).items() if _OURS.fullmatch(name)}


def latest(folder: Folder) -> Version:
    """The newest version that is intact, or an empty one with the number that the next must pass."""
    names = _newest_first(folder)
    version = next(filter(None, (_load(folder, name) for name in names)), Version())
    version.number, version.name = (_number(names[0]), names[0]) if names else (0, "")
    if version.format == 1:  # which kept a second set of tables there
        old = latest(folder.child(OLD_ROOT.rstrip("/"))).inventory.emptied()
        version.inventory.lost |= {OLD_ROOT + name for name in old.lost}
    return version


def newest_name(folder: Folder) -> str:
    """A cheap way to see that the tables have switched."""
    return next(iter(_newest_first(folder)), "")


def is_superseded(folder: Folder, version: Version) -> bool:
    return any(_number(name) > version.number for name in _newest_first(folder))


def commit(folder: Folder, version: Version, present: dict[str, File]) -> None:
    if gone := version.files.keys() - present.keys():
        raise Disturbed(f"{folder}/{min(gone)} was removed during the audit; run it again")
    version.stamps = {name: present[name].stamp for name in version.files} | version.stamps
    shapes: dict[str, int] = {}
    files = [
        (*file[:4], shapes.setdefault(file.shape, len(shapes)), version.stamps[file.name], file.weight)
        for file in version.files.values()
    ]
    body = {"version": FORMAT, "files": files, "shapes": list(shapes), "lake": version.inventory.to_json()}
    data = orjson.dumps(body | {"types": version.types, "time_fields": version.time_fields})
    version.name = f"{FOLDER}/{version.number:010d}-{_checksum(data)}.json"
    folder.write(version.name, data)


def sweep(folder: Folder, current: Version, present: dict[str, File]) -> None:
    """Remove what no version of the last GRACE_SECONDS lists, and no audit still running can have written."""
    horizon = time.time() - GRACE_SECONDS
    kept = derived_files(folder, [FOLDER]).values()
    old = sorted((file.modified, file.name) for file in kept if file.modified < horizon)
    if not old or (oldest_in_use := _load(folder, old[-1][1])) is None:
        return
    for _, name in old[:-1]:
        folder.remove(name)
    for name in present.keys() - current.files.keys() - oldest_in_use.files.keys():
        if present[name].modified < old[-1][0] - GRACE_SECONDS:
            folder.remove(name)


def remove_those_listing(folder: Folder, files: set[str]) -> None:
    for name in _newest_first(folder)[1:] if files else ():
        if (version := _load(folder, name)) and not files.isdisjoint(version.files):
            folder.remove(name)


def _newest_first(folder: Folder) -> list[str]:
    return sorted(filter(_NAME.fullmatch, folder.files(FOLDER)), reverse=True)


def _number(name: str) -> int:
    return int(name.partition("/")[2][:10])


def _load(folder: Folder, name: str) -> Version | None:
    data = folder.read(name) or b""
    if not name.endswith(f"-{_checksum(data)}.json"):
        return None
    try:
        return _parse(folder, orjson.loads(data))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _parse(folder: Folder, body: Any) -> Version:
    if body["version"] > FORMAT:
        raise LakeError(f"{folder} has format {body['version']}, from a newer logferry; upgrade to use it")
    version = Version(inventory=Inventory.from_json(body["lake"]), format=body["version"])
    version.types, version.time_fields = body.get("types", {}), body.get("time_fields", {})
    for name, table, rows, topic, shape, stamp, *weight in body["files"]:
        version.files[name] = Written(name, table, rows, topic, body["shapes"][shape], *weight)
        version.stamps[name] = stamp
    return version


def _checksum(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()
