"""What earlier releases stored and said must still be accepted. Never rewrite a sample to make these pass."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from logferry import Node, verify
from logferry.formats.scopes import Scope
from logferry.mesh.context import LinkOptions

from support.fuzzing.links import image_of
from support.logs import key_of, numbered
from support.replaying import Speaker, handshakes, memory_store
from support.samples import LARGE, contents


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)
def sample(request):
    return request.param


@pytest.fixture
def expected(sample):
    return json.loads((sample / "expected.json").read_text())


def holds_it_all(node, expected):
    return contents(node) == {key: expected[key] for key in ("records", "documents", "forks")}


def test_the_home_opens_whole_and_goes_on(sample, expected, tmp_path):
    shutil.unpack_archive(sample / "home.tar.xz", tmp_path / "home")
    with Node(tmp_path / "home", create=False) as hub:
        assert hub.id == expected["id"] and holds_it_all(hub, expected)
        withheld = [[record.author, record.seq] for record in hub.read() if record.disputed]
        assert withheld and all(each in expected["forks"] for each in withheld)
        assert next(hub.read("photos")).payload == LARGE
        assert all(hub.access()[key] == expected["access"][key] for key in ("allowed", "blocked", "rotated"))
        assert not hub.check().damage
        with hub._home.reading() as store:
            assert store.handovers.owed() == {"readings": bytes.fromhex(expected["device"])}
        assert hub.log("notes").append("more") == 3


def test_the_home_adds_only_what_is_new_to_its_lake(sample, tmp_path):
    for name in ("home", "lake"):
        shutil.unpack_archive(sample / f"{name}.tar.xz", tmp_path / name)
    with Node(tmp_path / "home", create=False) as hub:
        hub.log("notes").append("more")
        assert hub.export(tmp_path / "lake") == 1


def test_the_bundle_and_the_proof(sample, expected, tmp_path):
    with Node(tmp_path / "new") as node:
        result = node.import_file(sample / "everything.bundle")
        assert not result.problems and len(result.receipts) == 1 and holds_it_all(node, expected)
    assert verify(sample / "entry.proof", author=expected["device"]).payload == b'{"n":13}'


@pytest.mark.parametrize(
    ("side", "name", "peer"), [("dialler", "hub", "alice"), ("listener", "alice", "hub")]
)
def test_the_link(expected, side, name, peer):
    """Each side's recorded bytes, handshake included, are played to today's other side."""
    with closing(memory_store(image_of(name))) as store:
        ours = Speaker(store, name, handshakes()[side == "dialler"], LinkOptions(is_live=side == "dialler"))
        for turn in expected["link"][side]:
            ours.answer(bytes.fromhex(turn))
        assert ours.link.failure is None and ours.link.report.is_complete
        [log] = store.logs.within(Scope("readings", key_of(peer).public))
        assert [row.payload for row in store.entries.page(log.id, 1, 5)] == [b"a" * 300, *numbered(4)]
