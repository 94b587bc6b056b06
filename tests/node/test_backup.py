"""Backups of a home that is in use, and going on from one."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from logferry import HomeError, InputError, Node

from support.commands import Cli
from support.logs import numbered

LARGE = b"x" * 300_000


def payloads(node, topic="readings"):
    return [record.payload for record in node.read(topic)]


def test_a_restored_home_neither_forks_nor_skips_nor_doubles(nodes, tmp_path):
    hub, lake = nodes.serving("hub"), tmp_path / "lake"
    device = nodes("device", join=hub.ticket)
    device.log("readings").extend([b"one", LARGE])
    assert device.export(lake) == 2
    device.log("readings").append("three")
    assert Cli(tmp_path / "device").json("backup", tmp_path / "copy")["entries"] == 3
    device.log("readings").append("four")
    assert device.export(lake) == 2
    device.log("readings").append("five")
    device.sync()

    modes = [(tmp_path / "copy" / name).stat().st_mode & 0o777 for name in (".", "key", "config.toml")]
    restored = nodes("copy")
    assert (modes, restored.id) == ([0o700, 0o600, 0o600], device.id)
    for write in (lambda: restored.log("readings").append("4"), lambda: restored.publish({"type": "post"})):
        with pytest.raises(InputError, match="recover"):
            write()
    assert restored.export(lake) == 0
    assert restored.recover().received == 2
    assert restored.log("readings").append("six") == 6
    assert (restored.export(lake), restored.sync().sent, hub.status()["forks"]) == (2, 1, [])
    assert payloads(restored) == payloads(hub) == [b"one", LARGE, b"three", b"four", b"five", b"six"]


def test_files_that_come_and_go_meanwhile_match_the_database(nodes, tmp_path):
    node, steps = nodes("node"), []
    node.log("readings").extend([LARGE] * 4)

    def meddle(done, total):
        steps.append(node.log("readings").append(LARGE + bytes([len(steps)])) if len(steps) < 9 else 0)
        if steps[-1]:  # what `forget` does before it waits for readers
            with node._home.writing() as store:
                store.entries.drop_payloads(1, 1, len(steps))

    node.backup(tmp_path / "copy", progress=meddle)
    copy = nodes("copy")
    files = len(list((tmp_path / "copy" / "payloads").iterdir()))
    assert (copy.check().damage, len(payloads(copy)), files) == ((), 4, 4)
    assert copy.status()["entries"] > 4


def test_backups_and_checks_beside_a_busy_writer(nodes, tmp_path):
    node, stop = nodes.serving("node"), Event()

    def churn():
        while not stop.is_set():
            last = node.log("readings").extend([*numbered(9), LARGE])[-1]
            node.forget("readings", last=max(1, last - 20))

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            for n in range(4):
                assert node.backup(tmp_path / f"copy{n}").entries % 10 == 0
                assert node.check().damage == nodes(f"copy{n}").check().damage == ()
        finally:
            stop.set()
        churning.result()


def test_a_killed_backup_is_none_and_the_next_clears_it(nodes, tmp_path):
    node = nodes("node")
    node.log("readings").append(LARGE)
    script = "import os, logferry; logferry.Node('node').backup('copy', progress=lambda *_: os.kill(os.getpid(), 9))"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    [left] = set(tmp_path.iterdir()) - {tmp_path / "node"}
    with pytest.raises(HomeError, match="no home"):
        Node(left, create=False)
    node.backup(tmp_path / "copy")
    assert (sorted(path.name for path in tmp_path.iterdir()), payloads(nodes("copy"))) == (
        ["copy", "node"],
        [LARGE],
    )


def test_refusals_leave_nothing_behind(nodes, tmp_path):
    node = nodes("node")
    node.log("readings").append(LARGE)
    nodes("other")
    for place, cause in (("other", "exists"), ("other/key", "exists"), ("node/copy", "inside the home")):
        with pytest.raises(InputError, match=cause):
            node.backup(tmp_path / place)
    (tmp_path / "node" / "payloads" / "1").unlink()
    with pytest.raises(HomeError, match="logferry check"):
        node.backup(tmp_path / "copy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["node", "other"]
