"""What a bundle's frames hold."""

from enum import IntEnum
from typing import Any, NamedTuple

from logferry.bundles import frames, names
from logferry.formats import bamboo, varu64
from logferry.formats.bamboo import Entry
from logferry.formats.envelopes import Envelope, Opened
from logferry.formats.forks import ForkProof, find_fork
from logferry.formats.interface import LogFormat
from logferry.formats.keys import KEY_BYTES, SIGNATURE_BYTES
from logferry.formats.reading_keys import ReadingKey
from logferry.formats.registry import foreign_formats
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed

VERSION = 1
PIECE_BYTES = 256 << 10
TAG_BYTES = 8

_TITLE = b"logferry bundle "
_FIRST_OPTIONAL_KIND = 128


class _Kind(IntEnum):
    START = 1
    END = 2
    LISTED = 3
    ENTRY = 4
    PAYLOAD = 5
    SPARE = 6
    FORK = 7
    SEALED = 126  # those between are each format's `bundle_kind`
    ENVELOPE = 127
    RECEIPT = 128
    READING_KEY = 129
    OPENED = 130


class Start(NamedTuple):
    version: int = VERSION


class End(NamedTuple):
    pass


class Listed(NamedTuple):
    """A line of the table of contents."""

    name: LogName
    first: int
    last: int


class Carried(NamedTuple):
    name: LogName
    entry: Entry
    has_payload: bool
    is_stranded: bool = False
    offset: int = 0  # of the first piece that follows


class Payload(NamedTuple):
    tag: bytes  # the start of its entry's hash
    offset: int
    data: bytes


class Spare(NamedTuple):
    """An entry that others are verified through. It is used only where the bundle lacks or has lost it."""

    name: LogName
    entry: Entry


class Forked(NamedTuple):
    name: LogName
    proof: ForkProof
    is_spare: bool = False  # only for those who hold or follow the log


class Foreign(NamedTuple):
    """An entry of another format, with its payload or the next piece of that."""

    format: LogFormat[Any]
    entry: bytes
    is_last: bool = True
    data: bytes = b""


class ReceiptPart(NamedTuple):
    writer: bytes
    signature: bytes
    body: bytes


class Sealed(NamedTuple):
    envelope: Envelope
    is_carried_on: bool = True  # otherwise it makes sense only in its own bundle


class Keyed(NamedTuple):
    """The writer's word on its network's reading key."""

    writer: bytes
    signature: bytes
    key: ReadingKey


class Unknown(NamedTuple):
    is_optional: bool


Known = (
    Start
    | End
    | Listed
    | Carried
    | Payload
    | Spare
    | Forked
    | Foreign
    | ReceiptPart
    | Sealed
    | Keyed
    | Opened
)


def encode(record: Known) -> bytes:
    match record:
        case Carried(name, entry, has_payload, is_stranded, offset):
            flags = bytes([has_payload]) + (
                bytes([is_stranded]) + varu64.encode(offset) if is_stranded or offset else b""
            )
            return frames.encode(_Kind.ENTRY, names.encode(name) + entry.encoded + flags)
        case Payload(tag, offset, data):
            return frames.encode(_Kind.PAYLOAD, tag + varu64.encode(offset) + data)
        case Spare(name, entry):
            return frames.encode(_Kind.SPARE, names.encode(name) + entry.encoded)
        case Listed(name, first, last):
            span = varu64.encode(first) + varu64.encode(last)
            return frames.encode(_Kind.LISTED, names.encode(name) + name.author + span)
        case Forked(name, (_, first, second), is_spare):
            return frames.encode(
                _Kind.FORK, names.encode(name) + first.encoded + second.encoded + b"\1" * is_spare
            )
        case Foreign(format, encoded, is_last, data):
            rest = bytes([is_last]) + data if format.has_payloads else b""
            return frames.encode(format.bundle_kind, varu64.encode(len(encoded)) + encoded + rest)
    return frames.encode(*_of_the_bundle(record))


def _of_the_bundle(record: Start | End | ReceiptPart | Sealed | Keyed | Opened) -> tuple[int, bytes]:
    match record:
        case ReceiptPart():
            return _Kind.RECEIPT, b"".join(record)
        case Sealed(envelope, is_carried_on):
            return _Kind.ENVELOPE if is_carried_on else _Kind.SEALED, envelope.encoded
        case Keyed(writer, signature, key):
            return _Kind.READING_KEY, writer + signature + key.encode()
        case Opened():
            return _Kind.OPENED, record.encode()
        case Start(version):
            return _Kind.START, _TITLE + varu64.encode(version)
        case End():
            return _Kind.END, b""


def decode(kind: int, body: bytes) -> Known | Unknown:
    """Raises `Malformed`. Checks no entry's signature. Bytes after a record's fields are left for later releases."""
    match kind:
        case _Kind.PAYLOAD:
            offset, at = varu64.decode(body, TAG_BYTES)
            return Payload(body[:TAG_BYTES], offset, body[at:])
        case _Kind.ENTRY:
            name, entry, at = _named_entry(body)
            has_payload, at = varu64.decode(body, at)
            offset = varu64.decode(body, at + 1)[0] if body[at + 1 :] else 0
            return Carried(name, entry, bool(has_payload), body[at : at + 1] == b"\1", offset)
        case _Kind.SPARE:
            return Spare(*_named_entry(body)[:2])
        case _Kind.LISTED:
            return decode_listed(body)
        case _Kind.FORK:
            return _forked(body)
    return _decode_other(kind, body)


def _decode_other(kind: int, body: bytes) -> Known | Unknown:
    at = KEY_BYTES + SIGNATURE_BYTES
    match kind:
        case _Kind.ENVELOPE | _Kind.SEALED:
            return Sealed(Envelope.decode(body), kind == _Kind.ENVELOPE)
        case _Kind.READING_KEY:
            return Keyed(body[:KEY_BYTES], body[KEY_BYTES:at], ReadingKey.read(body, at)[0])
        case _Kind.OPENED:
            return Opened.decode(body)
        case _Kind.RECEIPT:
            return ReceiptPart(body[:KEY_BYTES], body[KEY_BYTES:at], body[at:])
        case _Kind.START:
            return Start(varu64.decode(body, len(_TITLE))[0])
        case _Kind.END:
            return End()
    format = next((each for each in foreign_formats() if each.bundle_kind == kind), None)
    return _foreign(format, body) if format else Unknown(kind >= _FIRST_OPTIONAL_KIND)


def _foreign(format: LogFormat[Any], body: bytes) -> Foreign:
    length, start = varu64.decode(body)
    is_last, at = varu64.decode(body, start + length) if format.has_payloads else (True, len(body))
    return Foreign(format, body[start : start + length], bool(is_last), body[at:])


def _named_entry(body: bytes) -> tuple[LogName, Entry, int]:
    topic, generation, at = names.read(body, 0)
    entry, at = bamboo.read(body, at)
    return names.name_of(entry, topic, generation), entry, at


def decode_listed(body: bytes) -> Listed:
    topic, generation, author_at = names.read(body, 0)
    first, at = varu64.decode(body, author_at + KEY_BYTES)
    last, _ = varu64.decode(body, at)
    if not 1 <= first <= last:
        raise Malformed("a listed range is empty")
    return Listed(LogName(body[author_at : author_at + KEY_BYTES], topic, generation), first, last)


def _forked(body: bytes) -> Forked:
    name, first, at = _named_entry(body)
    second, at = bamboo.read(body, at)
    if (proof := find_fork(first, second)) is None:
        raise Malformed("two entries prove no fork")
    return Forked(name, proof, body[at : at + 1] == b"\1")
