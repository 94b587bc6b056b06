"""A bundle's receipt: what its writer held, signed, in as many parts as that takes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from logferry.bundles import names
from logferry.bundles.records import ReceiptPart
from logferry.bundles.tally import Tally
from logferry.errors import HomeError
from logferry.formats import varu64
from logferry.formats.keys import KEY_BYTES, KeyPair, is_signed_by
from logferry.formats.topics import LogName
from logferry.formats.varu64 import Malformed
from logferry.replica import strands
from logferry.replica.acknowledgements import MAX_MISSED, Acknowledgement, are_sound
from logferry.replica.handovers import read_topics
from logferry.replica.receipts import HASH_BYTES, Line, Receipt, next_serial
from logferry.replica.strands import Word
from logferry.store import Store
from logferry.store.logs import MAX_SEQ

_CONTEXT = b"logferry receipt 1\n"  # no entry or message that a key signs begins so
_LINES_PER_PART = 512
MAX_LINES_SEALED = 256  # in a receipt that carriers take back
_MAX_TIME_US = 250_000_000_000_000_000  # within the year 9999
_ALL_TOPICS, _NO_ENTRIES = 1, 2


def begin(store: Store) -> tuple[int, int]:
    """The serial and the time of a new receipt."""
    serial = time_us = time.time_ns() // 1000
    with suppress(HomeError), store.transaction():  # a full disk must not keep a device from unloading
        serial = next_serial(store, time_us)
    return serial, time_us


def sign(receipt: Receipt, key: KeyPair) -> Iterator[ReceiptPart]:
    flags = _ALL_TOPICS * receipt.has_all_topics + _NO_ENTRIES * (not receipt.has_entries)
    topics = " ".join(receipt.passed_on).encode()
    parts = _in_parts(receipt.lines)
    for index, lines in enumerate(parts):
        words = [_encode_word(at, word) for at, line in enumerate(lines) for word in line.strands]
        body = _numbers(receipt.serial, flags, len(parts), index, len(lines)) + b"".join(map(_encode, lines))
        if topics or words or receipt.time_us != receipt.serial:
            body += _numbers(receipt.time_us, len(topics)) + topics
        if words:
            body += _numbers(len(words)) + b"".join(words)
        yield ReceiptPart(key.public, key.sign(_CONTEXT + body), body)


class Parts:
    """Gathers the parts that an import meets. A receipt counts only if it has them all."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._parts: dict[tuple[bytes, int, int, tuple[str, ...], int, int], dict[int, list[Line]]] = (
            defaultdict(dict)
        )

    def take(self, part: ReceiptPart) -> None:
        try:
            if not is_signed_by(part.writer, _CONTEXT + part.body, part.signature):
                raise Malformed("its signature is wrong")
            (serial, flags, parts, index, count), at = _read_numbers(part.body, 0, 5)
            lines = []
            for _ in range(count):
                line, at = _read_line(part.body, at)
                lines.append(line)
            (time_us, size), at = _read_numbers(part.body, at, 2) if part.body[at:] else ([serial, 0], at)
            topics = read_topics(part.body[at : at + size].decode("latin-1").split())
            if part.body[at + size :]:
                _read_words(part.body, at + size, lines)
            if not (time_us <= serial <= _MAX_TIME_US and serial and index < parts):
                raise Malformed("its time or its number is out of range")
        except Malformed as error:
            self._tally.flaw(f"a receipt in the name of {part.writer.hex()[:12]} is not believed: {error}")
        else:
            self._parts[part.writer, serial, time_us, topics, flags, parts][index] = lines

    def receipts(self) -> Iterator[Receipt]:
        for (writer, serial, time_us, topics, flags, count), parts in sorted(self._parts.items()):
            if len(parts) == count:
                lines = [line for part in parts.values() for line in part]
                has_all_topics, has_entries = bool(flags & _ALL_TOPICS), not flags & _NO_ENTRIES
                yield Receipt(writer, serial, time_us, has_all_topics, has_entries, topics, lines)
            else:
                self._tally.flaw(f"the receipt of {writer.hex()[:12]} is not believed: part of it is missing")


def _in_parts(lines: list[Line]) -> list[list[Line]]:
    """Each fits a frame, since a strand takes no more room than a line."""
    parts: list[list[Line]] = [[]]
    count = 0
    for line in lines:
        if count >= _LINES_PER_PART:
            parts.append([])
            count = 0
        parts[-1].append(line)
        count += 1 + len(line.strands)
    return parts


def _encode_word(line: int, word: Word) -> bytes:
    ends = (end for span in word.missed for end in span)
    return word.hash + _numbers(line, word.first, word.last, len(word.missed), *ends)


def _read_words(body: bytes, at: int, lines: list[Line]) -> None:
    count, at = varu64.decode(body, at)
    words: dict[int, list[Word]] = defaultdict(list)
    for _ in range(count):
        start = body[at : at + strands.HASH_BYTES]
        (line, first, last, spans), at = _read_numbers(body, at + strands.HASH_BYTES, 4)
        ends, at = _read_numbers(body, at, 2 * min(spans, MAX_MISSED + 1))
        missed = tuple(zip(ends[::2], ends[1::2], strict=True))
        if not (line < len(lines) and 1 <= first <= last <= MAX_SEQ and are_sound(missed, last)):
            raise Malformed("a strand is out of range")
        words[line].append(Word(first, last, start, missed))
    for line, some in words.items():
        lines[line] = lines[line]._replace(strands=tuple(some))


def _encode(line: Line) -> bytes:
    start, height, complete, missed, _ = line.said
    ends = (end for span in missed for end in span)
    numbers = _numbers(height, complete, line.top, line.is_followed, len(missed), *ends)
    return names.encode(line.name) + line.name.author + start.ljust(HASH_BYTES, b"\0") + numbers


def _read_line(body: bytes, at: int) -> tuple[Line, int]:
    topic, generation, author_at = names.read(body, at)
    hash_at = author_at + KEY_BYTES
    (height, complete, top, is_followed, count), at = _read_numbers(body, hash_at + HASH_BYTES, 5)
    ends, at = _read_numbers(body, at, 2 * min(count, MAX_MISSED + 1))
    missed = tuple(zip(ends[::2], ends[1::2], strict=True))
    if not (complete <= height <= top <= MAX_SEQ and are_sound(missed, height)):
        raise Malformed("its heights are out of order")
    said = Acknowledgement(body[hash_at : hash_at + HASH_BYTES] if height else b"", height, complete, missed)
    return Line(LogName(body[author_at:hash_at], topic, generation), said, top, bool(is_followed)), at


def _numbers(*numbers: int) -> bytes:
    return b"".join(varu64.encode(int(number)) for number in numbers)


def _read_numbers(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, at = varu64.decode(data, at)
        numbers.append(number)
    return numbers, at
