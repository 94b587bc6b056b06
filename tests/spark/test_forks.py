"""A fork in a native log is a finding, and costs the tables and streams no record."""

import json
import random
import shutil
import zlib
from base64 import b64encode
from collections import Counter
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from logferry import Node, SyncError
from logferry.formats.statements import Block, Checkpoint
from logferry.lake.inspection import State
from logferry.spark import audit, compact, read, read_stream, sql
from logferry.spark.audits.branches import Knot, untangle
from logferry.spark.query import offsets

from support.lakes import NOON_US, Hub
from support.logs import key_of, numbered, signed_log
from support.spark import all_tables, in_process, rows_in, sunk
from support.statements import head, hex_of, state

COMMON = numbered(10)
FIRST, SECOND = COMMON + numbered(20, "first"), COMMON + numbered(8, "second")
THIRD = SECOND[:14] + numbered(3, "third")


def publish(hub, payloads, first=1, last=None, minute=0):
    span = slice(first - 1, last)
    return hub.publish(signed_log(payloads)[span], payloads[span], at=NOON_US + minute * 60_000_000)


def branches(lake):
    rows = rows_in(lake / "tables", "entries")
    return Counter(
        (r["payload"].split()[0].decode(), r["disputed"], r["branch"])
        for r in rows
        if "readings" in r["folder"]
    )


def test_a_restored_home_has_all_its_readings_in_sql(spark, tmp_path):
    home, lake = tmp_path / "device", tmp_path / "lake"

    def write(records, ticket=None):
        with Node(home, join=ticket) as device, suppress(SyncError):
            device.log("readings").extend(records)
            device.sync()

    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        write(numbered(10), hub.ticket)
        shutil.copytree(home, tmp_path / "copy")
        write(numbered(990, "first"))
        hub.export(lake)
        assert read(spark, lake, "readings").count() == 1000
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "copy", home)
        write(numbered(100, "second"))
        hub.export(lake)
    assert read(spark, lake, "readings").count() == 1100
    assert branches(lake) == {("record", False, 0): 10, ("first", True, 0): 990, ("second", True, 1): 100}
    [fork] = json.loads(in_process("audit", lake, "--json", expect=1))["findings"]
    assert (fork["kind"], fork["seq"]) == ("fork", 11)
    for words in ("1,090 of its records", "2 branches", "restored card", "stolen key", "--accept-forks"):
        assert words in fork["detail"]


def test_hubs_that_never_met_and_export_in_the_other_order(spark, tmp_path):
    lake, job = tmp_path / "lake", tmp_path / "job"
    north, south = Hub(lake, "north"), Hub(lake, "south")

    def streamed():
        return sorted(row.payload for row in sunk(read_stream(spark, lake, "readings"), job))

    publish(south, SECOND, last=15, minute=5)
    assert streamed() == sorted(SECOND[:15])
    publish(north, FIRST, last=25)
    publish(south, SECOND, 16, minute=6)
    assert streamed() == sorted({*FIRST[:25], *SECOND})
    assert branches(lake) == {("record", False, 0): 10, ("first", True, 0): 15, ("second", True, 1): 8}

    assert "accepted, in readings" in in_process("audit", lake, "--accept-forks")
    publish(north, FIRST, 20, minute=7)
    report = audit(spark, lake)
    assert (report.total_findings, report.findings, [f.seq for f in report.accepted]) == (0, [], [11])
    south.publish(signed_log(THIRD)[14:15], at=NOON_US + 10**9)  # as a proof brings it
    assert streamed() == sorted({*FIRST, *SECOND})
    assert [(f.kind, f.seq) for f in audit(spark, lake).findings] == [("fork", 11)]
    publish(south, THIRD, 15, minute=30)
    assert streamed() == sorted({*FIRST, *SECOND, *THIRD})
    assert branches(lake)["third", True, 2] == 3

    before = audit(spark, lake, accept_forks=True), all_tables(lake / "tables")
    assert (audit(spark, lake, full=True).accepted, all_tables(lake / "tables")) == (
        before[0].accepted,
        before[1],
    )
    assert tuple(sql(spark, lake, "SELECT entries, height, complete, forked_at FROM logs").first()) == (
        41,
        30,
        True,
        11,
    )

    north.forget("alice", 15, 16)
    compact(spark, lake, trust=[north.id])
    bare = [(row["seq"], row["branch"]) for row in rows_in(lake / "tables", "entries") if not row["payload"]]
    assert sorted(bare) == [(seq, branch) for seq in (15, 16) for branch in range(3)]
    assert not any("third 1" in str(pq.ParquetFile(p).read().to_pylist()) for p in lake.rglob("*.parquet"))


def test_a_roll_call_wants_every_branch_and_a_block_keeps_one(spark, tmp_path):
    hub = Hub(lake := tmp_path / "lake", "hub")
    (roster := tmp_path / "fleet.csv").write_text(f"key,name\n{hex_of('alice')},pier")
    publish(hub, FIRST)
    publish(hub, SECOND, 13, minute=1)
    [checkpoint] = state(hub, "alice", [Checkpoint(NOON_US, (head(signed_log(SECOND)[-1]),))])

    def kinds():
        return [f.kind for f in audit(spark, lake, roster=roster, through="2023-11-15T11:00Z").findings]

    assert kinds() == ["unaccounted", "fork"]
    publish(hub, SECOND, 11, 12, minute=2)
    assert kinds() == ["fork"]
    heads = head(signed_log(FIRST)[-1]), head(checkpoint, "checkpoints")
    state(hub, "hub", [Block(NOON_US, key_of("alice").public, heads)])
    assert [(f.kind, f.seq, f.last_seq) for f in audit(spark, lake).findings] == [("blocked", 11, 18)]
    assert branches(lake) == {("record", False, 0): 10, ("first", False, 0): 20}


@pytest.mark.parametrize("seed", range(30))
def test_each_branch_is_one_story_and_the_first_received_is_0(seed):
    chance, stories = random.Random(seed), [numbered(30, "0")]
    for number in range(1, 5):
        story = chance.choice(stories)
        stories.append(story[: chance.randrange(len(story))] + numbered(9, str(number)))
    logs, knots = list(map(signed_log, stories)), {}
    for time, log in enumerate(logs):
        for entry in log:
            links = tuple(sorted(entry.links().items(), reverse=True))
            knots.setdefault(entry.hash, Knot(entry.seq, entry.hash, links, (False, time), State.INLINE))
    strands, verdicts = untangle(chance.sample(list(knots.values()), len(knots)), lambda _: False, [], None)
    assert verdicts == {hash: (knot.arrival[1], True) for hash, knot in knots.items()}
    assert sum(s.last - s.first + 1 for s in strands) == len(knots)


def test_an_offset_of_version_1_is_read():
    old = {"version": 1, "delivered": b64encode(zlib.compress(b'{"a/b/0": [[1, 4], [8, 9]]}')).decode()}
    assert offsets.decode(old) == {"a/b/0": [(9, "", [(1, 4), (8, 9)])]}
