"""A report on one lake, and what can be shown of it after the lake has gone on."""

import gzip
import json
import logging
import random
from contextlib import ExitStack
from statistics import fmean
from types import SimpleNamespace

import polars
import pytest
from click.testing import CliRunner

import logferry
from logferry import InputError, LakeError, Node
from logferry.cli.app import app
from logferry.formats.statements import Loss
from logferry.lake import volumes
from logferry.lake.segments import MAX_INLINE_BYTES
from logferry.spark import audit, compact, evidence, read, sql
from logferry.spark.audits import digests, earlier
from logferry.spark.audits.reports import Questions

from support.carrying import hand
from support.lakes import Hub
from support.logs import key_of, numbered, signed_log
from support.statements import state

MARCH = "data.time >= '2026-03-01 00:00' AND data.time < '2026-03-01 03:00'"
REPORT = "SELECT avg(data.celsius) AS mean, count(*) AS n, typeof(first(data.wind)) AS kind"
REPORT += f" FROM readings WHERE {MARCH}"
NOTES = [*numbered(5), b"large" * MAX_INLINE_BYTES]
OTHERS = [*NOTES[:3], b"other", b"and its next"]


def hour_of(chance, hour):
    day = "02-28" if hour < 0 else "03-01"
    return [
        {
            "time": f"2026-{day}T{hour % 24:02}:{n // 6:02}:{n % 6}0",
            "celsius": round(chance.gauss(9, 2), 2),
            "wind": chance.randrange(40),
        }
        for n in range(360)
    ]


