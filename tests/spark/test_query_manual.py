"""docs/guide/queries.md prints what it shows, but for keys, digests, sizes and the checkpoints' dates."""

import logging
import math
import re
import shlex
from contextlib import chdir
from datetime import datetime, timedelta

from click.testing import CliRunner

from logferry import Node
from logferry.cli.app import app
from logferry.cli.output import TextLog

from support.needs import PROJECT


def fill(folder):
    """From the last day of February to the first of April, in batches of 20 hours."""
    roster = ["key,name"]
    with Node(folder / "hub") as hub:
        for name, mean in ("North pier", 6), ("Summit", -4):
            records = [
                {
                    "time": f"{datetime(2026, 2, 28) + timedelta(hours=hour):%Y-%m-%dT%H:%M:%SZ}",
                    "celsius": round(mean + hour / 200 - 3 * math.cos(hour * math.pi / 12), 1),
                }
                for hour in range(33 * 24)
            ]
            records[400] |= {"celsius": "ERR"} if name == "Summit" else {}
            with Node(folder / name, join=hub.invite()) as station:
                for at in range(0, len(records), 20):
                    station.log("readings").extend(records[at : at + 20], batch=True)
                station.checkpoint()
                station.bundle(folder / "stick", plain=True)
                roster.append(f"{station.id},{name}")
            hub.import_file(folder / "stick")
        hub.export(folder / "lake")
    (folder / "fleet.csv").write_text("\n".join(roster))


def general(text):
    return sorted(re.sub(r"[0-9a-f]{32,}|[\d,]+ bytes|checkpoint of \S+", "", text).splitlines())


def test_the_guide(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("logferry"), "handlers", [TextLog()])
    fill(tmp_path)
    names, printed = {}, ""
    page = (PROJECT / "docs/guide/queries.md").read_text()
    with chdir(tmp_path):
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
            if language == "sh":
                block = block.replace("DIGEST", "".join(re.findall(r"[0-9a-f]{32}", printed)))
                done = CliRunner().invoke(app, shlex.split(block)[1:], catch_exceptions=False)
                assert done.exit_code == 0, done.output
                printed = done.output
            elif language == "python":  # the stream, which never ends, is marked `py`
                exec(block, names)
                printed = capsys.readouterr().out
            elif language == "text":
                assert general(block) == general(printed)
