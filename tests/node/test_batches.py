"""Batches in a home: everything that reads, and each count, sees records."""

import json
import shutil
from pathlib import Path
from random import Random

import pytest

import logferry
from logferry import Node
from logferry.formats import batches
from logferry.formats.batches import Batch, Origin
from logferry.formats.topics import LogName
from logferry.replica.author import Author

from support.commands import Cli, json_lines
from support.damage import pages_of, spoil
from support.homes import give
from support.logs import signed_log

RECORDS = [b'{"n":%d,"kind":"reading"}' % n for n in range(9000)]


def placed(node, **options):
    return [(record.seq, record.item, record.payload) for record in node.read("readings", **options)]


def counts(node):
    status = node.status()
    return status["entries"], status["records"], status["undelivered"]


def test_a_log_holds_both_kinds_over_a_link_and_on_a_stick(nodes, tmp_path):
    hub = nodes.serving("hub")
    log = (device := nodes("device", join=hub.ticket)).log("readings")
    noise = [Random(n).randbytes(200_000) for n in range(2)]  # so that their batch is a payload file
    assert (log.append("plain"), log.extend(RECORDS, batch=True)) == (1, range(2, 4))
    assert log.extend(noise, batch=True) == range(4, 5)
    expected = [(1, 0, b"plain"), *((2 + n // 8192, n % 8192, each) for n, each in enumerate(RECORDS))]
    expected += [(4, 0, noise[0]), (4, 1, noise[1])]
    assert counts(device) == (4, 9003, 9003)
    device.bundle(tmp_path / "stick", peer=hub.id)
    hub.import_file(tmp_path / "stick")
    device.sync()
    assert placed(device) == placed(hub) == expected and counts(device) == counts(hub) == (4, 9003, 0)
    assert placed(hub, newest=3) == expected[-3:] and placed(hub, newest=0) == []
    assert placed(hub, newest=810, last=3) == expected[-812:-2]


def test_a_sync_counts_the_records_that_it_delivers_and_those_that_it_cannot(nodes):
    hub = nodes("hub", listen="127.0.0.1:0")
    hub.follow("readings")
    station = nodes("station", join=hub.ticket)
    for topic, count in (("readings", 50), ("readings", 20), ("unfollowed", 9)):
        station.log(topic).extend([{"n": n} for n in range(count)], batch=True)
    station.checkpoint()
    assert [(each.sent, each.delivered, each.unheld) for each in (station.sync(), station.sync())] == [
        (3, 70, 9),
        (0, 0, 9),
    ]


def test_a_follower_gets_records(nodes):
    node = nodes("node")
    node.log("readings").append("before")
    following = node.read("readings", follow=True)
    assert next(following).payload == b"before"
    node.log("readings").extend(RECORDS[:2], batch=True)
    assert [(next(following).item, next(following).payload)] == [(0, RECORDS[1])]


def test_a_record_that_looks_like_a_batch_comes_back_as_it_was(nodes, tmp_path):
    node = nodes("node")
    key, log = LogName(bytes.fromhex(node.id), "readings").key, node.log("readings")
    alike = [batches.mark(key, seq) + batches.pack(Batch([b"a", b"b"])) for seq in (1, 2)]
    log.append(alike[0])
    (tmp_path / "file").write_bytes(alike[1])
    log.append_file(tmp_path / "file", format="raw")
    log.append(alike[0])
    assert placed(node) == [(1, 0, alike[0]), (2, 0, alike[1]), (3, 0, alike[0])]


def test_a_record_too_large_for_a_batch_gets_an_entry_of_its_own(nodes):
    node, records = nodes("node"), [b"a", b"b", bytes(17 << 20), b"c"]
    assert node.log("readings").extend(records, batch=True) == range(1, 4)
    assert [payload for *_, payload in placed(node)] == records


def test_a_batch_that_does_not_decode_is_named_and_harms_nothing_else(nodes, caplog):
    node, key = nodes("node"), signed_log([b""])[0].log
    payloads = [b"before", batches.mark(key, 2) + b"\0\2 no frame", b"after"]
    with node._home.borrow() as store:
        give(store, signed_log(payloads), payloads)
    assert placed(node) == [(1, 0, b"before"), (3, 0, b"after")]
    assert "entry 2 gives no records, as a batch cannot be decompressed" in caplog.text


def test_prove_and_forget_take_whole_entries_and_count_their_records(nodes, tmp_path):
    node = nodes("node")
    for part in (RECORDS[:5], RECORDS[5:8]):
        node.log("readings").extend(part, batch=True)
    assert (
        node.prove("readings", 1, tmp_path / "proof").records
        == logferry.verify(tmp_path / "proof").records
        == 5
    )
    assert [node.forget("readings", last=1), node.forget("readings", last=1)] == [5, 0]
    assert [payload for *_, payload in placed(node)] == RECORDS[5:8]


def test_lines_that_are_signed_again_are_read_once(nodes, caplog):
    node = nodes("node")
    with node._home.writing() as store:
        author = Author(store, node._home.key, "readings", 0)
        for file, offsets, records in (
            (b"a", [0, 2], [b"x", b"x"]),
            (b"a", [2, 4], [b"x", b"y"]),
            (b"a", [4], [b"other bytes"]),
            (b"b", [0], [b"x"]),
        ):
            author.add_batch(Batch(records, Origin(file * 12, offsets)))
    assert placed(node) == [(1, 0, b"x"), (1, 1, b"x"), (2, 1, b"y"), (3, 0, b"other bytes"), (4, 0, b"x")]
    assert node.forget("readings", first=3, last=3) == 1  # it shares a place with entry 2, but no record
    assert node.forget("readings", last=1) == 4 and "entries 1 to 2 of readings" in caplog.text
    assert placed(node) == [(4, 0, b"x")]


@pytest.mark.parametrize("table", ["batches", "batch_totals", "entries"])
def test_counts_outlive_a_bad_page(tmp_path, table):
    with Node(tmp_path) as node:
        node.log("readings").extend(RECORDS[:50], batch=True)
    spoil(tmp_path, *pages_of(tmp_path)[table, "leaf"])
    with Node(tmp_path) as node:
        assert node._home.salvaged and counts(node) == (1, 50, 50) and len(placed(node)) == 50


def test_the_commands_give_the_same_records_with_and_without_batches(tmp_path):
    cli = Cli(tmp_path / "home")
    cli("init")
    (file := tmp_path / "rows.csv").write_text("n,word\n" + "".join(f"{n},w{n}\n" for n in range(30)))
    assert (
        cli.json("append", "plain", file)
        == cli.json("append", "readings", file, "--batch")
        == {"appended": 30}
    )
    assert cli("cat", "plain").stdout == cli("cat", "readings").stdout
    assert cli.json("append", "readings", "--batch", input="1\n2\n") == {"appended": 2}
    newest = json_lines(cli("cat", "readings", "--json", "--last", 3).stdout)
    places = [(row["seq"], row["item"], row["data"]) for row in newest[:2]]
    assert places == [
        (1, 29, {"n": 29, "word": "w29"}),
        (2, 0, 1),
    ]
    assert "62 records in" in cli("status").stdout
    assert "(30 records)" in cli("prove", "readings", 1, "--out", tmp_path / "proof").stdout
    assert json.loads(cli("verify", tmp_path / "proof", "--json").stdout)["records"] == 30


def test_a_home_of_version_1_takes_batches(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/v1/home.tar.xz", tmp_path)
    with Node(next(tmp_path.rglob("key")).parent) as node:
        node.log("fresh").extend(RECORDS[:9], batch=True)
        assert [record.payload for record in node.read("fresh")] == RECORDS[:9]
