import json
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import UsageError
from logferry.formats import bamboo, varu64
from logferry.formats.forks import find_fork
from logferry.formats.keys import KeyPair
from logferry.formats.lipmaa import lipmaa, lower_pool, path_from_infinity, upper_pool
from logferry.formats.topics import check_topic, log_id

from support.logs import key_of, numbered, signed_log
from support.needs import public_file


def test_every_bamboo_rs_vector_is_reproduced_byte_for_byte():
    vectors = json.loads(public_file("vectors/bamboo/test_vectors.json").read_text())
    reproduced = 0
    for name, vector in vectors.items():
        key = KeyPair(bytes.fromhex(vector["author"]["secret"]))
        payloads = [b"hello bamboo!"] if name == "validFirstEntry" else numbered(100, "message number")
        ours = {}
        for seq, payload in enumerate(payloads, 1):
            ours[seq] = bamboo.sign(key, 0, seq, lambda n, ours=ours: ours[n].hash, payload)
        for case in vector.get("entries", [vector]):
            theirs = bamboo.decode(bytes.fromhex(case["encoded"]))
            assert theirs == ours[case["decoded"]["seqNum"]]
            assert theirs.is_signed()
            reproduced += 1
    assert reproduced == 15


@pytest.mark.parametrize(
    ("value", "encoded"),
    [(0, "00"), (247, "f7"), (248, "f8f8"), (256, "f90100"), (65536, "fa010000"), (2**64 - 1, "ff" * 9)],
)
def test_varu64(value, encoded):
    assert varu64.encode(value).hex() == encoded
    assert varu64.decode(bytes.fromhex(encoded), canonical=True) == (value, len(encoded) // 2)


@pytest.mark.parametrize("encoded", ["f800", "f8f7", "f900ff"])
def test_a_canonical_decoder_refuses_long_forms(encoded):
    assert varu64.decode(bytes.fromhex(encoded))[0] == int(encoded[2:], 16)
    with pytest.raises(varu64.Malformed, match="shortest"):
        varu64.decode(bytes.fromhex(encoded), canonical=True)


def test_lipmaa():
    expected = (
        "1 2 1 4 5 6 4 8 9 10 8 4 13 14 15 13 17 18 19 17 21 22 23 21 13 26 27 28 26 30 31 32 30 34 35 36"
    )
    assert [lipmaa(n) for n in range(2, 41)] == [*map(int, expected.split()), 34, 26, 13]
    assert [lipmaa(n) for n in (121, 1000, 100000, 2**64 - 1)] == [40, 996, 99996, 2**64 - 5]


def test_pools():
    assert lower_pool(1000) == [1, 4, 13, 40, 121, 364, 728, 849, 970, 983, 996, 1000]
    assert upper_pool(100) == [100, 101, 105, 106, 119, 120, 121]
    assert upper_pool(2**64 - 1) == [2**64 - 1]
    assert path_from_infinity(23)[:8] == [23, 24, 25, 26, 39, 40, 121, 364]


def test_link_targets_keep_all_that_later_entries_need_and_no_more():
    targets = bamboo.LinkTargets({}.__getitem__)
    for entry in signed_log(numbered(400)):
        assert {seq: targets.hash_of(seq) for seq in entry.links()} == entry.links()
        targets.add(entry)
    with pytest.raises(KeyError):
        targets.hash_of(363)


@given(st.integers(1, 2**64 - 1), st.integers(0, 2**64 - 1), st.binary(max_size=300), st.booleans())
def test_entries_round_trip_at_any_position(seq, log, payload, is_end):
    entry = bamboo.sign(key_of("a"), log, seq, lambda n: bamboo.digest(b"%d" % n), payload, is_end=is_end)
    assert bamboo.decode(entry.encoded) == entry
    assert entry.is_signed()
    assert entry.matches(payload)
    assert not entry.matches(payload + b"x")


def outcome(decode, data):
    try:
        return decode(data)
    except varu64.Malformed:
        return None


def read_whole(data):
    entry, end = bamboo.read(data)
    return entry if end == len(data) else None


NUMBERS = [
    b"\0",
    b"\1",
    b"\2",
    b"\4",
    b"\xf7",
    b"\xf8\xf7",
    b"\xf8\xf8",
    b"\xf9\0\xff",
    b"\xf9\1\0",
    b"\xff" * 9,
]


@pytest.mark.parametrize("tag", [b"\0", b"\1", b"\2"])
@pytest.mark.parametrize("links", range(4))
def test_decoding_one_entry_agrees_with_reading_it_from_a_stream(tag, links):
    link = bamboo.HASH_PREFIX * 33  # so that any offset in it looks like the start of another
    for log, seq, size in product(NUMBERS, repeat=3):
        data = tag + b"\n" * 32 + log + seq + link * links + size + link + bytes(64)
        assert outcome(bamboo.decode, data) == outcome(read_whole, data)


def test_any_changed_or_missing_byte_spoils_an_entry():
    encoded = signed_log(numbered(4))[3].encoded
    for at in range(len(encoded)):
        with pytest.raises(varu64.Truncated):
            bamboo.decode(encoded[:at])
        try:
            changed = bamboo.decode(encoded[:at] + bytes([encoded[at] ^ 1]) + encoded[at + 1 :])
        except varu64.Malformed:
            continue
        assert not changed.is_signed()


@pytest.mark.parametrize(
    ("left", "right", "position"),
    [(3, 3, 3), (4, 4, 3), (8, 13, 4), (5, 6, 5), (8, 4, 4), (2, 3, None), (2, 2, None), (6, 11, None)],
)
def test_fork_positions(left, right, position):
    one, other = signed_log(numbered(13)), signed_log(numbered(2) + numbered(11, "other"))
    proof = find_fork(one[left - 1], other[right - 1])
    assert (proof and proof.position) == position


def test_an_entry_after_the_end_is_a_fork():
    assert find_fork(signed_log(numbered(9))[8], signed_log(numbered(3), ended=True)[2]).position == 3


def test_entries_of_two_logs_prove_nothing():
    assert find_fork(signed_log([b"a"])[0], signed_log([b"b"], topic="other")[0]) is None


def test_log_ids_are_fixed_for_good():
    assert [log_id("readings"), log_id("readings", 1)] == [7585341755641764197, 5525219605458343243]


@pytest.mark.parametrize("name", ["", "Readings", "1st", "a b", "a" * 64, "a\n", "entries", "logferry_x"])
def test_bad_topics_are_refused(name):
    with pytest.raises(UsageError):
        check_topic(name)