def run(*arguments, expect=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("site"), random.Random(1)
    lake, stick, roster = folder / "lake", folder / "stick", folder / "fleet.csv"
    with ExitStack() as stack:
        hub = stack.enter_context(Node(folder / "hub"))
        pier, roof = (
            stack.enter_context(Node(folder / name, join=hub.invite())) for name in ("pier", "roof")
        )
        roster.write_text(f"key,name\n{pier.id},pier\n{roof.id},roof")

        def deliver(station):
            station.bundle(stick, plain=True)
            hub.import_file(stick)
            hub.export(lake)

        for station in pier, roof:
            for hour in range(-1, 6):
                station.log("readings").extend(hour_of(chance, hour), batch=True)
                if hour == 4:
                    station.checkpoint()
            deliver(station)
        for payloads in NOTES, OTHERS:
            hand(hub, signed_log(payloads, topic="notes"), payloads, topic="notes")
        hand(
            hub,
            [entry for entry in signed_log(numbered(5), author="bob", topic="notes") if entry.seq != 3],
            topic="notes",
        )
        hub.export(lake)
        other, carols = Hub(lake, "other"), signed_log(numbered(5), author="carol", topic="diary")
        other.publish(carols[:2] + carols[3:], [*numbered(2), None, b"record 5"], topic="diary")
        state(other, "carol", [Loss(0, "diary", 0, (), ((3, 3),))])
        done = run("sql", lake, REPORT, "--json")
        digest, report = done.stderr.split()[-1], json.loads(done.stdout)
        yield SimpleNamespace(**locals())


def test_the_reports_average_is_worked_out_again_from_a_small_file(site, tmp_path):
    file, lines = tmp_path / "march.evidence", tmp_path / "march.jsonl"
    done = json.loads(
        run("evidence", site.lake, "readings", "--where", MARCH, "--out", file, "--json").stdout
    )
    assert (done["records"], done["others"], done["logs"], done["digest"]) == (2160, 0, 2, site.digest)
    shown = logferry.verify(file, roster=site.roster, out=lines)
    assert sorted((each.name, each.first, each.last, each.checkpoint_seq) for each in shown.logs) == [
        ("pier", 2, 4, 6),
        ("roof", 2, 4, 6),
    ]
    records = [json.loads(line)["data"] for line in lines.read_text().splitlines()]
    assert site.report == {
        "mean": pytest.approx(fmean(r["celsius"] for r in records), 1e-12),
        "n": 2160,
        "kind": "bigint",
    }
    csv = "".join(",".join(map(str, record.values())) + "\n" for record in records)
    assert done["size"] == file.stat().st_size < 1.5 * len(gzip.compress(csv.encode()))


def test_nothing_between_two_matches_is_left_out_nor_any_branch(spark, site, tmp_path):
    file, alice = tmp_path / "e", f"author = '{key_of('alice').public.hex()}'"
    where = "author_name = 'pier' AND item = 0 AND seq IN (5, 7)"
    done = evidence(spark, site.lake, "readings", where, file, roster=site.roster)
    assert (done.matched, done.others, logferry.verify(file).logs[0].checkpoint) == (2, 1078, None)

    assert evidence(spark, site.lake, "notes", f"{alice} AND branch = 0 AND seq > 1", file).others == 2
    runs = [(each.branch, each.first, each.last, each.disputed) for each in logferry.verify(file).logs]
    assert runs == [(0, 2, 3, 0), (0, 4, 6, 3), (1, 4, 5, 2)]
    evidence(spark, site.lake, "notes", f"{alice} AND seq = 1", file)
    assert [(each.last, each.forked_at) for each in logferry.verify(file).logs] == [(1, 4)]

    with pytest.raises(LakeError, match=r"entries 3 to 3 of notes by \w+ are left out"):
        evidence(spark, site.lake, "notes", f"NOT {alice}", file)
    with pytest.raises(InputError, match="no row of notes"):
        evidence(spark, site.lake, "notes", "false", file)
    assert logferry.verify(file).records == 1
    assert evidence(spark, site.lake, "diary", "true", file).matched == 3
    assert [(each.first, each.last, each.erased) for each in logferry.verify(file).logs] == [
        (1, 2, 0),
        (4, 5, 1),
    ]


def test_at_gives_what_that_audit_saw_or_says_what_has_gone(spark, site, tmp_path, monkeypatch, caplog):
    lake, hub, pier, roof, at = site.lake, site.hub, site.pier, site.roof, site.digest
    for module in volumes, digests:
        monkeypatch.setattr(module, "MIN_LOOSE", 2)
    pier.log("readings").extend([{"time": "2026-03-01T01:00:01", "celsius": 99, "wind": 0.5}] * 9, batch=True)
    site.deliver(pier)
    hub.forget("notes", author=key_of("alice").public.hex(), first=2, last=2)
    hub.export(lake)
    before = sql(spark, lake, REPORT).first()
    assert (before.n, before.kind) == (2169, "double")
    between = audit(spark, lake).digest
    assert compact(spark, lake).audit.digest != between and list(lake.glob("volumes/*/*/*"))
    audit(spark, lake, full=True)
    done = run("sql", lake, REPORT, "--json", "--at", at)
    mean = pytest.approx(site.report["mean"], 1e-12)
    assert (json.loads(done.stdout), done.stderr.split()[-1]) == (site.report | {"mean": mean}, at)

    with pytest.raises(LakeError, match=f"since the audit {at}, the payloads of 1 of the entries of notes"):
        read(spark, lake, "notes", at=at)
    with caplog.at_level(logging.WARNING, "logferry"):
        evidence(
            spark,
            lake,
            "notes",
            "seq < 3",
            tmp_path / "e",
            at=at,
            partial=True,
        )
    assert "have been erased" in caplog.text and logferry.verify(tmp_path / "e").digest == at
    with pytest.raises(LakeError, match="is another lake"):
        sql(spark, lake, REPORT, at="0" * 32)

    # Another hub had published more of the roof's than the block pins.
    roof.log("readings").append({"time": "2026-03-01T02:00:01", "celsius": 50, "wind": 1})
    roof.export(lake)
    stolen = audit(spark, lake).digest
    hub.block(roof.id)
    hub.export(lake)
    with caplog.at_level(logging.WARNING, "logferry"):
        assert sql(spark, lake, REPORT, at=stolen).first().n == 2170
    assert f"a block has set aside 1 of the entries by {roof.id}" in caplog.text

    hub.forget("readings", author=pier.id, first=2, last=2)
    hub.export(lake)
    assert len(list(lake.glob("tables/at/*/*"))) == 2
    compact(spark, lake)
    assert not list(lake.glob("tables/at/*/*"))


def test_at_keeps_the_time_field_of_that_audit(tmp_path):
    payloads = [b'{"read at": "2026-03-01T00:00Z", "sent": "2026-04-01T00:00Z"}']
    Hub(tmp_path, "hub").publish(signed_log(payloads), payloads)
    reports = [audit(None, tmp_path, event_time={"readings": name}) for name in ("", "read at", "sent")]
    for report, months in zip(reports, ([None], [3], [4]), strict=True):
        then = earlier.run(None, tmp_path, Questions(), report.digest, False)
        times = polars.read_delta(then.report.topics["readings"])["event_time"]
        assert [time and time.month for time in times] == months
