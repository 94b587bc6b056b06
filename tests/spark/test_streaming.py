import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from logferry import Node
from logferry.cli import output
from logferry.errors import InputError
from logferry.spark import audit, read, read_stream, sql

from support.lakes import Hub
from support.logs import signed_log
from support.spark import in_process, spark_environment, sunk

LOGFERRY = [sys.executable, "-m", "logferry"]
PAYLOADS = [b'{"n": %d}' % n for n in range(1, 13)]
LOG = signed_log(PAYLOADS)


def test_a_running_stream_gets_what_audits_verify_and_can_see_a_later_fork(spark, tmp_path):
    hub, seen = Hub(tmp_path, "hub"), []
    with pytest.raises(InputError, match="pass a schema"):
        read_stream(spark, tmp_path, "readings")
    hub.publish(LOG[:4], PAYLOADS[:4])
    hub.publish(signed_log([b"x"], topic="other"), [b"x"], topic="other")
    stream = read_stream(spark, tmp_path, "readings", await_payloads=True).select("data.n")
    query = stream.writeStream.foreachBatch(
        lambda batch, _: seen.extend(r.n for r in batch.collect())
    ).start()

    def after_an_audit():
        audit(spark, tmp_path)
        query.processAllAvailable()
        query.processAllAvailable()  # the first may end on a look that began before the audit did
        return sorted(seen)

    try:
        hub.publish(LOG[4:6])
        assert after_an_audit() == [1, 2, 3, 4]
        hub.publish(LOG[2:8], PAYLOADS[2:8])
        assert after_an_audit() == list(range(1, 9))
        hub.publish(signed_log([*PAYLOADS[:6], b"other"])[-1:])
        hub.publish(LOG[8:], PAYLOADS[8:])
        assert after_an_audit() == list(range(1, 13))
    finally:
        query.stop()
    forks = sql(spark, tmp_path, "SELECT author, log_id, forked_at FROM logs WHERE forked_at > 0")
    assert list(map(tuple, forks.collect())) == [(LOG[0].author.hex(), LOG[0].log_id, 7)]


def test_a_checkpoint_outlives_a_crash_the_tables_and_the_type_of_data(spark, tmp_path):
    lake, job = tmp_path / "lake", tmp_path / "job"
    payloads = [*PAYLOADS[:3], b'{"n": "high"}', PAYLOADS[4]]
    hub, log = Hub(lake, "hub"), signed_log(payloads)

    def texts(stream):
        return sorted(row.n for row in sunk(stream.selectExpr("coalesce(string(data.n), rescued) n"), job))

    hub.publish(log[:2], payloads[:2])
    assert texts(read_stream(spark, lake, "readings")) == ["1", "2"]
    of_numbers = read_stream(spark, lake, "readings")
    hub.publish(log[2:4], payloads[2:4])
    audit(spark, lake)
    assert texts(of_numbers) == ["1", "2", "3", '{"n":"high"}']

    shutil.rmtree(lake / "tables")
    hub.publish(log[4:], payloads[4:])
    assert texts(read_stream(spark, lake, "readings")) == ["1", "2", "3", "5", '{"n":"high"}']


@contextmanager
def running(*arguments, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*LOGFERRY, *map(str, arguments)], env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def await_entries(follower, count):
    while json.loads(follower.stdout.readline())["entries"] != count:
        pass


def test_from_a_serving_hub_to_a_following_audit_that_is_killed_and_then_stopped(
    spark, tmp_path, monkeypatch
):
    home, lake, env = tmp_path / "home", tmp_path / "lake", spark_environment(tmp_path)
    serve = ["serve", "--home", home, "--listen", "127.0.0.1:0", "--lake", lake, "--export-every", 0.1]
    follow = ["audit", lake, "--follow", "--every", 0.2, "--json"]
    with Node(home) as node, running(*serve) as hub:
        log = node.log("readings")
        hub.stdout.readline()
        with running(*follow, env=env) as follower:
            await_entries(follower, 0)
            log.append({"n": 1})
            await_entries(follower, 1)
            batches = len(list(lake.glob("tables/checkpoint/offsets/[0-9]*")))
            log.append({"n": 2})
            while len(list(lake.glob("tables/checkpoint/offsets/[0-9]*"))) == batches:
                time.sleep(0.05)  # so that the kill lands inside a batch
            follower.kill()
            assert [line for line in follower.stderr if "checking rows" not in line] == []

        # The second follower runs here, on the Spark that we have.
        steps = {
            2: lambda: log.append({"n": 3}),
            3: lambda: node.define_schema("job", {"done": "bool"}),  # p2panda's entries alone are news too
        }

        def on_report(report):
            if report["entries"] > 3:
                signal.raise_signal(signal.SIGINT)
            elif step := steps.pop(report["entries"], None):
                step()

        monkeypatch.setattr(output, "print_json", on_report)
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            in_process(*follow)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        assert not steps and not spark.streams.active
    assert sorted(row.data.n for row in read(spark, lake, "readings").collect()) == [1, 2, 3]
