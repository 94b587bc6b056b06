"""What differs between versions of Spark. `make test-spark-3` runs this on the oldest."""

import json

import pytest
from pyspark.sql import functions as F

from logferry.errors import SetupError
from logferry.spark import audit, compact, follow, read, read_stream, sessions, sql
from logferry.spark.audits import topics
from logferry.spark.jobs import tasks

from support.lakes import NOON_US, Hub
from support.logs import signed_log
from support.spark import in_process
from support.statements import hex_of


def test_rows_reach_the_task_that_they_name_on_a_spark_that_only_hashes(spark, monkeypatch):
    monkeypatch.setattr(tasks, "is_at_least", lambda *_: False)
    spread = tasks.by_task(spark.range(70).select((F.col("id") % 7).cast("int").alias("task")), 7)
    assert sorted(spread.select("task", F.spark_partition_id()).collect()) == [
        (n // 10,) * 2 for n in range(70)
    ]


def test_streams_say_which_version_they_need(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions.pyspark, "__version__", "4.1.0")
    for start in (follow, read_stream):
        with pytest.raises(SetupError, match=r"needs PySpark 4\.2 or later, and this is 4\.1\.0"):
            start(spark, tmp_path)


def test_an_audit_a_fork_a_compaction_and_a_query_with_a_roster_and_a_schema(spark, tmp_path, monkeypatch):
    hub = Hub(lake := tmp_path / "lake", "hub")
    (roster := tmp_path / "fleet.csv").write_text(f"key,name,from\n{hex_of('alice')},pier,2020-01-01")
    first = [b'{"n": %d, "at": 1773770400}' % n for n in (1, 2)]
    second = [first[0], b'{"n": 200, "at": "2024"}']
    hub.publish(signed_log(first), first)
    assert audit(spark, lake).entries == 2
    hub.publish(signed_log(second), second, at=NOON_US + 1)
    assert compact(spark, lake).merged == 2
    query = "SELECT author_name, sum(data.n) n, max(branch) b, min(received_at) t FROM readings GROUP BY 1"
    printed = json.loads(in_process("sql", lake, query, "--roster", roster, "--json"))
    assert printed == {"author_name": "pier", "n": 203, "b": 1, "t": "2023-11-15T12:00:00+00:00"}
    days = [b'{"t": "2024-0%d-01 06:00"}' % month for month in (1, 3) for _ in range(2100)]
    monkeypatch.setattr(topics, "DRIVER_BYTES", 1000)
    hub.publish(signed_log(days, topic="days"), days, topic="days")  # enough for Spark to do the audit
    query = "SELECT count(*), typeof(max(data.t)), max(payload) FROM days WHERE event_time < '2024-02-01'"
    result = sql(spark, lake, query)
    assert (tuple(result.first()), len(result.inputFiles())) == ((2100, "timestamp_ntz", days[0]), 1)
    for schema in ("n tinyint", "at timestamp"):
        rows = read(spark, lake, "readings", schema=schema)
        assert len(rows.where("branch = 0").collect()) == 2
        with pytest.raises(Exception, match="does not fit the schema in entry 2"):
            rows.collect()
