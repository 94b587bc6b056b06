"""`audit --roster --through`: who is missing."""

import json
from datetime import UTC, datetime
from functools import partial
from itertools import permutations

import pytest

from logferry import Node
from logferry.errors import InputError, UsageError
from logferry.formats import statements
from logferry.formats.statements import Block, Checkpoint
from logferry.records.moments import as_text
from logferry.records.roster import Device, Roster
from logferry.replica.accounts import Account, Holding
from logferry.spark import audit, sql
from logferry.spark.audits.roll_call import deadlines, finding_of
from logferry.spark.jobs import tasks

from support.lakes import DAY_US, NOON_US, Hub
from support.logs import key_of, numbered, signed_log
from support.p2panda import Replica
from support.spark import in_process
from support.ssb import feed, id_of
from support.statements import document_head, feed_head, head, hex_of, publish_documents, publish_feed, state

LOG = signed_log(numbered(9))
PLACE = (hex_of("alice"), "bamboo", LOG[0].log_id)
HASHES = {((*PLACE, entry.seq), entry.hash.hex()) for entry in LOG}
MINUTE_US = 60 * 10**6


run = partial(in_process, "audit")


def verdict(*checkpoints, entries=6, payloads=6):
    """Each is its minute after the deadline, the minute of its arrival, and its head. No order may matter."""
    held, verdicts = {PLACE: Holding([(1, entries)], [(1, payloads)])}, set()
    for order in permutations(enumerate(checkpoints, 1)):
        accounts = [Account(PLACE[0], NOON_US, 9) for _ in range(2)]
        for index, (seq, (dated, arrived, top)) in enumerate(order):
            said = Checkpoint(NOON_US + dated * MINUTE_US, (head(top),))
            if accounts[index // 2].may_care(received_us := NOON_US + arrived * MINUTE_US):
                accounts[index // 2].hear(0, seq, received_us, said, held)
        accounts[0].merge(accounts[1])
        objection = accounts[0].verdict(held, HASHES)
        verdicts.add(objection and finding_of(PLACE[0], objection))
    (finding,) = verdicts
    return finding and (finding.topic, finding.seq, finding.last_seq, finding.detail)


def test_one_satisfied_checkpoint_at_or_after_the_time_suffices():
    assert verdict((-9, 0, LOG[1]), (0, 5, LOG[5]), (9, 9, LOG[8])) is None
    assert verdict((-9, -9, LOG[1]), (-5, -5, LOG[1]), (-1, 500, LOG[5])) == (
        "checkpoints",
        3,
        None,
        "no checkpoint at or after 2023-11-15T12:00:00Z; its last is of 2023-11-15T11:59:00Z",
    )
    lacking = "its checkpoint of 2023-11-15T12:01:00Z names {} that the lake lacks ({} in this log)"
    assert verdict((-1, 0, LOG[5]), (1, 1, LOG[7]), (2, 2, LOG[8])) == (
        "readings",
        7,
        8,
        lacking.format("entries", 2),
    )
    assert verdict((1, 1, LOG[5]), payloads=3) == ("readings", 4, 6, lacking.format("payloads", 3))
    rival = signed_log(numbered(4, "rival"))[3]
    assert "another entry than the lake has" in verdict((1, 1, rival))[3]
    assert verdict((1, 1, rival), (2, 2, LOG[5])) is None


def test_a_clock_in_the_future_vouches_for_nothing_that_had_not_happened():
    assert verdict((30, 1, LOG[5])) is None
    assert verdict((30, -1, LOG[5]))[3].endswith("its last is of 2023-11-15T11:59:00Z")
    assert verdict((1440, -1, LOG[5]))[3].endswith("the lake has none")
    assert verdict((1440, 1, LOG[5]))[3].endswith("is dated 2023-11-16T12:00:00Z, so a clock is wrong")


def test_a_device_answers_only_for_its_time_in_service():
    periods = [(None, None), (10, None), (None, 5), (3, 20), (0, 4), (12, None), (0, 2), (6, 8)]
    keys = [0, 1, 2, 3, 4, 4, 5, 5]
    devices = tuple(Device(bytes([key]), "", *period) for key, period in zip(keys, periods, strict=True))
    assert deadlines(Roster(devices[::-1]), 10) == {"00": 10, "02": 5, "03": 10, "04": 4, "05": 8}


def test_of_twenty_devices_exactly_the_two_that_are_missing_are_named(spark, tmp_path):
    lake, roster, stick = tmp_path / "lake", tmp_path / "fleet.csv", tmp_path / "stick"
    names = ["silent", "holding back", "quiet", "by stick", *(f"site {n}" for n in range(16))]
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")

        def device(name):
            return Node(tmp_path / name, join=hub.ticket)

        keys = {}
        for name in names:
            with device(name) as node:
                keys[name] = node.id
                for n in range(0 if name == "quiet" else 3):
                    node.log("readings").append({"n": n})
        roster.write_text("key,name\n" + "".join(f"{key},{name}\n" for name, key in keys.items()))
        through = datetime.now(UTC).isoformat()
        for name in names:
            with device(name) as node:
                if name == "holding back":
                    node.sync()
                    node.log("readings").append({"n": 3})
                node.checkpoint()
                if name in ("holding back", "by stick"):
                    node.bundle(stick, topics="readings" if name == "by stick" else "checkpoints")
                    hub.import_file(stick)
                elif name != "silent":
                    node.sync()
        hub.export(lake)
        assert audit(spark, lake).findings == []

        command = [lake, "--roster", roster, "--through", through]
        report = json.loads(run(*command, "--json", expect=1))
        assert [(f["kind"], f["name"], f["author"], f["seq"]) for f in report["findings"]] == [
            ("unaccounted", "holding back", keys["holding back"], 4),
            ("unaccounted", "silent", keys["silent"], None),
        ]
        for name in names[:2]:
            with device(name) as node:
                node.sync()
        hub.export(lake)
    assert audit(spark, lake).entries == 19 * 3 + 1 + 20
    assert f"all data through {through[:19]}Z is in, from 20 devices\n" in run(*command)


def test_every_format_forgetting_theft_and_names(spark, tmp_path, monkeypatch):
    lake, roster, payloads = tmp_path / "lake", tmp_path / "fleet.csv", numbered(3)
    hub, later = Hub(lake, "hub"), NOON_US + DAY_US
    logs = {
        name: signed_log(payloads, author=name) for name in ("all", "bare", "restored", "stolen", "stranger")
    }
    rivals = {name: signed_log(numbered(3, "rival"), author=name) for name in logs}
    hub.publish([e for name in logs if name != "bare" for e in logs[name]], payloads * 4)
    hub.publish(logs["bare"], [payloads[0], None, None])
    hub.forget("bare", 2, 2)
    writer, messages = Replica(), feed("all", 2)
    writer.key = key_of("all")
    writer.define()
    publish_feed(hub, messages + feed("short", 1))
    publish_documents(hub, writer.records())

    def checkpoint(*heads):
        return Checkpoint(NOON_US, heads)

    documents = [document_head(log[-1]) for log in writer.logs.values()]
    large = statements.encode(checkpoint(head(logs["all"][2]), feed_head(messages[1]), *documents))
    (file := tmp_path / "large").write_bytes(large)
    hub.publish(signed_log([large], author="all", topic="checkpoints"), [file], topic="checkpoints")
    state(hub, "bare", [checkpoint(head(logs["bare"][2]))])
    state(hub, "short", [checkpoint(feed_head(feed("short", 2)[1]))])
    state(
        hub,
        "restored",
        [checkpoint(head(rivals["restored"][2]))] * 3 + [checkpoint(head(logs["restored"][2]))],
    )
    said = state(hub, "stolen", [Checkpoint(NOON_US - DAY_US, ()), Checkpoint(NOON_US, ())])
    state(
        hub,
        "hub",
        [Block(NOON_US, key_of("stolen").public, (head(logs["stolen"][2]), head(said[0], "checkpoints")))],
    )
    hub.publish(signed_log(numbered(4), author="all")[3:], numbered(4)[3:], at=later)

    odd = "'); DROP TABLE x; -- ${env:HOME} \x1b[2J"

    def list_fleet(stolen_until=""):
        rows = [f"{hex_of(name)},{name},," for name in ("bare", "restored")]
        rows += [f"{hex_of('all')},pier,,2023-11-15", f"{hex_of('all')},mill,2023-11-16,"]
        rows += [f"{id_of('short')},{odd},,", f"{hex_of('stolen')},pier,,{stolen_until}"]
        roster.write_text("\n".join(["key,name,from,until", *rows, f"{hex_of('new')},new,2023-11-16,"]))

    list_fleet()
    report = audit(spark, lake, roster=roster, through=as_text(NOON_US))
    assert [(f.kind, f.name, f.topic, f.seq) for f in report.findings] == [
        ("unaccounted", odd, "ssb_messages", 2),
        ("unaccounted", "bare", "readings", 3),
        ("unaccounted", "pier", "checkpoints", 1),
        ("blocked", "pier", "checkpoints", 2),
    ]
    assert (report.total_findings, report.devices, report.unlisted) == (4, 5, [hex_of("stranger")])
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "DRIVER_BYTES", 0)
        assert audit(spark, lake, roster=roster, through=as_text(NOON_US)).findings == report.findings

    list_fleet(stolen_until="2023-11-15")
    printed = run(lake, "--roster", roster, "--through", as_text(NOON_US), expect=1)
    assert "; 2 findings" in printed and "2 of 5 devices" in printed and "\x1b" not in printed
    assert "written off, as blocked and retired: pier: " in printed and hex_of("stranger") in printed

    query = """SELECT author_name, count(*) FROM entries WHERE topic != 'checkpoints' AND format != 'p2panda'
        GROUP BY ALL UNION ALL SELECT 'rows', count(*) FROM roster"""
    counts = dict(sql(spark, lake, query, roster=roster).collect())
    assert counts == {"pier": 3 + 2 + 3, "mill": 1, "bare": 3, "restored": 3, odd: 1, None: 3, "rows": 7}
    with pytest.raises(InputError, match="need --roster"):
        sql(spark, lake, "SELECT * FROM roster")
    with pytest.raises(UsageError, match="--through needs --roster"):
        audit(spark, lake, through="yesterday")

    assert audit(spark, lake, trust=[hex_of("other")]).unheeded == [hub.id]
    assert sql(spark, lake, "SELECT * FROM findings").count() == 0, "a query trusts whom the last audit did"
