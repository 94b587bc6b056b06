"""One message to or from its CBOR array, in the reference node's bytes."""

from itertools import groupby
from typing import Any

import cbor2

from logferry.errors import Violation
from logferry.formats.p2panda import cbor
from logferry.formats.p2panda.ids import in_wire_order, parse_schema_id
from logferry.formats.varu64 import Malformed
from logferry.protocols.p2panda import messages as m
from logferry.protocols.p2panda.have import read_author, read_have

MAX_MESSAGE_BYTES = 1 << 20  # of any but a Have
MAX_SCHEMA_IDS = 4096

ANNOUNCE, SYNC_REQUEST, ENTRY, SYNC_DONE, HAVE = 0, 1, 2, 3, 10
EMPTY_SET, LOWER_BOUND, PAYLOAD, EMPTY_PAYLOAD, DONE, FINGERPRINT, TERMINAL = range(20, 27)
TYPES = frozenset([ANNOUNCE, SYNC_REQUEST, ENTRY, SYNC_DONE, HAVE, *range(20, 27)])


def encode(message: m.Message) -> bytes:
    return cbor2.dumps(_range_items(message) if isinstance(message, m.RangeMessage) else _items(message))


def decode(data: bytes) -> m.Message:
    """Exactly one message. Raises `Violation`, also for a type outside `TYPES`."""
    try:
        kind = type_of(data)
        if kind not in TYPES:
            raise Violation("unknown-message", f"the peer sent a message of the unknown type {kind}")
        if kind == HAVE:
            return read_have(data)
        fields = cbor.load(data, MAX_MESSAGE_BYTES)[1:]
        message = _range_message(kind, fields) if kind >= EMPTY_SET else _message(kind, fields)
        if message is None:
            raise Malformed(f"its items do not fit type {kind}")
    except Malformed as error:
        raise Violation("malformed-message", f"the peer sent a malformed message: {error}") from None
    return message


def type_of(data: bytes | bytearray) -> int:
    """The type of the message that `data` starts with. Raises `Malformed`, or `Truncated` if too short."""
    major, length, at = cbor.read_head(data, 0)
    if major == cbor.ARRAY and length != 0:
        major, kind, _ = cbor.read_head(data, at)
        if major == cbor.UNSIGNED and kind is not None:
            return kind
    raise Malformed("it is not an array that starts with a type number")


def _items(message: m.Announce | m.SyncRequest | m.Entry | m.SyncDone | m.Have) -> list[Any]:
    match message:
        case m.Announce(timestamp, schema_ids, version):
            return [ANNOUNCE, version, timestamp, in_wire_order(schema_ids)]
        case m.SyncRequest(session, mode, schema_ids):
            return [SYNC_REQUEST, session, int(mode), in_wire_order(schema_ids)]
        case m.Entry(session, entry, operation):
            return [ENTRY, session, entry, operation]
        case m.SyncDone(session, live):
            return [SYNC_DONE, session, live]
        case m.Have(session, logs):
            authors = groupby(logs, lambda log: log[0])
            return [HAVE, session, [(author, [log[1:] for log in own]) for author, own in authors]]


def _range_items(message: m.RangeMessage) -> list[Any]:
    match message:
        case m.EmptySet(session, can_respond):
            return [EMPTY_SET, session, can_respond]
        case m.LowerBound(session, bound):
            return [LOWER_BOUND, session, (*bound, 0)]
        case m.Payload(session, item, can_respond, upper):
            return [PAYLOAD, session, item, *(() if upper is None else (can_respond, (*upper, 0)))]
        case m.EmptyPayload(session, upper):
            return [EMPTY_PAYLOAD, session, (*upper, 0)]
        case m.Done(session, upper):
            return [DONE, session, (*upper, 0)]
        case m.Fingerprint(session, fingerprint, upper):
            return [FINGERPRINT, session, fingerprint, (*upper, 0)]
        case m.Terminal(session):
            return [TERMINAL, session]


def _message(kind: int, fields: list[Any]) -> m.Message | None:
    match fields:
        case [version, timestamp, *_] if kind == ANNOUNCE and _number(version) != m.VERSION:
            return m.Announce(_number(timestamp), (), version)  # the rest is that version's to define
        case [_, timestamp, list(schema_ids)] if kind == ANNOUNCE:
            return m.Announce(_number(timestamp), _schema_ids(schema_ids))
        case [session, mode, list(schema_ids)] if kind == SYNC_REQUEST and schema_ids:
            return m.SyncRequest(_number(session), _number(mode), _schema_ids(schema_ids))
        case [session, bytes(entry), bytes() | None as operation] if kind == ENTRY:
            return m.Entry(_number(session), entry, operation)
        case [session, bytes(entry)] if kind == ENTRY:
            return m.Entry(_number(session), entry, None)
        case [session, bool(live)] if kind == SYNC_DONE:
            return m.SyncDone(_number(session), live)
    return None


def _range_message(kind: int, fields: list[Any]) -> m.RangeMessage | None:
    match fields:
        case [session, bytes(fingerprint), upper] if kind == FINGERPRINT and len(fingerprint) == 16:
            return m.Fingerprint(_number(session), fingerprint, _height(upper)[:2])
        case [session, item] if kind == PAYLOAD:
            return m.Payload(_number(session), _height(item))
        case [session, item, bool(can_respond), upper] if kind == PAYLOAD:
            return m.Payload(_number(session), _height(item), can_respond, _height(upper)[:2])
        case [session, upper] if kind == EMPTY_PAYLOAD:
            return m.EmptyPayload(_number(session), _height(upper)[:2])
        case [session, upper] if kind == DONE:
            return m.Done(_number(session), _height(upper)[:2])
        case [session, bound] if kind == LOWER_BOUND:
            return m.LowerBound(_number(session), _height(bound)[:2])
        case [session] if kind == TERMINAL:
            return m.Terminal(_number(session))
        case [session, bool(can_respond)] if kind == EMPTY_SET:
            return m.EmptySet(_number(session), can_respond)
    return None


def _number(value: object) -> int:
    if type(value) is not int or value < 0:  # without tags, CBOR has none above 64 bits
        raise Malformed("an unsigned number was expected")
    return value


def _height(value: object) -> m.Height:
    if not isinstance(value, list) or len(value) != 3:
        raise Malformed("a key, a log id and a sequence number were expected")
    return read_author(value[0]), _number(value[1]), _number(value[2])


def _schema_ids(values: list[Any]) -> tuple[str, ...]:
    if len(values) > MAX_SCHEMA_IDS:
        raise Malformed(f"it names {len(values)} schemas; the limit is {MAX_SCHEMA_IDS}")
    for value in values:
        if not isinstance(value, str):
            raise Malformed("a schema id is not text")
        parse_schema_id(value)
    return in_wire_order(values)
