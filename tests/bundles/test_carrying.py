"""Sound bundles: what goes in, and what comes out."""

import asyncio
import random
import subprocess
import sys
import tracemalloc

import pytest
from nacl.signing import VerifyKey

from logferry import AsyncNode, InputError, UsageError, verify
from logferry.formats.lipmaa import lower_pool
from logferry.replica import Piece

from support.carrying import END, NAME, START, entry_frames, frame, hand, held
from support.logs import numbered, signed_log


def counts(result):
    return result.stored, result.duplicate, result.invalid


def test_a_second_import_stores_nothing(node, tmp_path):
    edge, hub, path = node("edge"), node("hub"), tmp_path / "b"
    edge.log("readings").extend(numbered(1500))
    edge.log("alarms").extend([b"", b"\xf5LFB\x01\xf5LFB\x00"])
    written = edge.bundle(path)
    assert (written.entries, written.logs, written.size) == (1502, 2, path.stat().st_size)

    first = hub.import_file(path)
    assert (counts(first), first.problems, first.gaps) == ((1502, 0, 0), (), ())
    assert list(hub.read()) == list(edge.read())
    with hub._home.reading() as store:
        arrival = store.last_arrival()
    assert counts(hub.import_file(path)) == (0, 1502, 0)
    with hub._home.reading() as store:
        assert store.last_arrival() == arrival


def test_two_bundles_in_the_wrong_order_name_the_gap_and_then_complete_the_log(node, tmp_path):
    hub = node("hub", listen="127.0.0.1:0")
    edge, third = node("edge", join=hub.ticket), node("third", join=hub.invite(reader=True))
    hub.follow("readings")
    edge.log("readings").extend(numbered(100))
    edge.bundle(tmp_path / "early")
    edge.sync()
    edge.log("readings").extend(numbered(150)[100:])
    assert edge.bundle(tmp_path / "late", peer=hub.id).entries == 50
    assert counts(hub.import_file(tmp_path / "late")) == (50, 0, 0)

    late = third.import_file(tmp_path / "late")
    assert (counts(late), late.problems) == ((50, 0, 0), ())
    assert late.gaps == (f"readings by {edge.id[:12]} has a gap: this node lacks entries 1-100",)
    early = third.import_file(tmp_path / "early")
    assert (counts(early), early.gaps) == ((100, 0, 0), ())
    assert list(held(third).values()) == numbered(150)


def test_a_peer_that_was_never_met_gets_everything(node, tmp_path, caplog):
    edge = node("edge")
    edge.log("readings").extend(numbered(3))
    assert edge.bundle(tmp_path / "b", peer=(peer := node("stranger").id)).entries == 3
    assert f"never synced with {peer[:12]}" in caplog.text


def test_chosen_topics(node, tmp_path, caplog):
    edge, hub, path = node("edge"), node("hub"), tmp_path / "b"
    for topic in ("one", "two", "three"):
        edge.log(topic).append(topic)
    assert edge.bundle(path, topics="one").entries == 1
    assert edge.bundle(path, topics=["one", "three", "one", "fuor"]).entries == 2
    assert "nothing in fuor" in caplog.text
    with pytest.raises(InputError, match="nothing in fuor"):
        edge.bundle(path, topics=["fuor"])
    hub.import_file(path)
    assert [record.topic for record in hub.read()] == ["one", "three"]


def test_an_empty_home_makes_a_sound_bundle(node, tmp_path):
    node("edge").bundle(tmp_path / "b")
    result = node("hub").import_file(tmp_path / "b")
    assert (counts(result), result.problems) == ((0, 0, 0), ())


def test_the_bytes_are_as_documented(node, tmp_path):
    edge, entries = node("edge"), signed_log([b"one", b"two"])
    hand(edge, entries, [b"one", b"two"])
    edge.bundle(tmp_path / "b")
    listed = frame(3, NAME + entries[0].author + b"\x01\x02")
    body = frame(6, NAME + entries[0].encoded) + b"".join(map(entry_frames, entries, [b"one", b"two"]))
    written = (tmp_path / "b").read_bytes()
    receipt = written[len(START + listed + body) : -len(listed + END)].replace(b"\xf5LFB\x00", b"\xf5LFB")[
        14:
    ]
    assert written == START + listed + body + frame(128, receipt) + listed + END
    signed = VerifyKey(bytes.fromhex(edge.id)).verify(b"logferry receipt 1\n" + receipt[96:], receipt[32:96])
    line = NAME + entries[0].author + entries[1].hash[:32] + bytes([2, 2, 2, 0, 0])
    assert receipt[:32].hex() == edge.id and signed.endswith(bytes([1, 1, 0, 1]) + line)


def test_a_partial_replica_bundles_what_it_holds(node, tmp_path):
    edge, hub, payloads = node("edge"), node("hub"), numbered(40)
    entries = signed_log(payloads)
    hand(edge, [entries[seq - 1] for seq in lower_pool(30)])
    hand(edge, entries[29:33], payloads[29:33])
    written = edge.bundle(tmp_path / "b")
    assert (written.entries, written.without_payload) == (8, 4)
    result = hub.import_file(tmp_path / "b")
    assert counts(result) == (8, 0, 0)
    assert result.gaps[0].endswith("entries 1-29")
    assert held(hub) == {seq: payloads[seq - 1] for seq in range(30, 34)}


