"""The command line against a standalone cluster and Spark Connect, each in its own processes."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from logferry.spark import audit

from support.lakes import DAY_US, NOON_US, Hub, badly_signed
from support.logs import signed_log
from support.spark import all_tables, free_ports

LOGFERRY = [sys.executable, "-m", "logferry"]
PAYLOADS = [b'{"n": %d}' % n for n in range(1, 4201)]


def run(*command, env=None):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, timeout=240)


@pytest.fixture(scope="module")
def embedded(spark, tmp_path_factory):
    """A lake with enough rows for two tasks, a forgery and a fork, and what an embedded audit makes of it."""
    lake = tmp_path_factory.mktemp("clusters") / "lake"
    north, south, log = Hub(lake, "north"), Hub(lake, "south"), signed_log(PAYLOADS)
    north.publish(log, PAYLOADS)
    south.publish(log, PAYLOADS, at=NOON_US + DAY_US)
    south.publish([badly_signed(log[5])], PAYLOADS[5:6])
    for hub, last in ((north, b"one"), (south, b"another")):
        hub.publish(signed_log([b"first", last], topic="forked"), [b"first", last], topic="forked")
    report = audit(spark, lake, tables=lake.parent / "tables")
    assert (report.entries, [f.kind for f in report.findings]) == (4203, ["fork", "forged"])
    return SimpleNamespace(lake=lake, digest=report.digest, tables=all_tables(lake.parent / "tables"))


def assert_same_audit(result, embedded, tables):
    assert result.returncode == 1 and result.stdout, result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["digest"] == embedded.digest
    assert all_tables(tables) == embedded.tables


def noise(result):
    return [line for line in result.stderr.splitlines() if not line.startswith("logferry: ")]


def test_a_standalone_cluster(embedded, standalone, tmp_path):
    arguments = ["audit", embedded.lake, "--json", "--tables", tmp_path, "--master", standalone.url]
    result = run(*LOGFERRY, *arguments, env=standalone.env)
    assert_same_audit(result, embedded, tmp_path)
    assert [line for line in noise(result) if "has not accepted any resources" not in line] == []
    logs = [log.read_text() for log in standalone.work.glob("app-*/*/stderr")]
    assert len(logs) == 2 and any("Finished task" in log for log in logs)


def test_spark_connect_needs_no_java_on_the_client(embedded, connect_server, tmp_path):
    lake, env = shutil.copytree(embedded.lake, tmp_path / "lake"), os.environ | {"JAVA_HOME": str(tmp_path)}
    result = run(*LOGFERRY, "audit", lake, "--json", "--remote", connect_server, env=env)
    assert_same_audit(result, embedded, lake / "tables")
    assert noise(result) == []

    query = "select sum(data.n) total from readings"
    result = run(*LOGFERRY, "sql", lake, query, "--json", "--remote", connect_server, env=env)
    assert (json.loads(result.stdout), noise(result)) == ({"total": 4200 * 4201 // 2}, [])
    result = run(*LOGFERRY, "sql", lake, "select nope from logs", "--remote", connect_server, env=env)
    assert (result.returncode, noise(result)) == (1, []) and "`nope` cannot be resolved" in result.stderr


_STREAM = """
import sys, logferry.spark
spark = logferry.spark.session(remote=sys.argv[1])
writer = logferry.spark.read_stream(spark, sys.argv[2], "forked").writeStream.trigger(availableNow=True)
writer.format("memory").queryName("sunk").start().awaitTermination()
print(sorted(row.data._text for row in spark.table("sunk").collect()))
"""


def test_a_stream_through_spark_connect(embedded, connect_server):
    result = run(sys.executable, "-c", _STREAM, connect_server, embedded.lake)
    assert result.stdout == "['another', 'first', 'one']\n", result.stderr


_QUERIES = """
import sys, logferry.spark
spark, lake, other = logferry.spark.session(remote=sys.argv[1]), *sys.argv[2:]
query = "WITH low AS (SELECT * FROM Readings WHERE seq < 3) SELECT data.n, '{;}' FROM low ORDER BY 1 DESC; -- end"
first = logferry.spark.sql(spark, lake, query)
print(len(logferry.spark.sql(spark, other, "DESCRIBE logs").collect()), *map(tuple, first.collect()))
"""


def test_a_result_through_spark_connect_outlives_the_next_querys_views(embedded, connect_server, tmp_path):
    Hub(tmp_path, "hub")
    result = run(sys.executable, "-c", _QUERIES, connect_server, embedded.lake, tmp_path)
    assert result.stdout == "13 (2, '{;}') (1, '{;}')\n", result.stderr[-2000:]


def test_following_and_compacting_through_spark_connect(connect_server, tmp_path):
    hub, log = Hub(tmp_path, "hub"), signed_log(PAYLOADS[:4])
    command = [
        *LOGFERRY,
        "audit",
        tmp_path,
        "--follow",
        "--json",
        "--every",
        "0.2",
        "--remote",
        connect_server,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["entries"] == 0
            hub.publish(log, PAYLOADS[:4])
            assert json.loads(follower.stdout.readline())["entries"] == 4
        finally:
            follower.terminate()
    hub.forget("alice", 1, 2)
    result = run(*LOGFERRY, "compact", tmp_path, "--remote", connect_server)
    assert (follower.returncode, result.stdout) == (0, "merged 0 small files; erased 2 payloads\n")


@pytest.mark.parametrize(("flag", "scheme"), [("--master", "spark"), ("--remote", "sc")])
def test_a_cluster_that_is_not_there_is_named(embedded, tmp_path, flag, scheme):
    url = f"{scheme}://127.0.0.1:{free_ports(1)[0]}"
    result = run(*LOGFERRY, "audit", embedded.lake, "--tables", tmp_path, flag, url)
    assert result.stderr == f"logferry: cannot reach Spark at {url}: Connection refused\n"
