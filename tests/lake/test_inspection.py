import random

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.formats import ranges
from logferry.lake import manifests
from logferry.lake.folder import Folder
from logferry.lake.inspection import Inspection, State

from support.lakes import Hub, published, rewrite
from support.logs import key_of, signed_log

PAYLOADS = [b"<one>", b"<two>", b"<three>"]
ENTRIES = signed_log(PAYLOADS)
ALICE = ENTRIES[0].author.hex()


@pytest.fixture
def file(tmp_path):
    return Hub(tmp_path, "hub").publish(ENTRIES, PAYLOADS)


def inspect(lake):
    (manifest,), findings = published(lake), []
    inspection = Inspection(Folder(lake), manifest.hub, manifest.segments[0], findings.append)
    if not inspection.is_as_published:
        inspection.report_losses(manifest.segments[0])
    found = list(inspection.copies())
    assert [(log, copy.entry.seq) for log, copy in found] == list(inspection.positions())
    copies = [copy for _, copy in found]
    return copies, findings


def test_any_flipped_byte_is_reported_or_changes_nothing(file, tmp_path):
    data, (clean, _) = file.read_bytes(), inspect(tmp_path)
    for at in range(0, len(data), 3):
        file.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        copies, findings = inspect(tmp_path)
        assert findings or copies == clean
        assert all(copy.entry.matches(copy.payload) for copy in copies if copy.state == State.INLINE)


@pytest.mark.parametrize(("count", "size", "most"), [(700, 20, 256), (40, 20_000, 4)])
def test_a_flipped_bit_spoils_one_group_of_rows_at_most(tmp_path, count, size, most):
    chance = random.Random(count)
    payloads = [chance.randbytes(size // 2).hex().encode() for _ in range(count)]
    file = Hub(tmp_path, "hub").publish(signed_log(payloads), payloads)
    data, spoiled = file.read_bytes(), set()
    assert len(data) < count * (size * 0.6 + 400)
    for at in chance.sample(range(4, len(data) - 8 - int.from_bytes(data[-8:-4], "little")), 25):
        file.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        spoiled.add(count - sum(copy.state == State.INLINE for copy in inspect(tmp_path)[0]))
    assert 0 < max(spoiled) <= most


@pytest.mark.parametrize(
    "change",
    [
        {"seq": 9},
        {"author": "ab" * 32},
        {"topic": "other"},
        {"log_id": 1},
        {"generation": -1},
        {"format": "ssb"},
        {"payload": None},
        {"entry": b"junk"},
        {"entry": ENTRIES[0].encoded},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_column_spoils_its_row_only(file, tmp_path, change):
    rewrite(file, lambda rows: rows[1].update(change))
    copies, findings = inspect(tmp_path)
    assert [(f.kind, f.author, f.seq) for f in findings] == [("damaged", ALICE, 2)]
    assert [copy.payload for copy in copies if copy.state >= State.ABSENT] == [b"<one>", b"<three>"]


@pytest.mark.parametrize(
    ("harm", "expected"),
    [
        (lambda file: rewrite(file, list.pop), [("altered", None, None), ("missing", 3, 3)]),
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), [("altered", None, None), ("missing", 1, 3)]),
        (lambda file: file.unlink(), [("missing", None, None), ("missing", 1, 3)]),
        (
            lambda file: rewrite(file, lambda rows: rows[0].update(payload=None, presence="absent")),
            [("altered", None, None)],
        ),
    ],
    ids=["row removed", "cut", "deleted", "payload passed off as never held"],
)
def test_a_segment_cannot_shrink_unnoticed(file, tmp_path, harm, expected):
    harm(file)
    assert [(f.kind, f.seq, f.last_seq) for f in inspect(tmp_path)[1]] == expected


def test_a_log_cannot_be_filed_under_another_topic(tmp_path):
    Hub(tmp_path, "hub").publish(ENTRIES[:1], PAYLOADS[:1], topic="other")
    copies, (finding,) = inspect(tmp_path)
    assert not copies and "topic" in finding.detail


def test_a_manifest_with_any_flipped_byte_is_refused(file, tmp_path):
    (path,) = tmp_path.rglob("*.jsonl")
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(manifests.BadManifest):
            published(tmp_path)


@pytest.mark.parametrize(
    "change",
    [{"topic": "../x"}, {"digest": "../" * 21 + "x"}, {"rows": 2**40}, {"spans": [[1]]}, {"rows": "3"}],
)
def test_a_well_signed_manifest_must_still_make_sense(file, tmp_path, change):
    (good,) = published(tmp_path)
    name, data = manifests.sign(good._replace(segments=[good.segments[0]._replace(**change)]), key_of("hub"))
    Folder(tmp_path).write(name, data)
    with pytest.raises(manifests.BadManifest, match="cannot be read"):
        manifests.load(Folder(tmp_path), name)


def test_a_manifest_must_be_signed_by_its_hub_and_of_a_known_version(file, tmp_path):
    (good,), lake = published(tmp_path), Folder(tmp_path)
    forged = manifests.sign(good, key_of("stranger"))
    newer = manifests.sign(good._replace(version=3), key_of("hub"))
    assert orjson.loads(newer[1].splitlines()[0])["version"] == 3
    for (name, data), cause in [(forged, "signature"), (newer, "newer logferry")]:
        lake.write(name, data)
        with pytest.raises(manifests.BadManifest, match=cause):
            manifests.load(lake, name)


@given(st.sets(st.integers(1, 30)), st.sets(st.integers(1, 30)))
def test_ranges_act_as_sets(one, other):
    first, second = ranges.of(one), ranges.of(other)
    assert ranges.union(first + second) == ranges.of(one | other)
    assert ranges.without(first, second) == ranges.of(one - other)
    assert ranges.common(first, second) == ranges.of(one & other)
    assert {seq for seq in range(32) if ranges.holds(first, seq)} == one
    assert ranges.size(first) == len(one)
