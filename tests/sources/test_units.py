"""The systemd units, by their own command lines."""

import json
import os
import subprocess
from configparser import ConfigParser
from contextlib import contextmanager

from logferry import Node

from support.commands import COMMAND, eventually
from support.needs import PROJECT
from support.stations import data_of


@contextmanager
def running(name, root, *flags):
    """With its folders under `root`, and its ports on loopback."""
    (unit := ConfigParser(interpolation=None)).read(PROJECT / f"docs/systemd/logferry-{name}.service")
    service = unit["Service"]
    (state := root / "var/lib" / service["StateDirectory"]).chmod(int(service["StateDirectoryMode"], 8))
    line = service["ExecStart"].replace("0.0.0.0:7654", "127.0.0.1:0").replace(":7655", ":0")
    _, *arguments = line.replace(" /var/", f" {root}/var/").split()
    variable, home = service["Environment"].split("=")
    with subprocess.Popen(
        [*COMMAND, *arguments, *flags],
        env=os.environ | {variable: f"{root}{home}"},
        umask=int(service.get("UMask", "0022"), 8),
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield process, state
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


def test_a_station_is_vouched_for_at_once_and_the_hubs_group_can_read_the_lake(tmp_path):
    (logs := tmp_path / "station/var/log/sensor").mkdir(parents=True)
    (logs / "today.csv").write_text("n,celsius\n1,20.5\n")
    with Node(tmp_path / "hub/var/lib/logferry/home") as hub:
        hub.follow("readings")
        with running("hub", tmp_path / "hub", "--json") as (server, state):
            ticket = json.loads(server.stdout.readline())["ticket"]
            Node(tmp_path / "station/var/lib/logferry/home", join=ticket).close()
            with running("station", tmp_path / "station"):
                [checkpoint] = eventually(lambda: list(hub.read("checkpoints")))
        [reading] = hub.read("readings")
        assert data_of(hub) == [{"n": 1, "celsius": 20.5}] and reading.hash in json.dumps(checkpoint.data)
    assert list(state.glob("lake/**/*.parquet"))
    for path in (state, state / "lake", *state.glob("lake/**/*")):
        assert path.stat().st_mode & 0o057 == (0o050 if path.is_dir() else 0o040), path
    assert not (state / "home").stat().st_mode & 0o077
