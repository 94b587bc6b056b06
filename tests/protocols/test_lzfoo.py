import csv
import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import UsageError, Violation
from logferry.protocols.bamboo import lzfoo
from logferry.protocols.bamboo.lzfoo import MAX_BATCH, MAX_PACKET, Compressor, Decompressor

from support.needs import public_file

wire = bytes.fromhex
NOISE = random.Random(1).randbytes(MAX_BATCH)


def expand_by_the_book(history, body, window):
    """A byte at a time, as the format is defined, and with none of our code."""
    source, start = iter(body), len(history)

    def number(first, short):
        return first if first < short else int.from_bytes(bytes(itertools.islice(source, first - short + 1)))

    for first in source:
        length = number(first % 128, 120)
        if first < 128:
            history.extend(itertools.islice(source, length))
            continue
        offset = number(next(source), 248)
        assert 1 <= offset <= window
        for _ in range(length):
            history.append(history[-offset])
    return bytes(history[start:])


def carry(batches, window=65535):
    """Check every body against both decoders, and return the bytes sent."""
    compressor, decompressor, history, sent = Compressor(window), Decompressor(window), bytearray(), 0
    for pieces in batches:
        bodies = compressor.compress(pieces)
        sent += sum(map(len, bodies or pieces))
        if bodies is not None:
            assert sum(map(len, bodies)) + 3 * len(pieces) < sum(map(len, pieces))
            for piece, body in zip(pieces, bodies, strict=True):
                assert expand_by_the_book(history, body, window) == piece
                assert decompressor.decompress(body, len(piece)) == piece
    return sent


@pytest.mark.parametrize(
    ("body", "plain"),
    [
        ("", b""),
        ("03 616263", b"abc"),
        ("03 616263  82 03", b"abcab"),
        ("03 616263  83 03", b"abcabc"),
        ("03 616263  85 02", b"abcbcbcb"),
        ("77" + "61" * 119, b"a" * 119),
        ("78 78" + "61" * 120, b"a" * 120),
        ("01 61  f9 0100 01", b"a" * 257),
        ("01 62  01 61  f8 fe 01  81 f9 0100", b"b" + b"a" * 255 + b"b"),
        ("00  01 61  80 01", b"a"),
        ("7f 0000000000000001 61  ff 0000000000000002 ff 0000000000000001", b"aaa"),
    ],
    ids=range(11),
)
def test_instructions(body, plain):
    assert Decompressor(256).decompress(wire(body), len(plain)) == plain


def test_copies_reach_into_earlier_packets_as_far_as_the_window():
    decompressor = Decompressor(4)
    decompressor.decompress(wire("06") + b"abcdef", 6)
    assert decompressor.decompress(wire("82 04"), 2) == b"cd"
    assert decompressor.decompress(wire("85 04"), 5) == b"efcde"


@pytest.mark.parametrize(
    ("rule", "body", "size"),
    [
        ("lzfoo-zero-offset", "01 61  81 00", 2),
        ("lzfoo-beyond-history", "81 01", 1),
        ("lzfoo-beyond-history", "02 6162  81 03", 3),
        ("lzfoo-beyond-window", "05 6162636465  81 05", 6),
        ("lzfoo-cut-off", "03 6162", 3),
        ("lzfoo-cut-off", "79 00", 0),
        ("lzfoo-cut-off", "01 61  f9 01", 2),
        ("lzfoo-cut-off", "01 61  81", 2),
        ("lzfoo-cut-off", "01 61  81 f9 00", 2),
        ("lzfoo-too-long", "03 616263", 2),
        ("lzfoo-too-long", "01 61  01 62", 1),
        ("lzfoo-too-long", "01 61  ff ffffffffffffffff 01", 100),  # no machine could copy first
        ("lzfoo-too-short", "01 61  82 01", 4),
        ("lzfoo-too-large", "01 61  fa 100000 01", 2**20 + 1),
    ],
)
def test_breach(rule, body, size):
    with pytest.raises(Violation) as caught:
        Decompressor(4).decompress(wire(body), size)
    assert caught.value.rule == rule


