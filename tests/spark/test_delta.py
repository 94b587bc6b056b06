"""Each topic's Delta table, as readers without logferry see it. Few of these audits are large enough for Spark."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import duckdb
import polars
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from logferry import Node
from logferry.errors import InputError
from logferry.formats.statements import Block
from logferry.lake.folder import Folder
from logferry.spark import audit, compact, sql
from logferry.spark.audits import topics
from logferry.spark.tables import delta, versions

from support.lakes import NOON_US, Hub, batched
from support.logs import key_of, signed_log
from support.s3 import KEYS, s3_url
from support.spark import all_tables, in_process
from support.statements import head, state

START = datetime(2024, 1, 4, tzinfo=UTC)  # of a span of 14 days


def hourly(first, last, **more):
    return [
        {"time": (START + timedelta(hours=n / 2)).isoformat(), "n": n, **more} for n in range(first, last)
    ]


class Station:
    def __init__(self, lake, name="alice"):
        self.lake, self.name, self.hub, self.records = lake, name, Hub(lake, "hub"), []

    def send(self, *runs):
        """A batch for each."""
        count = len(self.records)
        self.records += [[json.dumps(record).encode() for record in run] for run in runs]
        payloads = batched(self.records, author=self.name)
        self.hub.publish(signed_log(payloads, author=self.name)[count:], payloads[count:])


def table_of(lake, **options):
    return audit(None, lake, **options).topics["readings"]


def column(table, name):
    """Which polars and pyarrow must agree on."""
    rows = polars.read_delta(table).to_dicts(), DeltaTable(table).to_pyarrow_dataset().to_table().to_pylist()
    in_order = (sorted(each, key=itemgetter("author", "branch", "seq", "item")) for each in rows)
    one, other = ([((row["data"] or {}) | row).get(name) for row in each] for each in in_order)
    assert one == other
    return one


def files_of(table):
    return pa.table(DeltaTable(table).get_add_actions(flatten=True)).to_pylist()


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_four_readers_give_the_same_sums(spark, store, request, tmp_path):
    lake, options = str(tmp_path / "a lake's"), None
    if store == "s3":
        lake = (
            s3_url(port := request.getfixturevalue("s3_port"), "lakes/delta")
            + "&connect_timeout=20&request_timeout=60"
        )
        options = {"aws_access_key_id": KEYS["accessKey"], "aws_secret_access_key": KEYS["secretKey"]}
        options |= {
            "aws_endpoint_url": f"http://127.0.0.1:{port}",
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
        }
    with Node(tmp_path / "hub") as hub:
        for run in (hourly(0, 1400), [*hourly(1400, 1500, rain=0.25, local="x"), {"n": "ERR"}]):
            hub.log("readings").extend(run, batch=True)
            hub.export(lake)
            table = json.loads(in_process("audit", lake, "--json"))["topics"]["readings"]
    query = "SELECT sum(data.n) a, sum(data.rain) b, count(rescued) c, count(event_time) d FROM readings"
    expected = sum(range(1500)), 25, 1, 1500
    assert tuple(sql(spark, lake, query).first()) == expected

    opened = DeltaTable(table, storage_options=options)
    readings = opened.to_pyarrow_dataset()  # noqa: F841 (DuckDB finds it by name)
    assert duckdb.sql(query).fetchall() == [expected]
    frame = polars.scan_delta(table, storage_options=options)
    assert frame.sql(query.replace("readings", "self")).collect().row(0) == expected
    frame = opened.to_pandas(engine="datafusion")
    sums = [frame["data"].str[name].sum() for name in ("n", "rain")]
    assert (*sums, frame["rescued"].count(), frame["event_time"].count()) == expected

    day = "event_time >= '2024-01-18 00:00:00Z' AND event_time < '2024-01-19 00:00:00Z'"
    either = sql(spark, lake, f"SELECT count(*) FROM readings WHERE {day} OR data.n = 1")
    joined = f"SELECT count(*), (SELECT count(*) FROM readings) FROM readings WHERE {day}"
    assert (either.first()[0], *sql(spark, lake, joined).first()) == (49, 48, 1501)
    conditions = day, "event_date = '2024-01-18' AND data.n > 0"
    results = [sql(spark, lake, f"SELECT sum(data.n) FROM readings WHERE {each}") for each in conditions]
    assert spark.table("readings").count() == 1501
    for file in pa.table(opened.get_add_actions(flatten=True)).to_pylist():
        if file["min.event_time"] != START + timedelta(14):
            Folder(lake).remove(f"tables/delta/topic=readings/{file['path']}")
    assert [result.first()[0] for result in results] == [sum(range(672, 720))] * 2


def test_a_day_lies_in_one_file_whatever_comes_late_or_misdated(spark, tmp_path, monkeypatch):
    chance, station = random.Random(1), Station(lake := tmp_path / "lake")
    wild = [{"time": f"{chance.randrange(1600, 2999)}-01-01T00:00:00Z", "n": -1} for _ in range(300)]
    wide = {
        f"field{n}": n for n in range(40)
    }  # Delta's readers heed the statistics of 32 columns, unless told
    records = [*hourly(0, 4 * 672), *wild, wide]
    chance.shuffle(records)
    station.send(records[:1000], records[1000:])
    table = table_of(lake)
    large = {file["path"] for file in files_of(table) if file["num_records"] > 600}
    for number in range(20):
        station.send(hourly(number * 100, number * 100 + 1))
        files = files_of(table_of(lake))
        assert len(files) <= 4 + 1 + 5
    assert len(large) == 4 and large < {file["path"] for file in files}

    with monkeypatch.context() as patch:
        patch.setattr(topics, "DRIVER_BYTES", 100_000)
        audit(spark, lake, tables=tmp_path / "by spark")
    assert all_tables(tmp_path / "by spark") == all_tables(lake / "tables")

    day = START + timedelta(20)
    for file in files:
        if file["path"] in large and not file["min.event_time"] <= day <= file["max.event_time"]:
            large.remove(file["path"])
            (lake / table / file["path"]).unlink()
    rows = polars.scan_delta(table).filter(
        polars.col("event_time").is_between(day, day + timedelta(1), "left")
    )
    assert (len(large), len(rows.collect())) == (1, 48 + 1)


def test_a_new_field_rewrites_no_file_and_a_new_type_rewrites_all(tmp_path):
    station = Station(tmp_path)
    station.send([{"n": 1, "at": {"x": 1}}] * 100)
    [first] = files_of(table_of(tmp_path))
    station.send([{"a": "new", "at": {"w": 2}}])
    table = table_of(tmp_path)
    assert first["path"] in {file["path"] for file in files_of(table)}
    assert column(table, "at")[99:] == [{"x": 1, "w": None}, {"x": None, "w": 2}]
    station.send([{"n": 0.5, "local": "2024-01-04 06:00", "list": [{"k": 1}], "wide": {}}])
    assert first["path"] not in {file["path"] for file in files_of(table_of(tmp_path))}
    assert column(table, "n")[99:] == [1.0, None, 0.5]
    assert column(table, "event_time")[-1] == START + timedelta(hours=6)


def test_event_time_is_the_commonest_time_field_or_the_one_named_once(tmp_path):
    station, odd = Station(tmp_path), Station(tmp_path, "bob")
    station.send([{"time": "2024-01-04", "ms": 1704326400500, "s": {"at": 1704326401}}])
    odd.send([{"time": "2024-01-04", "built": "2020-01-01"}])
    assert column(table_of(tmp_path), "event_time") == [START] * 2
    station.send([{"built": "2020-01-01"}])
    assert column(table_of(tmp_path), "event_time") == [None] * 3
    for name, seconds in (("MS", 0.5), ("s.at", 1)):
        in_process("audit", tmp_path, "--event-time", f"readings={name}")
        assert set(column(table_of(tmp_path, full=True), "event_time")) == {
            START + timedelta(0, seconds),
            None,
        }
    for wrong in ({"readings": "s"}, {"reading": "time"}):
        with pytest.raises(InputError, match="has no field"):
            audit(None, tmp_path, event_time=wrong)
    assert column(table_of(tmp_path, event_time={"readings": ""}), "event_time") == [None] * 3


def test_erasure_reaches_every_version(spark, tmp_path):
    station = Station(tmp_path)
    for run in (hourly(0, 2), [{"time": "1999-09-09T00:00:00Z", "SECRET": 1, "n": "ERR"}], hourly(2, 4)):
        station.send(run)
        table = table_of(tmp_path)
    station.hub.forget("alice", 2, 2)
    compact(spark, tmp_path)
    assert column(table, "n") == [0, 1, None, 2, 3]
    for path in (path for path in (tmp_path / "tables").rglob("*") if path.is_file()):
        text = path.read_bytes()
        if path.suffix == ".parquet":
            text = repr(pa.parquet.ParquetFile(path).read().to_pylist()).encode()
        assert b"SECRET" not in text and b"1999-09" not in text, path
    assert not list(tmp_path.glob("tables/tallies/*/*"))
    station.send(hourly(4, 5))
    assert column(table_of(tmp_path), "n") == [0, 1, None, 2, 3, 4]


def test_a_fork_and_audits_that_die_race_or_lose_the_log_leave_it_right(tmp_path, monkeypatch):
    station = Station(tmp_path)
    station.send(hourly(0, 2), hourly(2, 3))
    table, folder = table_of(tmp_path), Folder(tmp_path / "tables")
    outdated = versions.latest(folder)
    rival = batched([station.records[0], [b'{"n": 9}']])
    station.hub.publish(signed_log(rival), rival, at=NOON_US + 1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(delta, "mend", lambda *_: exit(9))
        audit(None, tmp_path)
    assert column(table, "n") == [0, 1, 2]
    assert column(table_of(tmp_path), "disputed") == [False, False, True, True]
    delta.mend(folder, outdated)
    assert column(table, "n") == [0, 1, 2, 9]

    for number in range(10, 16):
        station.send(hourly(number, number + 1, **{f"field{number // 2}": 1}))
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(table_of, [tmp_path] * 3)) == {table}
        assert column(table, "n") == [0, 1, 2, *range(10, number + 1), 9]
    shutil.rmtree(f"{table}/_delta_log")
    assert len(column(table_of(tmp_path), "n")) == 10


def test_a_block_takes_out_what_the_thief_signed(tmp_path):
    station = Station(tmp_path)
    station.send(hourly(0, 2))
    pinned = head(signed_log(batched(station.records))[-1])
    station.send([{"n": 0.5}])
    assert column(table_of(tmp_path), "n") == [0, 1, 0.5]
    state(station.hub, "hub", [Block(NOON_US, key_of("alice").public, (pinned,))])
    assert list(map(repr, column(table_of(tmp_path), "n"))) == ["0", "1"]
