"""A bundle's receipt: what its writer held, signed, in as many parts as that takes."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from logferry.bundles import names
from logferry.bundles.records import ReceiptPart
from logferry.bundles.tally import Tally
from logferry.errors import HomeError
from logferry.formats import varu64
from logferry.formats.keys import KEY_BYTES, KeyPair, is_signed_by
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed
from logferry.replica.acknowledgements import MAX_MISSED, Acknowledgement, are_sound, holding_of, missed_spans
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog

_CONTEXT = b"logferry receipt 1\n"  # no entry or message that a key signs begins so
_LINES_PER_PART = 512
_HASH_BYTES = 32
_MAX_TIME_US = 250_000_000_000_000_000  # within the year 9999
_ALL_TOPICS, _NO_ENTRIES = 1, 2

logger = logging.getLogger("logferry")


class Line(NamedTuple):
    name: LogName
    said: Acknowledgement
    top: int
    is_followed: bool


class Receipt(NamedTuple):
    writer: bytes
    time_us: int
    has_all_topics: bool
    has_entries: bool  # whether its bundle was to carry any
    lines: list[Line]

    @property
    def time(self) -> str:
        return f"{datetime.fromtimestamp(self.time_us // 10**6, UTC):%Y-%m-%dT%H:%M:%SZ}"


def next_time(store: Store) -> int:
    """Later than this home's last receipt, even if its clock has gone back."""
    time_us = time.time_ns() // 1000
    with suppress(HomeError), store.transaction():  # a full disk must not keep a device from unloading
        time_us = max(time_us, store.own.receipt_serial.get() + 1)
        store.own.receipt_serial.set(time_us)
    return time_us


def line_of(store: Store, owner: bytes, log: StoredLog) -> Line:
    heights = log.served(log.height), log.served(log.complete)
    said = Acknowledgement(log.head[:_HASH_BYTES], *heights, missed_spans(store, log))
    is_followed = log.name.author == owner or store.interests.follow_of(log.name) is not None
    return Line(log.name, said, log.served(log.top), is_followed)


def sign(receipt: Receipt, key: KeyPair) -> Iterator[ReceiptPart]:
    flags = _ALL_TOPICS * receipt.has_all_topics + _NO_ENTRIES * (not receipt.has_entries)
    starts = range(0, max(1, len(receipt.lines)), _LINES_PER_PART)
    for index, start in enumerate(starts):
        lines = receipt.lines[start : start + _LINES_PER_PART]
        body = _numbers(receipt.time_us, flags, len(starts), index, len(lines)) + b"".join(
            map(_encode, lines)
        )
        yield ReceiptPart(key.public, key.sign(_CONTEXT + body), body)


class Collector:
    """Gathers the parts that an import meets. A receipt counts only if it has them all."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._parts: dict[tuple[bytes, int, int, int], dict[int, list[Line]]] = defaultdict(dict)

    def take(self, part: ReceiptPart) -> None:
        try:
            if not is_signed_by(part.writer, _CONTEXT + part.body, part.signature):
                raise Malformed("its signature is wrong")
            (time_us, flags, parts, index, count), at = _read_numbers(part.body, 0, 5)
            if time_us > _MAX_TIME_US or index >= parts:
                raise Malformed("its time or its number is out of range")
            lines = []
            for _ in range(count):
                line, at = _read_line(part.body, at)
                lines.append(line)
        except Malformed as error:
            self._tally.flaw(f"a receipt in the name of {part.writer.hex()[:12]} is not believed: {error}")
        else:
            self._parts[part.writer, time_us, flags, parts][index] = lines

    def receipts(self) -> Iterator[Receipt]:
        for (writer, time_us, flags, count), parts in sorted(self._parts.items()):
            if len(parts) == count:
                lines = [line for part in parts.values() for line in part]
                yield Receipt(writer, time_us, bool(flags & _ALL_TOPICS), not flags & _NO_ENTRIES, lines)
            else:
                self._tally.flaw(f"the receipt of {writer.hex()[:12]} is not believed: part of it is missing")


def record(store: Store, receipt: Receipt) -> bool:
    """Inside the caller's transaction. False if its writer has been heard since, and may hold less by now."""
    writer = receipt.writer
    heard_us, taken_us = store.peers.seen_us(writer), store.peers.receipt_serial(writer)
    if receipt.time_us != heard_us and receipt.time_us <= max(heard_us, taken_us):
        logger.warning(
            "the receipt of %s from %s is passed over: that node has been heard since",
            writer.hex()[:12],
            receipt.time,
        )
        return False
    if receipt.has_all_topics:
        store.peers.clear(writer)
    holdings = [
        holding_of(store, log, line.said) for line in receipt.lines if (log := store.logs.get(line.name.key))
    ]
    store.peers.record(writer, holdings, receipt.time_us)
    store.peers.note_receipt(writer, receipt.time_us)
    return True


def _encode(line: Line) -> bytes:
    start, height, complete, missed = line.said
    ends = (end for span in missed for end in span)
    numbers = _numbers(height, complete, line.top, line.is_followed, len(missed), *ends)
    return names.encode(line.name) + line.name.author + start.ljust(_HASH_BYTES, b"\0") + numbers


def _read_line(body: bytes, at: int) -> tuple[Line, int]:
    topic, generation, author_at = names.read(body, at)
    hash_at = author_at + KEY_BYTES
    (height, complete, top, is_followed, count), at = _read_numbers(body, hash_at + _HASH_BYTES, 5)
    ends, at = _read_numbers(body, at, 2 * min(count, MAX_MISSED + 1))
    missed = tuple(zip(ends[::2], ends[1::2], strict=True))
    if not (complete <= height <= top <= MAX_SEQ and are_sound(missed, height)):
        raise Malformed("its heights are out of order")
    said = Acknowledgement(body[hash_at : hash_at + _HASH_BYTES] if height else b"", height, complete, missed)
    return Line(LogName(body[author_at:hash_at], topic, generation), said, top, bool(is_followed)), at


def _numbers(*numbers: int) -> bytes:
    return b"".join(varu64.encode(int(number)) for number in numbers)


def _read_numbers(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, at = varu64.decode(data, at)
        numbers.append(number)
    return numbers, at
