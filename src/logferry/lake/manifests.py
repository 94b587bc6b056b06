"""Manifests: a hub's signed word on what it has added to the lake."""

import re
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from logferry.errors import LakeError
from logferry.formats.keys import KeyPair, is_signed_by
from logferry.formats.topics import MAX_GENERATION, is_topic
from logferry.formats.varu64 import MAX
from logferry.lake import feeds
from logferry.lake.folder import File, Folder, Outage

VERSION = 1
FOLDER = "manifests"
DOCUMENTS = "documents"  # in place of a topic, for p2panda's segments; no native topic has this name
MAX_BYTES = 64 << 20
MAX_SEGMENT_ROWS = 1 << 18

_CONTEXT = b"logferry lake manifest\0"  # so that no other signature of the hub's can pass for this one
_NAME = re.compile(rf"{FOLDER}/([0-9a-f]{{64}})/([0-9a-f]{{16}})/([0-9]{{10}})-[0-9a-f]{{40}}\.jsonl")


class BadManifest(LakeError):
    """A file is not the manifest that its name promises."""


class Name(NamedTuple):
    hub: str
    epoch: str
    number: int


class Span(NamedTuple):
    """Consecutive entries of one log, in a topic that the context gives."""

    author: str
    generation: int
    first: int
    last: int


class Segment(NamedTuple):
    topic: str
    digest: str
    rows: int
    payload_files: int
    spans: list[Span]

    @property
    def file(self) -> str:
        return f"segments/{self.topic}/{self.digest}.parquet"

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


def parse_name(name: str) -> Name | None:
    match = _NAME.fullmatch(name)
    return Name(match[1], match[2], int(match[3])) if match else None


def listed(lake: Folder, hub: str = "") -> dict[str, File]:
    files = lake.files(f"{FOLDER}/{hub}" if hub else FOLDER)
    return {name: files[name] for name in sorted(files) if parse_name(name)}


def sign(manifest: Manifest, key: KeyPair) -> tuple[str, bytes]:
    """The file's name and its bytes. The name holds their hash, so no manifest can replace another."""
    body = orjson.dumps(
        {
            "version": VERSION,
            **manifest._asdict(),
            "segments": [{"format": _format_of(each.topic), **each._asdict()} for each in manifest.segments],
        },
        default=list,
    )
    data = b"%s\n%s\n" % (body, orjson.dumps({"signature": key.sign(_CONTEXT + body).hex()}))
    return _name_of(manifest, data), data


def load(lake: Folder, name: str) -> Manifest:
    """Raises `BadManifest`."""
    try:
        data = lake.read(name, MAX_BYTES) or b""
        body, seal = data.splitlines()
        hub, signature = name.split("/")[1], orjson.loads(seal)["signature"]
        if not is_signed_by(bytes.fromhex(hub), _CONTEXT + body, bytes.fromhex(signature)):
            raise BadManifest("its signature is wrong")
        manifest = _parse(orjson.loads(body))
    except (BadManifest, Outage):
        raise
    except (LakeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadManifest("it cannot be read as a manifest") from error
    if _name_of(manifest, data) != name:
        raise BadManifest("it is not the manifest that its name promises")
    return manifest


def _name_of(manifest: Manifest, data: bytes) -> str:
    digest = blake2b(data, digest_size=20).hexdigest()
    return f"{FOLDER}/{manifest.hub}/{manifest.epoch}/{manifest.number:010d}-{digest}.jsonl"


def _parse(body: Any) -> Manifest:
    if body["version"] != VERSION or any(
        each["format"] != _format_of(each["topic"]) for each in body["segments"]
    ):
        raise BadManifest("it comes from a newer logferry; upgrade to read it")
    if not all((name := parse_name(text)) and name.hub == body["hub"] for text in body["previous"]):
        raise ValueError("not the name of one of this hub's manifests")
    return Manifest(
        _hex(body["hub"], 64),
        _hex(body["epoch"], 16),
        _number(body["number"], 1, MAX),
        list(body["previous"]),
        [_segment(segment) for segment in body["segments"]],
        {_topic(topic): [_span(*span) for span in spans] for topic, spans in body["tombstones"].items()},
    )


def _format_of(topic: str) -> str:
    return "p2panda" if topic == DOCUMENTS else feeds.format_of(topic)


def _segment(fields: Any) -> Segment:
    return Segment(
        fields["topic"] if fields["topic"] in (DOCUMENTS, feeds.TOPIC) else _topic(fields["topic"]),
        _hex(fields["digest"], 64),
        _number(fields["rows"], 1, MAX_SEGMENT_ROWS),
        _number(fields["payload_files"], 0, MAX_SEGMENT_ROWS),
        [_span(*span) for span in fields["spans"]],
    )


def _span(author: str, generation: int, first: int, last: int) -> Span:
    return Span(
        _hex(author, 64),
        _number(generation, 0, MAX_GENERATION),
        _number(first, 1, MAX),
        _number(last, first, MAX),
    )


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
