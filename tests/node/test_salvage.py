"""A home with a bad page loses only the records on that page, and mends itself."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from logferry import HomeError, InputError, Node

from support.commands import Cli, eventually
from support.damage import PAGE_BYTES, pages_of, spoil

READINGS = [b'{"reading":%d,"filler":"%s"}' % (n, b"x" * 60) for n in range(4001)]


def payloads(node, topic="readings"):
    return [record.payload for record in node.read(topic)]


def on_page(home, number, records):
    page = (home / "logferry.db").read_bytes()[(number - 1) * PAGE_BYTES :][:PAGE_BYTES]
    return {record for record in records if record in page}


def dump(home, *tables):
    with closing(sqlite3.connect(home / "logferry.db")) as db:
        return {table: sorted(db.execute(f"SELECT * FROM {table}"), key=repr) for table in tables}


@pytest.fixture(scope="module")
def undelivered(tmp_path_factory):
    """A hub's home, and that of a device with 4,001 readings for it."""
    folder = tmp_path_factory.mktemp("undelivered")
    with Node(folder / "hub") as hub, Node(folder / "device", join=hub.ticket) as device:
        hub.follow("readings")
        device.log("readings").extend(READINGS)
    return folder


@pytest.fixture
def device(undelivered, tmp_path):
    return Path(shutil.copytree(undelivered, tmp_path, dirs_exist_ok=True), "device")


