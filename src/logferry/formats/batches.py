"""Batches: many records in one payload, compressed, and given back byte for byte. See docs/spec/batches.md.

A batch begins with a mark that is made from its own place in its log, so no other payload is taken for one.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import NamedTuple

from logferry.formats import varu64
from logferry.formats.bamboo import LogKey
from logferry.formats.varu64 import Malformed

MAX_RECORDS = 65_536
MAX_OPENED_BYTES = 16 << 20  # of all its records
MAX_PAYLOAD_BYTES = 20 << 20  # and of what its frame holds
MAX_CELLS = 1 << 20  # when it is laid out by column
HEAD_BYTES = 16  # enough for `head_of`
SPAN_BYTES = 48  # and for `span_of`
FINGERPRINT_BYTES = 12

FULL_RECORDS, FULL_BYTES = 8192, 1 << 20  # at which we close one

MAGIC = b"\xf5B"
_MARK_BYTES = 10
_BY_COLUMN, _HAS_ORIGIN, _IS_REJECTS = 1, 2, 4
_FIRST_SHAPE, _MAX_SHAPES = ord("0"), 200  # so that no shape's byte is a comma
_LEVEL, _SMALL_LEVEL = 7, 16


class Origin(NamedTuple):
    """Where in which file the records were. Two with equal author, topic, origin and bytes are one."""

    fingerprint: bytes
    offsets: Sequence[int]


class Batch(NamedTuple):
    records: Sequence[bytes]
    origin: Origin | None = None
    is_rejects: bool = False  # each record is JSON that describes a line which could not be read


class Columns(NamedTuple):
    """A batch whose records are not yet put together. Each record is one cell of each column, with commas between."""

    records: int
    columns: list[tuple[bytes, bytes]]  # what all its cells begin with, and the rest of each after a comma
    origin: Origin | None
    is_rejects: bool

    @property
    def size(self) -> int:
        """Of all its records."""
        return sum(self.records * len(start) + len(rest) for start, rest in self.columns) - self.records


class Head(NamedTuple):
    """What a batch says of itself, which costs no decompression. `open_batch` holds it to that."""

    records: int
    is_rejects: bool


def mark(log: LogKey, seq: int) -> bytes:
    place = log.author + log.log_id.to_bytes(8) + seq.to_bytes(8)
    return MAGIC + blake2b(b"logferry batch 1\n" + place).digest()[: _MARK_BYTES - len(MAGIC)]


def is_batch(log: LogKey, seq: int, payload: bytes) -> bool:
    return payload.startswith(MAGIC) and payload.startswith(mark(log, seq))


def head_of(log: LogKey, seq: int, start: bytes) -> Head | None:
    """From the first `HEAD_BYTES` of a payload. None if it is no batch. Raises `Malformed`."""
    if not is_batch(log, seq, start):
        return None
    flags, count, _ = _read_head(start)
    return Head(count, bool(flags & _IS_REJECTS))


def span_of(start: bytes) -> tuple[bytes, int, int] | None:
    """A batch's fingerprint and its first and last offset, if it has an origin. Raises `Malformed`."""
    flags, _, at = _read_head(start)
    return _read_span(start, at)[0] if flags & _HAS_ORIGIN else None


def in_batches(records: Iterable[bytes], overhead: int = 0) -> Iterator[list[bytes]]:
    """Only a record that is too large for any batch makes a list that is not `fits`."""
    run: list[bytes] = []
    size = 0
    for record in records:
        if run and (size + len(record) > FULL_BYTES or len(run) >= FULL_RECORDS):
            yield run
            run, size = [], 0
        run.append(record)
        size += len(record) + overhead
    if run:
        yield run


def fits(records: Sequence[bytes]) -> bool:
    return 0 < len(records) <= MAX_RECORDS and sum(map(len, records)) <= MAX_OPENED_BYTES


