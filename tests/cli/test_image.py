"""One image, flashed onto many cards, gives each a key of its own."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from logferry import Node
from logferry.node.home import image

from support.commands import Cli


def test_each_card_makes_its_own_key_and_keeps_the_settings(tmp_path):
    golden = Cli(tmp_path / "golden")
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        first = golden.json("init", "--join", hub.ticket)["id"]
        golden("retain", "--hub", hub.id, "--max-size", "20MB")
        golden("prepare-image")
        assert "next boot" in golden("sync", expect=1).stderr and not (golden.home / "key").exists()
        for name in "ab":
            card = Cli(shutil.copytree(golden.home, tmp_path / name))
            with ThreadPoolExecutor() as threads:  # as two units start at once
                assert len(set(threads.map(lambda _, card=card: card("id").stdout, range(2)))) == 1
            card("append", "readings", input='{"n": 1}\n')
            card("sync")
            assert card.json("status")["retention"]["hub"] == hub.id
        authors = [record.author for record in hub.read("readings")]
        assert len({first, *authors}) == 3 and not hub.status()["forks"]


def test_the_original_makes_a_key_after_a_boot(tmp_path, monkeypatch):
    with Node(tmp_path / "home") as before:
        before._home.prepare_image()
    (boot := tmp_path / "boot_id").write_text("another boot")
    monkeypatch.setattr(image, "_BOOT_ID", boot)
    with Node(tmp_path / "home") as after, Node(tmp_path / "home") as again:
        assert before.id != after.id == again.id


def test_a_key_that_has_signed_stays(tmp_path):
    with Node(tmp_path) as node:
        node.log("readings").append("one")
    assert "its key stays" in Cli(tmp_path)("prepare-image", expect=2).stderr
    assert Cli(tmp_path).json("id")["id"] == node.id