@pytest.mark.parametrize(
    ("table", "first_command"), [("entries", "append"), ("payloads", "sync"), ("payloads", "check")]
)
def test_whatever_command_comes_first_salvages_all_but_the_page(device, table, first_command):
    number = pages_of(device)[table, "leaf"][40]
    lost, cli = on_page(device, number, READINGS), Cli(device)
    spoil(device, number)
    with Node(device.with_name("hub"), listen="127.0.0.1:0") as hub:
        commands = {"check": [], "append": ["readings", "-", "--format", "lines"], "sync": [hub.ticket]}
        first = cli(first_command, *commands.pop(first_command), input="new\n")
        told = f"{len(lost)} records of readings" if lost else "nothing was lost"
        assert "has been salvaged" in first.stderr and told in first.stderr
        for command, arguments in commands.items():
            assert "salvaged" not in cli(command, *arguments, input="new\n").stderr
        cli("sync", hub.ticket)
        assert payloads(hub) == [each for each in READINGS if each not in lost] + [b"new"]
        assert hub.status()["forks"] == [] and bool(lost) == (table == "payloads")
    status = cli.json("status")
    assert status["undelivered"] == 0 and told in status["problems"][-1]["cause"]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A home with something in most tables, and inner pages in the large ones."""
    folder = tmp_path_factory.mktemp("busy")
    with Node(folder / "hub", listen="127.0.0.1:0") as hub, Node(folder / "home", join=hub.ticket) as node:
        hub.follow("readings")
        node.log("readings").extend(READINGS[:20])
        node.sync()
        node.log("readings").extend([*READINGS[20:440], bytes(range(256)) * 40, bytes(range(255)) * 1100])
        (folder / "input.txt").write_text("one\ntwo\nthree\n")
        node.log("lines").append_file(folder / "input.txt", format="lines", new=True)
        node.forget("lines", last=1)
        node.create_document(node.define_schema("note", {"n": "int"}), {"n": 1})
        node.publish({"type": "contact", "contact": hub.ssb_id, "following": True})
        node.follow("weather", tail=5)
        node.follow(author=hub.ssb_id)
        node.allow(hub.id)
        node.block("ab" * 32)
        node.rotate()
        node.retain(hub=hub.id, max_size=1 << 30)
    return folder / "home"


KEPT = """scopes allowed blocks retired_secrets retention_rule source_places tombstones own unrecovered operations
    documents ssb_contacts ssb_roots files"""


def test_a_page_of_each_table_and_index_costs_only_the_records_on_it(busy, tmp_path):
    pages, kept, usage = pages_of(busy), dump(busy, *KEPT.split()), dump(busy, "usage")
    with Node(busy) as node:
        records = [(record.topic, record.hash, record.payload) for record in node.read()]
    assert {
        ("entries", "internal"),
        ("entries_by_position", "internal"),
        ("payloads", "overflow"),
    } < pages.keys()
    chosen = {numbers[len(numbers) // 3]: name for name, numbers in pages.items()} | {2: ("pointer map", "")}
    chosen |= dict.fromkeys(pages["sqlite_schema", "leaf"], ("sqlite_schema", "leaf"))
    chosen |= dict.fromkeys(pages["payloads", "overflow"], ("payloads", "overflow"))
    for number, (name, kind) in chosen.items():
        shutil.rmtree(home := tmp_path / "home", ignore_errors=True)
        shutil.copytree(busy, home)
        lost = on_page(home, number, READINGS) if kind == "leaf" else set()
        lost |= {bytes(range(256)) * 40} if kind == "overflow" else set()
        spoil(home, number)
        with Node(home) as node:
            assert node._home.salvaged, name
            held = [(record.topic, record.hash, record.payload) for record in node.read()]
            held = [record for record in held if not record[2].startswith(b'{"kind":"loss"')]
            assert held == [record for record in records if record[2] not in lost], name
            assert bool(lost) == (name == "payloads" and kind != "internal"), name
            assert dump(home, *KEPT.split()) == kept and (lost or dump(home, "usage") == usage), name
            assert node.log("readings").append("next") == 443, name
            assert node._home.salvage() is None and node.access()["allowed"], name


def test_noise_on_any_page_leaves_a_sound_home_that_signs_no_position_twice(busy, tmp_path):
    random = Random(1)
    for _ in range(8):
        shutil.rmtree(home := tmp_path / "home", ignore_errors=True)
        shutil.copytree(busy, home)
        number = random.randrange((home / "logferry.db").stat().st_size // PAGE_BYTES) + 1
        spoil(home, number, data=bytes([random.choice([2, 5, 10, 13])]) + random.randbytes(PAGE_BYTES - 1))
        with Node(home) as node:
            assert node.check(accept_loss=True).remaining == 0, number
            assert node.log("readings").append("next") == 443, number


def test_a_file_that_is_cut_short_is_salvaged(device):
    with (device / "logferry.db").open("r+b") as file:
        file.truncate(file.seek(-PAGE_BYTES, 2))
    with Node(device) as node:
        assert len(payloads(node)) > 3950 and node.check().remaining == 0


def test_records_whose_entries_cannot_be_rebuilt_are_appended_anew(tmp_path):
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        with Node(home := tmp_path / "device", join=hub.ticket) as node:
            node.log("readings").extend(READINGS[:3])
            node.sync()
            assert node.retain(hub=hub.id) == 3
            node.log("readings").extend(READINGS[3:6])
        spoil(home, *pages_of(home)["entries", "leaf"])
        with Node(home) as node:
            node.log("readings").append(READINGS[6])
            node.sync()
            assert (payloads(hub), hub.status()["forks"], node.check().remaining) == (READINGS[:7], [], 0)


def test_a_home_that_waits_for_recover_still_does(busy, tmp_path):
    with Node(busy) as node:
        node.backup(home := tmp_path / "home")
    spoil(home, *pages_of(home)["unrecovered", "leaf"])
    with Node(home) as node, pytest.raises(InputError, match="recover"):
        node.log("readings").append("again")


def test_a_home_that_has_lost_the_names_of_its_logs_signs_nothing_and_keeps_the_old_file(device):
    spoil(
        device, *(page for (name, _), pages in pages_of(device).items() for page in pages if "logs" in name)
    )
    with Node(device) as node, pytest.raises(InputError, match="recover"):
        node.log("readings").append("again")
    assert READINGS[4000] in (device / "logferry.db.damaged").read_bytes()


def test_a_file_of_which_nothing_is_left_stays_as_it_is(device):
    size = (device / "logferry.db").stat().st_size
    (device / "logferry.db").write_bytes(bytes(size))
    with pytest.raises(HomeError, match=r"too little of .* is left.*logferry init --key"):
        Node(device)
    assert (device / "logferry.db").read_bytes() == bytes(size)


@pytest.mark.parametrize("name", ["sqlite_schema", "logs", "peer_logs", None])
def test_a_home_of_version_1_is_salvaged_and_upgraded(tmp_path, name):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/v1/home.tar.xz", tmp_path / "sound")
    [sound] = (path.parent for path in (tmp_path / "sound").rglob("key"))
    home = Path(shutil.copytree(sound, tmp_path / "home"))
    spoil(home, pages_of(home)[name, "leaf"][0] if name else 1)
    with Node(home) as node, Node(sound) as whole:
        assert node._home.salvaged and node.status()["entries"] == whole.status()["entries"]
        assert [record.hash for record in node.read()] == [record.hash for record in whole.read()]


def test_a_serving_home_is_salvaged_under_its_process_with_what_only_its_log_holds(device):
    number = pages_of(device)["payloads", "leaf"][40]
    lost = on_page(device, number, READINGS)
    with Node(device.with_name("hub"), listen="127.0.0.1:0") as hub, Node(device) as node:
        node.log("readings").append("before")
        spoil(device, number)
        assert json.loads(Cli(device)("check", "--json").stdout)["lost"] == len(lost)
        assert node.log("readings").append("after") == 4003
        node.connect(hub.ticket)
        eventually(lambda: payloads(hub)[-2:] == [b"before", b"after"])
        assert len(payloads(hub)) == 4003 - len(lost)


def test_a_link_that_meets_damage_salvages_it_and_goes_on(device, monkeypatch):
    monkeypatch.setattr("logferry.node.home.folder._MAX_PATROLLED_BYTES", 0)
    spoil(device, pages_of(device)["entries", "leaf"][200])
    with Node(device.with_name("hub"), listen="127.0.0.1:0") as hub, Node(device) as node:
        assert not node._home.salvaged
        node.connect(hub.ticket)
        eventually(lambda: hub.status()["entries"] == 4001)


_KILLED = """
import os, sys
from logferry import Node
from logferry.store.salvage import Salvage
def dying(method):
    return lambda *arguments: [method(*arguments), os.kill(os.getpid(), 9)]
setattr(Salvage, sys.argv[2], dying(getattr(Salvage, sys.argv[2])))
Node(sys.argv[1])
"""


def test_a_salvage_that_is_killed_at_each_step_is_begun_again(busy, tmp_path):
    home = Path(shutil.copytree(busy, tmp_path / "home"))
    spoil(home, 1)
    for step in ("copy", "tidy", "_mend_header", "put_in_place"):
        assert subprocess.run([sys.executable, "-c", _KILLED, home, step]).returncode == -signal.SIGKILL
    with Node(home) as node:
        assert (len(payloads(node)), node.check().damage) == (442, ())
    assert not (home / "logferry.db.salvage").exists()
