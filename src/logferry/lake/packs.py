"""Packs: small segments, one after another in one Parquet file whose footer says where each begins."""

from hashlib import blake2b
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from logferry.lake import segments
from logferry.lake.folder import File, Folder
from logferry.lake.manifests import Segment

FOLDER = "packs"

_KEY = b"logferry.segments"


class Member(NamedTuple):
    digest: str
    hub: str
    rows: int


class Place(NamedTuple):
    file: File
    start: int = 0  # the segment's first row
    share: float = 1.0  # of the file's rows


def is_pack(name: str) -> bool:
    return name.startswith(f"{FOLDER}/")


def name_of(topic: str, members: list[Member]) -> str:
    """Two compactions that merge the same segments write the same file."""
    return f"{FOLDER}/{topic}/{blake2b(_listing(members), digest_size=16).hexdigest()}.parquet"


def encode(table: pa.Table, members: list[Member]) -> bytes:
    return segments.encode(table, {_KEY: _listing(members)})


def members_of(lake: Folder, name: str) -> list[Member]:
    """A hint only: an audit holds each member's rows against its digest. Empty for a broken pack."""
    try:
        members = [Member(*member) for member in orjson.loads(metadata_of(lake, name)[_KEY])]
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        return []
    is_sound = all(tuple(map(type, member)) == (str, str, int) and member.rows > 0 for member in members)
    return members if is_sound else []


class Locator:
    """Finds segments, in files of their own or in packs. Each folder is listed once, when first needed."""

    def __init__(self, lake: Folder) -> None:
        self._lake = lake
        self._listings: dict[str, dict[str, File]] = {}
        self._packed: dict[str, dict[str, Place]] = {}

    def file(self, name: str) -> File | None:
        return self._listing(name.rpartition("/")[0]).get(name)

    def place(self, segment: Segment) -> Place | None:
        # A segment may be newer than the listing. A pack is written before its members go, so it comes last.
        if file := self.file(segment.file):
            return Place(file)
        if place := self._in_packs(segment.topic).get(segment.digest):
            return place
        return (file := self._lake.file(segment.file)) and Place(file)

    def _listing(self, folder: str) -> dict[str, File]:
        if folder not in self._listings:
            self._listings[folder] = self._lake.files(folder)
        return self._listings[folder]

    def _in_packs(self, topic: str) -> dict[str, Place]:
        if topic not in self._packed:
            places = self._packed[topic] = {}
            files = (f for f in self._listing(f"{FOLDER}/{topic}").values() if f.name.endswith(".parquet"))
            for file in sorted(files, key=lambda file: (file.size, file.name)):
                members, start = members_of(self._lake, file.name), 0
                total = sum(member.rows for member in members)
                for member in members:
                    places[member.digest] = Place(file, start, member.rows / total)
                    start += member.rows
        return self._packed[topic]


def metadata_of(lake: Folder, name: str) -> dict[bytes, bytes]:
    """Of any Parquet file, from its footer alone."""
    length = int.from_bytes(lake.tail(name, 8)[:4], "little")
    footer = b"PAR1" + lake.tail(name, min(length + 8, segments.MAX_FILE_BYTES))
    return dict(pq.read_metadata(pa.BufferReader(footer)).metadata)


def _listing(members: list[Member]) -> bytes:
    return orjson.dumps(members, default=list)
