"""A format that exists only in `support/toy.py` and the registry works wherever the others do."""

import pytest

from logferry import Node
from logferry.formats.keys import KeyPair

from support import toy

PAYLOADS = [b"first", b"", bytes(range(256)) * 1500, b"last"]  # the third takes two frames


@pytest.fixture
def homes(tmp_path):
    with toy.registered(), Node(tmp_path / "one") as one, Node(tmp_path / "other") as other:
        assert toy.give(one, toy.signed_log(PAYLOADS), PAYLOADS) == ["stored"] * 4
        yield one, other


def held(node):
    return [(record.author, record.seq, record.hash, record.payload) for record in node.read()]


def test_it_is_stored_read_bundled_and_imported(homes, tmp_path):
    one, other = homes
    notes = zip(toy.signed_log(PAYLOADS), PAYLOADS, strict=True)
    assert held(one) == [(toy.KEY.public.hex(), note.seq, note.hash.hex(), data) for note, data in notes]
    assert one.bundle(tmp_path / "bundle").entries == 4
    results = [other.import_file(tmp_path / "bundle") for _ in range(2)]
    assert [(each.stored, each.duplicate, each.problems) for each in results] == [(4, 0, ()), (0, 4, ())]
    assert held(other) == held(one)
    assert [(log["format"], log["entries"]) for log in other.status()["logs"]] == [("toy", 4)]


def test_its_forgeries_and_gaps_are_refused_and_its_fork_travels(homes, tmp_path):
    one, other = homes
    stranger = toy.signed_log(PAYLOADS, KeyPair(bytes(32)))
    forged = toy.FORMAT.decode(stranger[0].encoded[:-64] + bytes(64))
    assert toy.give(one, [forged, stranger[1]], PAYLOADS) == ["invalid", "gap"]
    rival = [*PAYLOADS[:2], b"rival"]
    assert toy.give(one, toy.signed_log(rival), rival) == ["duplicate", "duplicate", "fork"]
    one.bundle(tmp_path / "bundle")
    assert other.import_file(tmp_path / "bundle").forks
    assert [(fork["format"], fork["seq"]) for fork in other.status()["forks"]] == [("toy", 3)]
    assert (held(other), other.check().damage) == (held(one), ()) and len(held(one)) == 2


def test_it_is_checked_and_repaired(homes, tmp_path):
    one, _ = homes
    before = held(one)
    one.bundle(tmp_path / "bundle")
    with one._home.writing() as store:
        store.connection.execute("UPDATE payloads SET data = x'00' WHERE data = ?", (b"first",))
    assert [(item.format, item.seq, item.state) for item in one.check().damage] == [("toy", 1, "remains")]
    one.import_file(tmp_path / "bundle")
    assert (held(one), one.check().damage) == (before, ())


def test_a_release_that_lacks_it_says_so(tmp_path):
    with Node(tmp_path / "one") as one, Node(tmp_path / "other") as other:
        with toy.registered():
            toy.give(one, toy.signed_log(PAYLOADS), PAYLOADS)
            one.bundle(tmp_path / "bundle")
        assert "kind 100, which need a newer logferry" in other.import_file(tmp_path / "bundle").problems[0]
