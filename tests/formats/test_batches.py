"""The batch format: any records come back as they were, and nothing else passes for a batch."""

import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from logferry.formats import batches, varu64
from logferry.formats.bamboo import LogKey
from logferry.formats.batches import Batch, Origin
from logferry.formats.varu64 import Malformed

LOG = LogKey(bytes(32), 7)

VALUES = (
    st.none()
    | st.integers()
    | st.floats()
    | st.text(',%b\\"é{', max_size=5)
    | st.lists(st.integers(), max_size=3)
)
OBJECTS = st.builds(
    lambda fields, spacing: json.dumps(dict(fields), separators=spacing).encode(),
    st.lists(st.tuples(st.sampled_from(["a", "b", "a,b", "%"]), VALUES), max_size=4),
    st.sampled_from([(",", ":"), (" , ", ": "), (",\n", ":\t")]),
)
RECORDS = OBJECTS | st.binary(max_size=8) | st.text("a,\n%0", max_size=6).map(str.encode)


def reopened(batch):
    return batches.open_batch(LOG, 5, batches.mark(LOG, 5) + batches.pack(batch))


@given(st.lists(RECORDS, min_size=1, max_size=30), st.integers(1, 4), st.booleans(), st.booleans())
def test_any_records_come_back_byte_for_byte(records, repeats, has_origin, is_rejects):
    records *= repeats
    origin = Origin(b"twelve\nbytes", [n * n for n in range(len(records))]) if has_origin else None
    assert reopened(Batch(records, origin, is_rejects)) == (records, origin, is_rejects)


def test_keys_are_written_once():
    records = [b'{"station":"north","n":%d,"ok":true}' % n for n in range(3)]
    body = zstandard.decompress(batches.pack(Batch(records))[2:])
    assert body == b'1\n3\n,{"station":"north",,,,"n":,0,1,2,"ok":true},,,'


def test_a_batch_is_one_only_in_its_own_place():
    payload = batches.mark(LOG, 5) + batches.pack(Batch([b"a", b"b"]))
    assert batches.head_of(LOG, 5, payload[: batches.HEAD_BYTES]) == (2, False)
    for log, seq in ((LOG, 6), (LogKey(bytes(32), 8), 5), (LogKey(b"x" * 32, 7), 5)):
        assert batches.open_batch(log, seq, payload) is None and batches.head_of(log, seq, payload) is None


@pytest.mark.parametrize("filler", [b"x", b","])
def test_a_batch_at_each_limit_opens(filler):
    records = [filler * (batches.MAX_OPENED_BYTES // batches.MAX_RECORDS)] * batches.MAX_RECORDS
    assert reopened(Batch(records)).records == records
    assert not batches.fits([*records[1:], records[0] + b"x"]) and not batches.fits([b""] * 65_537)


def made(flags, count, body, after=b""):
    return batches.mark(LOG, 5) + bytes([flags]) + varu64.encode(count) + zstandard.compress(body) + after


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: made(0, 65_537, b"0\n"), "65,537 records"),
        (lambda: made(0, 0, b"\n"), "0 records"),
        (lambda: made(8, 1, b"0\n"), "newer logferry"),
        (lambda: made(0, 1, bytes(21 << 20)), "larger than 20 MiB"),
        (lambda: made(0, 1, b"%d\n" % (17 << 20) + bytes(17 << 20)), "more than 16 MiB"),
        (lambda: made(1, 60_000, b"1\n1\n," + bytes(1 << 20) + b"," * 60_000), "more than 16 MiB"),
        (lambda: made(1, 2, b"1\n2000000\n" + b"," * 6_000_000), "more than 1,048,576"),
        (lambda: made(1, 2, b"2\n1 1\n09,,,,"), "not as it says"),
        (lambda: made(0, 2, b"1 1\nabc"), "not as long"),
        (lambda: made(0, 2, b"1 -1\n"), "list of numbers"),
        (lambda: made(0, 1, b"1\na", b"more"), "cannot be decompressed"),
        (lambda: made(0, 1, b"1\na")[:-2], "cannot be decompressed"),
        (lambda: batches.mark(LOG, 5), "cut off"),
    ],
)
def test_one_past_a_limit_or_unsound_is_refused_by_name(make, cause):
    with pytest.raises(Malformed, match=cause):
        batches.open_batch(LOG, 5, make())
