"""Whoever can write to a lake can publish as a hub, and by default gains no say by that."""

import json
import shutil

from logferry import Node
from logferry.formats import statements
from logferry.formats.statements import Block
from logferry.lake import erasures
from logferry.lake.folder import Folder
from logferry.spark import audit, compact

from support.lakes import Hub
from support.logs import key_of, numbered, signed_log
from support.needs import PROJECT
from support.spark import in_process, rows_in
from support.statements import hex_of, state

PAYLOADS = numbered(3)


def block(name):
    return Block(0, key_of(name).public, ())


def served(lake):
    rows = [row for row in rows_in(lake / "tables", "entries") if "readings" in row["folder"]]
    return [row["payload"] for row in sorted(rows, key=lambda row: row["seq"])]


def test_a_stranger_neither_blocks_nor_erases_even_before_the_first_audit(spark, tmp_path):
    lake = tmp_path / "lake"
    with Node(tmp_path / "hub") as hub:
        hub.log("readings").extend(PAYLOADS)
        hub.export(lake)
        stranger = Hub(lake, "stranger", founder="stranger")
        state(stranger, "stranger", [Block(0, bytes.fromhex(hub.id), ())])
        stranger._sign([], {"readings": [(hub.id, 0, 1, 3)]})
        Folder(lake).write(erasures.name_of(stranger.manifests[-1], erasures.EVERYONE), b"")
        done = compact(spark, lake)
        assert (done.erased, served(lake), done.audit.blocked) == (0, PAYLOADS, {})
        assert (done.audit.founder, done.audit.unheeded) == (hub.id, [stranger.id])
        assert [(finding.kind, finding.hub) for finding in done.audit.findings] == [
            ("untrusted", stranger.id)
        ]

        (lake / "logferry-lake.json").write_text(json.dumps({"version": 1, "founder": stranger.id}))
        assert (audit(spark, lake, full=True).founder, served(lake)) == (hub.id, PAYLOADS)
        hub.forget("readings", first=2, last=2)
        hub.export(lake)
        assert (compact(spark, lake).erased, audit(spark, lake).erased_by) == (1, [hub.id])


def test_an_appointed_hub_counts_until_the_founder_blocks_it_and_a_choice_is_remembered(spark, tmp_path):
    north, south = Hub(tmp_path, "north", founder="founder"), Hub(tmp_path, "south", founder="founder")
    for hub in (north, south):
        hub.publish(signed_log(PAYLOADS), PAYLOADS)
    state(south, "south", [block("bob")])
    south.forget("alice", 1, 1)
    done = compact(spark, tmp_path)
    assert (done.erased, done.untrusted, done.audit.unheeded, served(tmp_path)) == (
        1,
        [south.id],
        [south.id],
        PAYLOADS,
    )

    said = [statements.Hub(0, key_of("south").public)]
    state(north, "founder", said)  # which itself exports nothing
    done = compact(spark, tmp_path)
    assert (done.erased, done.audit.blocked, served(tmp_path)) == (
        1,
        {hex_of("bob"): south.id},
        [None, *PAYLOADS[1:]],
    )

    state(north, "founder", [*said, block("south")], skip=1)
    state(south, "south", [block("bob"), block("founder"), block("alice")], skip=1)
    assert audit(spark, tmp_path).blocked == {south.id: hex_of("founder")}

    assert hex_of("alice") in audit(spark, tmp_path, trust=[south.id]).blocked
    assert hex_of("alice") in json.loads(in_process("audit", tmp_path, "--json", expect=1))["blocked"]
    assert audit(spark, tmp_path, trust=["founder"]).blocked == {south.id: hex_of("founder")}


def test_a_lake_of_version_1_trusts_the_hubs_that_it_had(spark, tmp_path):
    lake = tmp_path / "lake"
    shutil.unpack_archive(PROJECT / "tests/compatibility/v1/lake.tar.xz", lake)
    shutil.unpack_archive(PROJECT / "tests/compatibility/v1/home.tar.xz", tmp_path / "home")
    state(Hub(lake, "stranger", founder="stranger"), "stranger", [block("cat")])
    with Node(tmp_path / "home") as hub:
        hub.block(hex_of("dan"))
        hub.export(lake)
        report = audit(spark, lake)
        assert (report.blocked.get(hex_of("dan")), report.unheeded) == (hub.id, [hex_of("stranger")])
        assert report.founder == (hub._home.founder and hub._home.founder.hex())


def test_a_compaction_that_names_a_hub_erases_nothing_of_its_for_the_founder(spark, tmp_path):
    north, south = Hub(tmp_path, "north", founder="north"), Hub(tmp_path, "south", founder="south")
    for hub in (north, south):
        hub.publish(signed_log(PAYLOADS), PAYLOADS)
    north.forget("alice", 1, 3)
    assert compact(spark, tmp_path, trust=[south.id]).untrusted == [north.id]
    assert (compact(spark, tmp_path).erased, served(tmp_path)) == (0, PAYLOADS)