def test_the_packet_limit_holds_for_both_sizes():
    assert Decompressor(1).decompress(wire("01 61  fa 0fffff 01"), MAX_PACKET) == b"a" * 2**20
    with pytest.raises(Violation, match="lzfoo-too-large"):
        Decompressor(1).decompress(bytes(MAX_PACKET + 1), 0)


def test_a_match_is_split_between_pieces():
    # LZ4 ends every block with five literals.
    assert Compressor(65535).compress([b"abc" * 10, b"abc" * 100, b"abc" * 5]) == [
        wire("03 616263  9b 03"),
        wire("f9 012c 03"),
        wire("8a 03  05 6263616263"),
    ]


def test_a_refused_batch_stays_out_of_the_history():
    compressor, text = Compressor(65535), NOISE[:100]
    assert compressor.compress([text * 2]) is not None
    assert compressor.compress([NOISE[100:1000]]) is None
    (body,) = compressor.compress([text])
    assert body in [wire(f"df {offset}  05") + text[-5:] for offset in ("64", "c8")]


def test_noise_is_turned_down_without_walking_the_block(monkeypatch):
    monkeypatch.delattr(lzfoo, "_lz4_matches")
    assert Compressor(65535).compress([NOISE]) is None


def test_the_longer_header_of_each_piece_counts():
    assert Compressor(65535).compress([b"aaaaa"] * 100) is None


@pytest.mark.parametrize(("window", "shrinks"), [(0, False), (999, False), (1000, True), (2**64 - 1, True)])
def test_a_batch_must_fit_a_small_window(window, shrinks):
    assert (carry([[b"a" * 1000]] * 3, window) < 3000) == shrinks


@pytest.mark.parametrize("window", [40_000, 65534, 65535])
def test_far_matches_and_long_instructions(window):
    batches = [[NOISE[:30_000] + bytes(10_000)], [NOISE[30_000:55_530] + bytes(5)] * 2, [NOISE[:20_000] * 2]]
    assert carry([*batches, [bytes(MAX_BATCH)], [NOISE[: MAX_BATCH // 2] * 2]], window) < 240_000


@pytest.mark.parametrize("pieces", [[b"a", b""], [bytes(MAX_BATCH), b"a"]], ids=["empty", "too much"])
def test_the_callers_mistakes(pieces):
    with pytest.raises(UsageError):
        Compressor(65535).compress(pieces)


@pytest.mark.parametrize("per_batch", [1, 200])
def test_weather_records_shrink_to_under_a_fifth(per_batch):
    with public_file("data/weather.csv").open() as file:
        records = [json.dumps(row).encode() for row in itertools.islice(csv.DictReader(file), 1000)]
    batches = [records[at : at + per_batch] for at in range(0, len(records), per_batch)]
    assert carry(batches) < sum(map(len, records)) / 5


WORDS = st.sampled_from([b"a", b"ab" * 9, b'"celsius":', NOISE[:14], NOISE[:15], NOISE[:270], bytes(274)])
PIECES = st.lists(WORDS | st.binary(min_size=1, max_size=5), min_size=1, max_size=8).map(b"".join)


@given(st.lists(st.lists(PIECES, max_size=5), max_size=6), st.sampled_from([100, 700, 3000, 65535]))
def test_any_batches_arrive_intact_within_any_window(batches, window):
    assert carry(batches, window) <= sum(len(piece) for pieces in batches for piece in pieces)


@given(st.lists(st.sampled_from(wire("00 01 02 03 78 81 83 f8 ff")), max_size=10), st.integers(0, 6))
def test_any_body_is_refused_or_read_by_the_book(body, size):
    decompressor = Decompressor(3)
    decompressor.decompress(b"\x02ab", 2)
    try:
        plain = decompressor.decompress(bytes(body), size)
    except Violation:
        return
    assert len(plain) == size
    assert plain == expand_by_the_book(bytearray(b"ab"), body, 3)