def pack(batch: Batch) -> bytes:
    """All of the payload but its `mark`, which goes in front. Any thread may run it."""
    import zstandard  # a plain append has no time to load it

    records, origin, is_rejects = batch
    if not fits(records):
        raise ValueError("these records fit no batch")
    parts, span = [], b""
    if origin:
        first, last = origin.offsets[0], origin.offsets[-1]
        parts.append(_numbers(later - earlier for earlier, later in pairwise([first, *origin.offsets])))
        span = origin.fingerprint + varu64.encode(first) + varu64.encode(last - first)
    columns = _by_column(records)
    parts += columns or [_numbers(map(len, records)), b"".join(records)]
    level = _SMALL_LEVEL if len(records) <= 256 else _LEVEL
    compressor = zstandard.ZstdCompressor(level).compressobj(sum(map(len, parts)))
    frame, unflushed = [], 0
    for part in parts:
        frame.append(compressor.compress(part))
        if (unflushed := unflushed + len(part)) >= 1024:  # a block has its own code for its own kind of text
            frame.append(compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
            unflushed = 0
    flags = _BY_COLUMN * bool(columns) + _HAS_ORIGIN * bool(origin) + _IS_REJECTS * is_rejects
    return b"".join([bytes([flags]), varu64.encode(len(records)), span, *frame, compressor.flush()])


def open_batch(log: LogKey, seq: int, payload: bytes) -> Batch | None:
    """None if it is no batch, and so one record. Raises `Malformed` if it is past a limit, or does not decode."""
    if not is_batch(log, seq, payload):
        return None
    flags, count, origin, body = _unpacked(payload)
    records = _from_columns(body, count) if flags & _BY_COLUMN else _from_rows(body, count)
    return Batch(records, origin, bool(flags & _IS_REJECTS))


def open_columns(log: LogKey, seq: int, payload: bytes) -> Columns | None:
    """A quicker way into a sound batch whose records all have as many cells. For all else, `open_batch` decides."""
    if not is_batch(log, seq, payload) or not _read_head(payload)[0] & _BY_COLUMN:
        return None
    flags, count, origin, body = _unpacked(payload)
    head = re.match(rb"1\n([1-9]\d{0,6})\n(?=,)", body)
    if not head or int(head[1]) * count > MAX_CELLS or body.count(b",") != int(head[1]) * (count + 1):
        return None
    columns = re.compile(rb",([^,]*+)((?>,[^,]*+){%d}+)" % count).findall(body, head.end())
    opened = Columns(count, columns, origin, bool(flags & _IS_REJECTS))
    return opened if opened.size <= MAX_OPENED_BYTES else None


def _unpacked(payload: bytes) -> tuple[int, int, Origin | None, bytes]:
    """Its flags, its count of records, and the body that holds those."""
    import zstandard

    flags, count, at = _read_head(payload)
    span, at = _read_span(payload, at) if flags & _HAS_ORIGIN else (None, at)
    try:
        size = zstandard.frame_content_size(payload[at : at + 18])
        if size < 1 or max(len(payload), size) > MAX_PAYLOAD_BYTES:
            raise Malformed(f"a batch states no size, or is larger than {MAX_PAYLOAD_BYTES >> 20} MiB")
        body = zstandard.ZstdDecompressor().decompress(payload[at:], allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise Malformed(f"a batch cannot be decompressed: {error}") from None
    origin = None
    if span:
        steps, body = _read_numbers(body, count)
        origin = Origin(span[0], list(accumulate(steps, initial=span[1]))[1:])
        if (origin.offsets[0], origin.offsets[-1]) != span[1:]:
            raise Malformed("a batch's offsets are not as it says")
    return flags, count, origin, body


def _read_head(payload: bytes) -> tuple[int, int, int]:
    flags, at = varu64.decode(payload, _MARK_BYTES)
    count, at = varu64.decode(payload, at, canonical=True)
    if flags > _BY_COLUMN + _HAS_ORIGIN + _IS_REJECTS:
        raise Malformed("a batch has flags that need a newer logferry")
    if not 0 < count <= MAX_RECORDS:
        raise Malformed(f"a batch has {count:,} records; it may have 1 to {MAX_RECORDS:,}")
    return flags, count, at


def _read_span(payload: bytes, at: int) -> tuple[tuple[bytes, int, int], int]:
    first, end = varu64.decode(payload, at + FINGERPRINT_BYTES, canonical=True)
    length, end = varu64.decode(payload, end, canonical=True)
    if first + length >= 2**63:
        raise Malformed("a batch has an offset beyond 2**63")
    return (payload[at : at + FINGERPRINT_BYTES], first, first + length), end


def _by_column(records: Sequence[bytes]) -> list[bytes] | None:
    """Cut at commas, which parts JSON and CSV alike. What all cells of a column begin with is written once."""
    commas = [record.count(b",") for record in records]
    shapes = dict.fromkeys(commas)
    if len(shapes) > min(_MAX_SHAPES, len(records) // 2) or sum(commas) + len(commas) > MAX_CELLS:
        return None
    symbols = {shape: symbol for symbol, shape in enumerate(shapes, _FIRST_SHAPE)}
    parts = [_numbers([len(shapes)]) + _numbers(shape + 1 for shape in shapes)]
    parts += [bytes(map(symbols.__getitem__, commas))] if len(shapes) > 1 else []
    for shape in shapes:
        alike = [record for record, its in zip(records, commas, strict=True) if its == shape]
        cells = b",".join(alike).split(b",")
        for place in range(shape + 1):
            start = b"," + _common_start(column := cells[place :: shape + 1])
            parts.append(start + (b"," + b",".join(column)).replace(start, b","))
    return parts


def _common_start(cells: list[bytes]) -> bytes:
    low, high = min(cells), max(cells)
    return low[: next((at for at, byte in enumerate(low) if byte != high[at]), len(low))]


def _from_columns(body: bytes, count: int) -> list[bytes]:
    [shapes], body = _read_numbers(body, 1)
    if not 0 < shapes <= _MAX_SHAPES:
        raise Malformed(f"a batch has {shapes:,} shapes; it may have 1 to {_MAX_SHAPES}")
    widths, body = _read_numbers(body, shapes)
    order = body[:count] if shapes > 1 else bytes([_FIRST_SHAPE]) * count
    rows = [order.count(_FIRST_SHAPE + shape) for shape in range(shapes)]
    total = sum(width * n for width, n in zip(widths, rows, strict=True))
    if (
        sum(rows) != count
        or not all(rows + widths)
        or total > MAX_CELLS
        or body.count(b",") != total + sum(widths)
    ):
        raise Malformed(f"a batch's cells are not as it says, or more than {MAX_CELLS:,}")
    before, *cells = body.split(b",")
    if len(before) != count * (shapes > 1):
        raise Malformed("a batch has stray bytes before its cells")
    size, at, made = len(body) - len(before) - sum(widths) - count, 0, {}
    for symbol, (width, n) in enumerate(zip(widths, rows, strict=True), _FIRST_SHAPE):
        end = at + width * (n + 1)
        starts = cells[at : end : n + 1]
        _check_size(size := size + (n - 1) * sum(map(len, starts)))
        template = b"%b,".join(start.replace(b"%", b"%%") for start in starts) + b"%b"
        columns = (cells[first : first + n] for first in range(at + 1, end, n + 1))
        made[symbol], at = map(template.__mod__, zip(*columns, strict=True)), end
    return list(made[_FIRST_SHAPE]) if shapes == 1 else [next(made[symbol]) for symbol in order]


def _from_rows(body: bytes, count: int) -> list[bytes]:
    lengths, body = _read_numbers(body, count)
    _check_size(len(body))
    if sum(lengths) != len(body):
        raise Malformed("a batch's records are not as long as it says")
    return [body[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def _check_size(size: int) -> None:
    if size > MAX_OPENED_BYTES:
        raise Malformed(f"a batch's records take more than {MAX_OPENED_BYTES >> 20} MiB")


def _numbers(numbers: Iterable[int]) -> bytes:
    return " ".join(map(str, numbers)).encode() + b"\n"


def _read_numbers(body: bytes, count: int) -> tuple[list[int], bytes]:
    line, end, rest = body.partition(b"\n")
    numbers = line.split(b" ", count)
    if (
        not end
        or len(numbers) != count
        or not all(number.isdigit() and len(number) < 20 for number in numbers)
    ):
        raise Malformed("a batch has a list of numbers that is not as long as it says")
    return list(map(int, numbers)), rest
