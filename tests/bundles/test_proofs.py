import pytest

import logferry
from logferry import HomeError, InputError
from logferry.formats import bamboo
from logferry.formats.lipmaa import lower_pool
from logferry.formats.topics import log_id

from support.carrying import NAME, flipped, hand
from support.logs import key_of, numbered, signed_log

HEAD = b"logferry proof\n\x01" + NAME
DEEPEST = 88_563  # no entry up to 100,000 has a longer lower pool
PAYLOADS = numbered(5)
ENTRIES = signed_log(PAYLOADS)


@pytest.fixture
def check(tmp_path):
    def run(data, **options):
        (tmp_path / "candidate").write_bytes(data)
        return logferry.verify(tmp_path / "candidate", **options)

    return run


def proof_of(*entries, payload):
    members = (
        bytes([e.is_end, e.size]) + (e.backlink if e.lipmaa_link else b"") + e.encoded[-128:] for e in entries
    )
    return HEAD + entries[0].author + bytes([entries[-1].seq]) + b"".join(members) + b"\x01" + payload


def test_one_entry_of_100000_is_proved_in_under_7_kb_and_no_byte_can_change(node, tmp_path, check):
    # Only the lower pool is signed: other entries appear in a proof as backlinks alone.
    payload, pool = b"x" * 200, {}
    for seq in lower_pool(DEEPEST):
        hash_of = lambda n: pool[n].hash if n in pool else bamboo.digest(b"%d" % n)  # noqa: E731
        pool[seq] = bamboo.sign(key_of("alice"), log_id("readings"), seq, hash_of, payload)
    hub = node("hub")
    hand(hub, list(pool.values()), [None] * (len(pool) - 1) + [payload])
    hub.prove("readings", DEEPEST, tmp_path / "proof")
    hub.close()

    data = (tmp_path / "proof").read_bytes()
    proof = check(data)
    assert len(data) < 7000
    assert (proof.valid, proof.seq, proof.topic, proof.payload) == (True, DEEPEST, "readings", payload)
    assert (proof.author, proof.hash) == (key_of("alice").public.hex(), pool[DEEPEST].hash.hex())
    assert [at for at in range(len(data)) if check(flipped(data, at, 1 << at % 8))] == []


@pytest.mark.parametrize("payload", [b"", b"some", None], ids=["empty", "present", "forgotten"])
def test_no_bit_can_change_and_nothing_can_be_cut_or_added(node, tmp_path, check, payload):
    edge = node("edge")
    edge.log("t").append(b"gone" if payload is None else payload)
    if payload is None:
        edge.forget("t")
        with pytest.raises(InputError, match="is forgotten, so no proof was written; --allow-bare"):
            edge.prove("t", 1, tmp_path / "proof")
    edge.prove("t", 1, tmp_path / "proof", allow_bare=payload is None)
    data = (tmp_path / "proof").read_bytes()
    assert (check(data).valid, check(data).has_payload) == (True, payload is not None)
    changed = [
        flipped(data, at, mask) for at in range(len(data)) for mask in (1, 2, 4, 8, 16, 32, 64, 128, 255)
    ]
    assert not any(map(check, [*changed, *(data[:at] for at in range(len(data))), data + b"\0"]))


def test_the_bytes_are_as_documented(node, tmp_path):
    hub = node("hub")
    hand(hub, ENTRIES, PAYLOADS)
    hub.prove("readings", 5, tmp_path / "proof")
    assert (tmp_path / "proof").read_bytes() == proof_of(ENTRIES[0], *ENTRIES[3:], payload=PAYLOADS[4])


def test_well_signed_entries_must_also_form_a_path(check):
    other = signed_log([b"another start", *PAYLOADS[1:]])
    assert "entry 4 is wrong" in check(proof_of(other[0], ENTRIES[3], payload=PAYLOADS[3])).problem
    assert "entry 1 is wrong" in check(proof_of(ENTRIES[3], payload=PAYLOADS[3])).problem

    def second(author, first):
        return bamboo.sign(key_of(author), log_id("readings"), 2, lambda _: first.hash, b"x")

    assert check(proof_of(ENTRIES[0], second("alice", ENTRIES[0]), payload=b"x"))
    assert "entry 2 is wrong" in check(proof_of(ENTRIES[0], second("bob", ENTRIES[0]), payload=b"x")).problem
    (end,) = signed_log([b""], ended=True)
    assert "follows the end" in check(proof_of(end, second("alice", end), payload=b"x")).problem


def test_the_author_can_be_required(check):
    data = proof_of(ENTRIES[0], payload=PAYLOADS[0])
    assert check(data, author=key_of("alice").public.hex())
    assert "another author" in check(data, author=key_of("bob").public.hex()).problem


def test_which_log_is_meant(node, tmp_path):
    hub, path = node("hub"), tmp_path / "proof"
    hand(hub, ENTRIES, PAYLOADS)
    hand(hub, signed_log([b"bob's"], author="bob"), [b"bob's"])
    with pytest.raises(InputError, match="several authors"):
        hub.prove("readings", 1, path)
    assert hub.prove("readings", 1, path, author=key_of("bob").public.hex()).payload == b"bob's"
    hub.log("readings").extend(["old 1", "old 2"])
    hub.log("readings").end()
    hub.log("readings").append("new 1")
    assert [hub.prove("readings", seq, path).payload for seq in (1, 2)] == [b"new 1", b"old 2"]
    assert hub.prove("readings", 1, path, generation=0).payload == b"old 1"
    with pytest.raises(InputError, match="does not hold entry 9"):
        hub.prove("readings", 9, path)


def test_a_disputed_entry_is_proved_on_the_branch_that_is_named(node, tmp_path):
    hub, others = node("hub"), [*PAYLOADS[:3], b"other", b"and its next"]
    hand(hub, ENTRIES, PAYLOADS)
    hand(hub, signed_log(others), others)
    assert hub.prove("readings", 3, tmp_path / "proof")
    with pytest.raises(InputError, match="on each of the branches 0, 1: name one with --branch"):
        hub.prove("readings", 4, tmp_path / "proof")
    for branch, payload in enumerate((PAYLOADS[4], others[4])):
        assert hub.prove("readings", 5, tmp_path / "proof", branch=branch).payload == payload
    with pytest.raises(InputError, match="on that branch"):
        hub.prove("readings", 5, tmp_path / "proof", branch=2)


def test_a_payload_that_went_to_a_lake_is_no_success_and_evidence_is_named(node, tmp_path):
    hub, lake = node("hub"), tmp_path / "lake"
    hand(hub, ENTRIES, PAYLOADS)
    hub.export(lake)
    hub.retain(lake=lake)
    for seq in 2, 5:
        with pytest.raises(InputError, match=f"logferry evidence {lake} readings --where 'seq = {seq}'"):
            hub.prove("readings", seq, tmp_path / "proof")
    assert not (tmp_path / "proof").exists()
    assert hub.prove("readings", 5, tmp_path / "proof", allow_bare=True).has_payload is False


def test_a_damaged_home_writes_no_proof(node, tmp_path):
    edge = node("edge")
    edge.log("video").append(bytes(300_000))
    next((tmp_path / "edge" / "payloads").iterdir()).write_bytes(b"\1" * 300_000)
    with pytest.raises(HomeError, match="does not match its hash"):
        edge.prove("video", 1, tmp_path / "proof")
    assert [path.name for path in tmp_path.iterdir()] == ["edge"]
