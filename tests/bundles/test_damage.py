"""Bundles that are cut, damaged or forged give up their sound entries, and name the rest."""

import io
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry import InputError
from logferry.bundles import frames
from logferry.formats import bamboo
from logferry.formats.lipmaa import lower_pool

from support.carrying import END, NAME, START, entry_frames, flipped, frame, hand, held
from support.logs import numbered, signed_log

PAYLOADS = numbered(20)
ENTRIES = signed_log(PAYLOADS)


@pytest.fixture
def bundle_of(node, tmp_path):
    def make(payloads):
        edge = node("edge")
        hand(edge, signed_log(payloads), payloads)
        edge.bundle(tmp_path / "sound")
        return (tmp_path / "sound").read_bytes()

    return make


@pytest.fixture
def take(node, tmp_path):
    """Imports bytes into the node of that name, and returns the result and the payloads then held."""

    def run(data, name="hub"):
        (tmp_path / "b").write_bytes(data)
        with node(name) as hub:
            return hub.import_file(tmp_path / "b"), held(hub)

    return run


def named(result):
    spans = (span for line in result.problems for span in re.findall(r", entr(?:y|ies) ([\d, -]+):", line))
    ends = (part.split("-") for span in spans for part in span.split(", "))
    return {seq for end in ends for seq in range(int(end[0]), int(end[-1]) + 1)}


def test_any_flipped_byte_costs_its_own_frame_only():
    bodies = [b"", b"\xf5LFB\x01", b"plain", b"\xf5LFB"]
    pieces = [frame(9, body) for body in bodies]
    data = b"".join(pieces)
    owners = [index for index, piece in enumerate(pieces) for _ in piece]
    for at, owner in enumerate(owners):
        for mask in (0x01, 0xFF):
            found = list(frames.read(io.BytesIO(flipped(data, at, mask))))
            assert [getattr(item, "body", None) for item in found] == [
                None if index == owner else body for index, body in enumerate(bodies)
            ]


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2**20 - 3, 2**21 + 11]), st.binary(max_size=9)), max_size=4))
def test_frames_are_found_behind_any_length_of_rubbish(parts):
    data = b"".join(bytes(rubbish) + frame(9, body) for rubbish, body in parts)
    found = list(frames.read(io.BytesIO(data)))
    assert [item.body for item in found if isinstance(item, frames.Frame)] == [body for _, body in parts]
    assert [item.start for item in found] + [len(data)] == [0] + [item.end for item in found]