def test_a_part_is_not_passed_off_as_whole(node, tmp_path):
    edge, hub, payload = node("edge"), node("hub"), random.Random(1).randbytes(600_000)
    hand(edge, signed_log([payload]), [Piece(0, payload[:400_000])])
    written = edge.bundle(tmp_path / "b")
    assert (written.entries, written.without_payload) == (1, 1)
    assert written.size < 1000
    assert hub.import_file(tmp_path / "b").gaps[0].endswith("entry 1")
    assert held(hub) == {}


def test_forgotten_payloads_neither_leave_nor_come_back(node, tmp_path):
    edge = node("edge")
    edge.log("readings").extend([b"a secret", b"public"])
    edge.bundle(tmp_path / "before")
    edge.forget("readings", last=1)
    edge.bundle(tmp_path / "after")
    assert b"a secret" not in (tmp_path / "after").read_bytes()
    assert counts(edge.import_file(tmp_path / "before")) == (0, 2, 0)
    assert held(edge) == {2: b"public"}


def test_a_large_payload_streams_both_ways(node, tmp_path):
    edge, hub, source = node("edge"), node("hub"), tmp_path / "video"
    source.write_bytes(random.Random(2).randbytes(1 << 20) * 48 + b"odd")
    edge.log("video").append_file(source, format="raw")
    tracemalloc.start()
    try:
        edge.bundle(tmp_path / "b")
        result = hub.import_file(tmp_path / "b")
        edge.prove("video", 1, tmp_path / "p")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
    assert counts(result) == (1, 0, 0)
    assert held(hub) == {1: source.read_bytes()}
    assert counts(hub.import_file(tmp_path / "b")) == (0, 1, 0)
    assert verify(tmp_path / "p").has_payload


@pytest.mark.parametrize("size", [262_143, 262_144, 262_145, 524_288])
def test_payloads_at_the_edge_of_a_piece(node, tmp_path, size):
    edge, hub, payload = node("edge"), node("hub"), (b"\xf5LFB" * size)[:size]
    edge.log("readings").extend([payload, b"next"])
    edge.bundle(tmp_path / "b")
    assert counts(hub.import_file(tmp_path / "b")) == (2, 0, 0)
    assert held(hub) == {1: payload, 2: b"next"}


def test_a_fork_is_found_by_import_and_its_proof_is_carried_on(node, tmp_path):
    one, other, third = node("one"), node("other"), node("third")
    for holder, last in ((one, b"left"), (other, b"right")):
        payloads = [*numbered(5), last]
        hand(holder, signed_log(payloads), payloads)
    one.bundle(tmp_path / "left")
    result = other.import_file(tmp_path / "left")
    assert counts(result) == (1, 5, 0)
    assert "forked at entry 6" in result.forks[0] and "2 of the records" in result.forks[0]

    written = other.bundle(tmp_path / "proof")
    assert (written.entries, written.forks) == (7, 1)
    for learner in (third, one):
        assert learner.import_file(tmp_path / "proof").forks == result.forks
        assert sorted(record.payload for record in learner.read()) == [b"left", *numbered(5), b"right"]


def test_generations_stay_apart(node, tmp_path):
    edge, hub = node("edge"), node("hub")
    edge.log("readings").append("old")
    edge.log("readings").end()
    edge.log("readings").append("new")
    edge.bundle(tmp_path / "b")
    hub.import_file(tmp_path / "b")
    assert [(record.generation, record.payload) for record in hub.read()] == [(0, b"old"), (1, b"new")]


def test_what_was_imported_is_passed_on_by_a_sync(node, tmp_path):
    edge, hub = node("edge"), node("hub", listen="127.0.0.1:0")
    courier = node("courier", join=hub.ticket)
    hub.follow("readings")
    edge.log("readings").extend(numbered(3))
    edge.bundle(tmp_path / "b")
    courier.import_file(tmp_path / "b")
    courier.sync()
    assert list(held(hub).values()) == numbered(3)


def test_only_a_bundle_is_overwritten_and_only_by_a_whole_one(node, tmp_path):
    edge, folder = node("edge"), tmp_path / "stick"
    edge.log("readings").extend(numbered(3))
    with pytest.raises(InputError, match=r"cannot write .*No such file"):
        edge.bundle(folder / "b")
    folder.mkdir()
    (folder / "data.csv").write_text("a,b\n")
    for taken in (folder / "data.csv", folder):
        with pytest.raises(InputError, match="is not a bundle, so it stays"):
            edge.bundle(taken)
    edge.bundle(folder / "b")
    before = {path: path.read_bytes() for path in folder.iterdir()}

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        edge.bundle(folder / "b", progress=interrupt)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert before[folder / "data.csv"] == b"a,b\n"


def test_an_unknown_format_is_wrong_usage(node, tmp_path):
    with pytest.raises(UsageError, match="use bundle"):
        node("hub").import_file(tmp_path / "b", format="zip")


def test_the_same_with_asyncio(tmp_path):
    async def carry():
        async with AsyncNode(tmp_path / "edge") as edge, AsyncNode(tmp_path / "hub") as hub:
            await edge.log("readings").extend(numbered(3))
            await edge.log("other").append("left out")
            await edge.bundle(tmp_path / "b", topics=["readings"])
            result = await hub.import_file(tmp_path / "b")
            return result, await hub.prove("readings", 2, tmp_path / "p", author=edge.id)

    result, proof = asyncio.run(carry())
    assert (result.stored, proof.payload) == (3, b"record 2")


def test_a_device_needs_no_extra():
    code = (
        "import sys, logferry.node.ops.carry; sys.exit('pyarrow' in sys.modules or 'pyspark' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
