"""The control channel's messages, and their bytes."""

from enum import IntEnum
from typing import NamedTuple

from logferry.errors import Violation
from logferry.formats import bamboo, varu64
from logferry.formats.bamboo import Entry, LogKey
from logferry.formats.keys import KEY_BYTES
from logferry.protocols.bamboo.terms import ALL, NOTIFY, Interest, Range

_PROPOSAL = 0x80
_EAGERNESS, _NOTIFY, _UP_TO, _ALL = 0x60, 0x20, 0x40, 0x60
_FINITE, _OFFSET, _PAYLOADS_ONLY, _SPARSE, _MANDATORY = 0x10, 0x08, 0x04, 0x02, 0x01
_ALLOW_SKIPS = 0x10
_ADJUSTABLE = (0x08, 0x04, 0x02, 0x01)  # end, upper, min_size, max_size


class Reason(IntEnum):
    REFUSED = 128
    RESOURCE_LIMIT = 129
    DONE = 130
    CONFIRMING = 131
    PAYLOAD_MISSING = 132
    HASH_MISMATCH = 133
    LOG_ENDED = 134
    FORKED = 135


class Credit(NamedTuple):
    amount: int


class Proposal(NamedTuple):
    number: int
    log: LogKey
    span: Range
    interest: Interest
    anchor_hash: bytes | None


class Adjustment(NamedTuple):
    number: int
    eagerness: int | None = None
    allow_skips: bool = False
    end: int | None = None
    upper: int | None = None
    min_size: int | None = None
    max_size: int | None = None


class Cancellation(NamedTuple):
    number: int
    reason: Reason
    entries: tuple[Entry, ...] = ()  # one with HASH_MISMATCH, two with FORKED
    end: int | None = None  # with LOG_ENDED


Message = Credit | Proposal | Adjustment | Cancellation


def encode(message: Message) -> bytes:
    match message:
        case Credit(amount):
            return b"\0" + varu64.encode(amount)
        case Cancellation(number, reason, entries, end):
            return bytes([reason]) + _numbers(number, end) + b"".join(entry.encoded for entry in entries)
        case Adjustment(number, eagerness, allow_skips):
            flags, eager_size = _encode_eagerness(eagerness)
            values = (message.end, message.upper, message.min_size, message.max_size)
            flags |= sum(flag for flag, value in zip(_ADJUSTABLE, values, strict=True) if value is not None)
            return bytes([flags | _ALLOW_SKIPS * allow_skips]) + _numbers(number, eager_size, *values)
        case Proposal():
            return _encode_proposal(message)


def read(data: bytes | bytearray, at: int) -> tuple[Message, int]:
    """The message at `at`, and the position after it. Raises `Truncated` if it is not all there."""
    if at >= len(data):
        raise varu64.Truncated("a message is cut off")
    reader, first = _Reader(data, at + 1), data[at]
    message: Message
    if first == 0:
        message = Credit(reader.number())
    elif first < Reason.REFUSED:
        number, eagerness = reader.number(), reader.eagerness(first)
        values = [reader.number() if first & flag else None for flag in _ADJUSTABLE]
        message = Adjustment(number, eagerness, bool(first & _ALLOW_SKIPS), *values)
    elif first <= Reason.FORKED:
        number, entry_count = (
            reader.number(),
            {Reason.HASH_MISMATCH: 1, Reason.FORKED: 2}.get(Reason(first), 0),
        )
        entries = tuple(reader.entry() for _ in range(entry_count))
        message = Cancellation(
            number, Reason(first), entries, reader.number() if first == Reason.LOG_ENDED else None
        )
    elif first & _EAGERNESS:
        message = _read_proposal(first, reader)
    else:
        raise Violation("unused-control-byte", f"a control message starts with the unused byte {first}")
    return message, reader.at


def _numbers(*values: int | None) -> bytes:
    return b"".join(varu64.encode(value) for value in values if value is not None)


def _encode_eagerness(eagerness: int | None) -> tuple[int, int | None]:
    flags = {None: 0, NOTIFY: _NOTIFY, ALL: _ALL}.get(eagerness, _UP_TO)
    return flags, eagerness if flags == _UP_TO else None


def _encode_proposal(proposal: Proposal) -> bytes:
    number, log, span, interest, anchor_hash = proposal
    flags, eager_size = _encode_eagerness(interest.eagerness)
    flags |= _PROPOSAL | _FINITE * (span.end is not None) | _OFFSET * (span.offset is not None)
    flags |= _PAYLOADS_ONLY * span.payloads_only | _SPARSE * span.sparse | _MANDATORY * interest.mandatory
    lower = span.lower if span.offset is None else None
    return b"".join(
        (
            bytes([flags]) + varu64.encode(number) + log.author,
            _numbers(log.log_id, span.start, lower, interest.min_size, interest.max_size),
            bamboo.HASH_PREFIX + anchor_hash if anchor_hash else b"",
            _numbers(eager_size, span.end, span.end and (span.upper or span.end), span.offset),
        )
    )


class _Reader:
    def __init__(self, data: bytes | bytearray, at: int) -> None:
        self._data = data
        self.at = at

    def number(self) -> int:
        value, self.at = varu64.decode(self._data, self.at)
        return value

    def log(self) -> LogKey:
        self.at += KEY_BYTES
        return LogKey(bytes(self._data[self.at - KEY_BYTES : self.at]), self.number())

    def hash(self) -> bytes:
        value, self.at = bamboo.read_hash(self._data, self.at)
        return value

    def entry(self) -> Entry:
        value, self.at = bamboo.read(self._data, self.at)
        return value

    def eagerness(self, flags: int) -> int | None:
        if flags & _EAGERNESS == _UP_TO:
            return self.number()
        return {_NOTIFY: NOTIFY, _ALL: ALL}.get(flags & _EAGERNESS)


def _read_proposal(flags: int, reader: _Reader) -> Proposal:
    number, log, start = reader.number(), reader.log(), reader.number()
    lower = 1 if flags & _OFFSET else reader.number()
    min_size, max_size = reader.number(), reader.number()
    anchor_hash = reader.hash() if flags & _OFFSET or lower > 1 else None
    eagerness = reader.eagerness(flags)
    assert eagerness is not None
    end, upper = (reader.number(), reader.number()) if flags & _FINITE else (None, None)
    offset = reader.number() if flags & _OFFSET else None
    span = Range(start, end, lower, upper, offset, bool(flags & _PAYLOADS_ONLY), bool(flags & _SPARSE))
    return Proposal(
        number, log, span, Interest(eagerness, min_size, max_size, bool(flags & _MANDATORY)), anchor_hash
    )
