"""Manifests: a hub's signed word on what it has added to the lake."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from logferry.errors import LakeError
from logferry.formats.keys import KeyPair, is_signed_by
from logferry.formats.topics import MAX_GENERATION, is_topic
from logferry.formats.varu64 import MAX
from logferry.lake.folder import File, Folder, Outage
from logferry.lake.logs import format_of

VERSION = 2
FOLDER = "manifests"
OLD_ROOT = "p2panda/"  # of more manifests and segments, in version 1
MAX_BYTES = 64 << 20
MAX_SEGMENT_ROWS = 1 << 18

_SEGMENT_KEYS = ("format", "topic", "digest", "rows", "payload_files", "spans")
_CONTEXT = b"logferry lake manifest\0"  # so that no other signature of the hub's can pass for this one
_NAME = re.compile(
    rf"(?:{OLD_ROOT})?{FOLDER}/([0-9a-f]{{64}})/([0-9a-f]{{16}})/([0-9]{{10}})-[0-9a-f]{{40}}\.jsonl"
)


class BadManifest(LakeError):
    """A file is not the manifest that its name promises."""


class Name(NamedTuple):
    hub: str
    epoch: str
    number: int


class Span(NamedTuple):
    """Consecutive entries of one log, in a topic that the context gives."""

    author: str
    number: int  # as in `LogPath`
    first: int
    last: int


class Segment(NamedTuple):
    topic: str
    digest: str
    rows: int
    payload_files: int
    spans: list[Span]
    root: str = ""

    @property
    def file(self) -> str:
        return f"{self.root}segments/{self.topic}/{self.digest}.parquet"

    @property
    def payload_folder(self) -> str:
        return f"payloads/{self.topic}/{self.digest}"


class Manifest(NamedTuple):
    hub: str
    epoch: str
    number: int
    previous: list[str]  # the hub's last manifest in each of its epochs
    segments: list[Segment]
    tombstones: dict[str, list[Span]]  # by topic
    founder: str | None = None  # of the hub's network, by its own word
    version: int = VERSION


def parse_name(name: str) -> Name | None:
    match = _NAME.fullmatch(name)
    return Name(match[1], match[2], int(match[3])) if match else None


def hub_of(name: str) -> str:
    return name.split("/")[-3]


def root_of(name: str) -> str:
    return OLD_ROOT if name.startswith(OLD_ROOT) else ""


def listed(lake: Folder, hub: str = "") -> dict[str, File]:
    under = f"{FOLDER}/{hub}" if hub else FOLDER
    files = lake.files(under) | lake.files(OLD_ROOT + under)
    return {name: files[name] for name in sorted(files) if parse_name(name)}


def sign(manifest: Manifest, key: KeyPair) -> tuple[str, bytes]:
    """The file's name and its bytes. The name holds their hash, so no manifest can replace another."""
    segments = [
        dict(zip(_SEGMENT_KEYS, (format_of(each.topic).name, *each), strict=False))
        for each in manifest.segments
    ]
    body = orjson.dumps(manifest._asdict() | {"segments": segments}, default=list)
    data = b"%s\n%s\n" % (body, orjson.dumps({"signature": key.sign(_CONTEXT + body).hex()}))
    return _name_of(manifest, data), data


def load(lake: Folder, name: str) -> Manifest:
    """From a file of its own; `volumes.load` also finds a bound one. Raises `BadManifest`."""
    with _understood():
        return decode(name, lake.read(name, MAX_BYTES) or b"")


def decode(name: str, data: bytes) -> Manifest:
    with _understood():
        body, seal = data.splitlines()
        hub, signature = hub_of(name), orjson.loads(seal)["signature"]
        if not is_signed_by(bytes.fromhex(hub), _CONTEXT + body, bytes.fromhex(signature)):
            raise BadManifest("its signature is wrong")
        manifest = _parse(orjson.loads(body), root_of(name))
    if root_of(name) + _name_of(manifest, data) != name:
        raise BadManifest("it is not the manifest that its name promises")
    return manifest


def unchecked(data: bytes) -> tuple[str, Manifest]:
    """With its name, for a caller who finds that name in a signed manifest."""
    with _understood():
        manifest = _parse(orjson.loads(data.partition(b"\n")[0]), "")
    return _name_of(manifest, data), manifest


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (BadManifest, Outage):
        raise
    except (LakeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadManifest("it cannot be read as a manifest") from error


def _name_of(manifest: Manifest, data: bytes) -> str:
    digest = blake2b(data, digest_size=20).hexdigest()
    return f"{FOLDER}/{manifest.hub}/{manifest.epoch}/{manifest.number:010d}-{digest}.jsonl"


def _parse(body: Any, root: str) -> Manifest:
    if body["version"] not in (1, VERSION) or any(
        each["format"] != format_of(each["topic"]).name for each in body["segments"]
    ):
        raise BadManifest("it comes from a newer logferry; upgrade to read it")
    if not all((name := parse_name(text)) and name.hub == body["hub"] for text in body["previous"]):
        raise ValueError("not the name of one of this hub's manifests")
    return Manifest(
        _hex(body["hub"], 64),
        _hex(body["epoch"], 16),
        _number(body["number"], 1, MAX),
        [root + name for name in body["previous"]],
        [_segment(segment, root) for segment in body["segments"]],
        {_topic(topic): _spans(spans, MAX_GENERATION) for topic, spans in body["tombstones"].items()},
        None if body.get("founder") is None else _hex(body["founder"], 64),
        body["version"],
    )


def _segment(fields: Any, root: str) -> Segment:
    reserved = format_of(fields["topic"]).lake_topic
    return Segment(
        reserved or _topic(fields["topic"]),
        _hex(fields["digest"], 64),
        _number(fields["rows"], 1, MAX_SEGMENT_ROWS),
        _number(fields["payload_files"], 0, MAX_SEGMENT_ROWS),
        _spans(fields["spans"], MAX if reserved else MAX_GENERATION),
        root,
    )


def _spans(spans: Any, highest: int) -> list[Span]:
    return [
        Span(_hex(author, 64), _number(number, 0, highest), _number(first, 1, MAX), _number(last, first, MAX))
        for author, number, first, last in spans
    ]


def _topic(text: str) -> str:
    if not is_topic(text):
        raise ValueError("not a topic")
    return text


def _hex(text: str, digits: int) -> str:
    if len(text) != digits or bytes.fromhex(text).hex() != text:
        raise ValueError("not lower-case hex")
    return text


def _number(value: int, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise ValueError("not a number in range")
    return value