@pytest.mark.parametrize("seed", range(24))
def test_every_entry_is_stored_or_named(bundle_of, take, seed):
    data, rng = bundle_of(PAYLOADS), random.Random(seed)
    at, length = rng.randrange(200, len(data)), rng.choice([1, 50, 900])
    damaged = [
        data[:at],
        flipped(data, at),
        data[:at] + bytes(length) + data[at + length :],
        data[:at] + data[at + length :],
        data[:at] + rng.randbytes(length) + data[at:],
        data[at // 2 :],
    ][seed % 6]
    result, got = take(damaged)
    assert result.problems
    assert got == {seq: PAYLOADS[seq - 1] for seq in set(range(1, 21)) - named(result)}
    assert (result.stored, result.invalid) == (len(got), 20 - len(got))
    repaired, got = take(data)
    assert (repaired.stored, repaired.problems, list(got.values())) == (result.invalid, (), PAYLOADS)


def test_a_cut_bundle_gives_up_all_before_the_cut(bundle_of, take):
    data = bundle_of(PAYLOADS)
    result, got = take(data[: data.index(ENTRIES[11].encoded) + 5])
    assert (list(got), named(result)) == (list(range(1, 12)), set(range(12, 21)))
    assert any("cut short" in line for line in result.problems)


def test_a_damaged_payload_costs_no_other_entry(bundle_of, take):
    data = bundle_of(PAYLOADS)
    result, got = take(flipped(data, data.index(b"record 8")))
    assert (len(got), named(result)) == (19, {8})
    assert "its payload is damaged" in result.problems[-1]


def test_a_lost_entry_costs_those_that_are_verified_through_it(bundle_of, take):
    data = bundle_of(PAYLOADS)
    result, _ = take(flipped(data, data.index(ENTRIES[7].encoded) + 40))
    assert named(result) == {seq for seq in range(1, 21) if 8 in lower_pool(seq)} == {8, 9, 10, 11, 12}


def test_a_spare_stands_in_for_an_entry_that_all_others_need(bundle_of, take):
    data = bundle_of(PAYLOADS)
    result, got = take(flipped(data, data.rindex(ENTRIES[0].encoded) + 40))
    assert (len(got), named(result)) == (19, {1})


def test_a_long_log_survives_the_loss_of_its_beginning(bundle_of, take):
    payloads = [payload.ljust(4000) for payload in numbered(200)]
    result, got = take(bytes(8192) + bundle_of(payloads)[8192:])
    assert set(got) >= set(range(70, 201))
    assert named(result) == set(range(1, 201)) - set(got)


@pytest.mark.parametrize("is_cut", [True, False])
def test_part_of_a_large_payload_is_never_served(bundle_of, take, is_cut):
    payloads = [random.Random(3).randbytes(900_000), b"after"]
    data = bundle_of(payloads)
    result, got = take(data[:400_000] if is_cut else flipped(data, 400_000))
    assert 1 in named(result)
    assert got == ({} if is_cut else {2: b"after"})
    assert list(take(data)[1].values()) == payloads


def test_a_bundle_inside_a_payload_stays_a_payload(bundle_of, take):
    inner = START + entry_frames(signed_log([b"x"], author="mallory")[0], b"x") + END
    data = bundle_of([b"padding" + inner, b"two"])
    assert take(flipped(data, data.index(b"padding")))[1] == {2: b"two"}


def test_bundles_may_be_joined(take):
    one, two = (START + entry_frames(ENTRIES[n], PAYLOADS[n]) + END for n in (0, 1))
    result, got = take(one + two)
    assert (result.problems, list(got)) == ((), [1, 2])


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (entry_frames(bamboo.decode(flipped(ENTRIES[1].encoded, 200)), PAYLOADS[1]), "signature is wrong"),
        (entry_frames(ENTRIES[1], b"record X"), "does not match its hash"),
        (entry_frames(ENTRIES[1], b"record"), "payload is damaged or cut off"),
        (entry_frames(ENTRIES[1], PAYLOADS[1], b"\x05other\x00"), "does not belong to other"),
        (entry_frames(ENTRIES[1], PAYLOADS[1], b"\x04\x1b[2J\x00"), "name is not valid"),
        (entry_frames(ENTRIES[2], PAYLOADS[2]), "cannot be verified"),
        (frame(7, NAME + ENTRIES[0].encoded + flipped(ENTRIES[0].encoded, 160)), "fork proof .* is forged"),
        (frame(7, NAME + ENTRIES[0].encoded + ENTRIES[1].encoded), "prove no fork"),
        (frame(3, NAME + ENTRIES[0].author + b"\x02" + b"\xff" * 9), "entries 2-18446744073709551615"),
        (frame(99, b"another log format"), "kind 99, which need a newer logferry"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_right_checksum_earns_no_trust(take, second, complaint):
    result, got = take(START + entry_frames(ENTRIES[0], PAYLOADS[0]) + second + END)
    assert re.search(complaint, "\n".join(result.problems))
    assert (got, result.forks) == ({1: PAYLOADS[0]}, ())


def test_optional_records_and_added_fields_are_passed_over(take):
    result, _ = take(START + frame(200, b"a receipt") + frame(4, NAME + ENTRIES[0].encoded + b"\0more") + END)
    assert (result.stored, result.problems) == (1, ())


def test_endless_damage_makes_a_short_report(take):
    result, _ = take((START + b"x") * 3000 + END)
    assert (len(result.problems), result.problems[-1]) == (101, "and 2,900 more")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "not a bundle"),
        (b"sensor,celsius\n", "not a bundle"),
        (b"logferry proof\n\x01", "logferry verify"),
        (frame(1, b"logferry bundle \x02") + END, "format 2, from a newer logferry"),
    ],
)
def test_other_files_are_refused(take, data, complaint):
    with pytest.raises(InputError, match=complaint):
        take(data)
