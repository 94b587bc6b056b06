"""The walk through fleet.md and security.md, with a process for each command but `sql`, which would start a Spark."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir
from datetime import UTC, datetime, timedelta
from pathlib import Path

from logferry import Node
from logferry.spark import audit

from support.needs import PROJECT
from support.spark import free_ports, in_process, spark_environment


def steal(folder):
    """The thief rewrites the pier's log from entry 2 on, at a hub that has not heard of the block."""
    with Node(folder / "second hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        with Node(folder / "thief", join=hub.ticket) as thief:
            for _ in range(3):
                thief.log("readings").append({"celsius": 1000.0})
            thief.checkpoint()
            thief.sync(hub.ticket)
        hub.export(folder / "lake")


def test_provisioning_a_daily_report_a_theft_and_a_replacement(spark, tmp_path):
    page = "".join((PROJECT / f"docs/guide/{name}.md").read_text() for name in ("fleet", "security"))
    lines = [
        line for block in re.findall(r"```sh\n(.*?)```", page, re.S) for line in block.splitlines() if line
    ]
    env = spark_environment(tmp_path) | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    options = {"cwd": tmp_path, "env": env, "text": True}
    yesterday = datetime.now(UTC).date() - timedelta(days=1)  # even if midnight passes
    printed = {"audit": [], "sql": [], "cat": []}
    ports = dict(zip(("7654", "7655"), map(str, free_ports(2)), strict=True))
    with ExitStack() as stack:
        for line in lines:
            line = re.sub("765[45]", lambda port: ports[port[0]], line).replace("yesterday", str(yesterday))
            command = line.split()[1]
            if command == "serve":
                hub = subprocess.Popen(
                    ["sh", "-c", f"exec {line.rstrip('&')}"], stdout=subprocess.PIPE, **options
                )
                stack.enter_context(hub)
                stack.callback(hub.kill)
                assert hub.stdout.readline()
                continue
            if command == "sql":
                with chdir(tmp_path):
                    printed["sql"].append(in_process(*shlex.split(line)[1:]))
                continue
            if command == "block":
                shutil.copytree(tmp_path / "pier", tmp_path / "thief")
                with Node(tmp_path / "pier") as pier:
                    pier.log("readings").append({"celsius": 8.0})
                    pier.sync()
            elif command == "rotate":
                steal(tmp_path)
            elif command == "audit":
                audit(spark, tmp_path / "lake")  # which spares the command the start of a Spark of its own
            done = subprocess.run(["sh", "-c", line], capture_output=True, **options)
            assert done.returncode == ("exits with 1" in line), line + done.stdout + done.stderr
            printed.get(command, []).append(done.stdout)

    *read, by_the_analyst = printed["cat"]
    assert [text.replace(" ", "") for text in read] == ["", '{"every":60}\n', '{"password":"s3cret"}\n']
    assert len(by_the_analyst.splitlines()) == 2
    first, last = printed["audit"]
    assert re.findall(r"^unaccounted  (\w+)", first, re.M) == ["Summit"] and "1 of 2 devices" in first
    assert "is in, from 2 devices" in last and "stays set aside, in 2 places" in last
    rows = [re.split(r"\s{2,}", row.strip()) for row in printed["sql"][0].splitlines()[1:]]
    assert sorted(rows) == [["North pier", "6.0"], ["Summit", "-11.5"]]
    with Node(tmp_path / "summit") as summit:
        assert summit.status()["undelivered"] == 0
