"""From the sample home of version 1 to today's."""

import shutil
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from logferry import Node
from logferry.store import Store
from logferry.store.handovers import LastHandover
from logferry.store.own import Member, Side
from logferry.store.retention import Rule

HUB = bytes(range(32))

_DIES_AT = """
import os, sys
from pathlib import Path
from logferry.store import Store, schema
schema._VERSION_2.insert(int(sys.argv[2]), lambda db: (db.execute("PRAGMA cache_spill = 1"), os._exit(9)))
Store(Path(sys.argv[1]))
"""


@pytest.fixture
def home(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/v1/home.tar.xz", tmp_path / "home")
    return tmp_path / "home"


def sql(home, query, *rows):
    with closing(sqlite3.connect(home / "logferry.db")) as db, db:
        return (db.executemany(query, rows) if rows else db.execute(query)).fetchall()


def dump(home):
    with closing(sqlite3.connect(home / "logferry.db")) as db:
        return [*db.execute("PRAGMA user_version"), *db.iterdump()]


def test_an_upgraded_home_has_the_tables_of_a_new_one(home, tmp_path):
    for path in (home, tmp_path / "new"):
        Node(path).close()
    query = "SELECT type, name, sql FROM sqlite_master ORDER BY 1, 2"
    assert sql(home, query) == sql(tmp_path / "new", query)
    assert sql(home, "PRAGMA user_version") == [(2,)]


def test_every_kind_of_bookmark_is_kept(home, caplog):
    [(device,)] = sql(home, "SELECT key FROM peers")
    sql(home, "UPDATE entries SET presence = 4 WHERE log IN (SELECT id FROM logs WHERE topic = 'photos')")
    sql(
        home,
        "INSERT OR REPLACE INTO bookmarks VALUES (?, ?)",
        ("retention", b'{"hub":"%s","lake":null,"max_size":5}' % HUB.hex().encode()),
        (f"handover/to/{HUB.hex()}", b'[1,7,["photos","readings"]]'),
        ("unrecovered", b"native ssb"),
        ("append readings " + b"/moved.csv".hex(), b""),
        ("ssb import archive", b"{}"),
        ("members", b'[["ab","10.0.0.1:7654",true,1.5,false]]'),
        (f"receipt/taken/{device.hex()}", (12).to_bytes(8)),
        ("receipt/written", (13).to_bytes(8)),
        ("gossip generation", (14).to_bytes(8)),
        ("checkpointed", struct.pack(">d", 15.5)),
        ("ssb-stopped", b"1 2"),
        ("lake/at//my lake/a", b"manifest"),
        ("lake/abc", struct.pack(">QQQ", 9, 8, 7)),
    )
    with closing(Store(home)) as store:
        own = store.own
        assert store.retention.rule() == Rule(HUB, None, 5)
        assert store.handovers.given() == {HUB: LastHandover(1, 7, frozenset(["photos", "readings"]))}
        assert (store.handovers.owed(), store.handovers.in_effect()) == (
            {"readings": device},
            {(HUB, "photos")},
        )
        assert own.unrecovered() == set(Side)
        assert store.ssb_waiting.account() == b"{}"
        assert own.members() == [Member("ab", "10.0.0.1:7654", True, 1.5, False)]
        assert store.peers.contact(device).receipt_serial == 12
        cells = (own.receipt_serial, own.gossip_generation, own.checkpoint_time, own.ssb_stop, own.address)
        assert [cell.get() for cell in cells] == [13, 14, 15.5, b"1 2", "127.0.0.1:43279"]
        assert (store.exports.last_manifest("/my lake/a"), store.exports.get("abc")) == (
            "manifest",
            (9, 8, 7),
        )
    assert not caplog.text


def test_a_damaged_bookmark_is_named_and_does_not_shut_the_home(home, caplog):
    sql(home, "INSERT INTO bookmarks VALUES (?, ?)", ("retention", b'{"hub'))
    with Node(home) as node:
        assert node.status()["retention"] is None and len(list(node.read("photos"))) == 1
    assert "'retention' is damaged" in caplog.text


@pytest.mark.parametrize("step", [1, -1, 1000])
def test_a_crash_leaves_version_1_as_it_was(home, step):
    before = dump(home)
    assert subprocess.run([sys.executable, "-c", _DIES_AT, home, str(step)]).returncode == 9
    assert dump(home) == before
    with Node(home) as node:
        assert len(list(node.read("photos"))) == 1
