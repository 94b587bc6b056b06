"""A disk that is really full: a small tmpfs, in a mount namespace. Run as a script, this file is its inside."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from logferry import HomeError, InputError, LakeError, Node, SyncError

from support.commands import Cli, eventually
from support.logs import numbered
from support.needs import lacking, program
from support.web import get

FULL = "the disk is full"
SHORT = re.compile("the disk is (nearly )?full")
MOUNT = 'mount -t tmpfs -o size=8m tmpfs "$1/disk"'


@pytest.mark.parametrize("story", ["hub", "device", "outputs"])
def test_a_full_disk(tmp_path, story):
    (tmp_path / "disk").mkdir()
    isolated = [program("unshare"), "--map-root-user", "--mount", "sh", "-ec"]
    if (
        trial := subprocess.run([*isolated, MOUNT, "sh", tmp_path], capture_output=True, text=True)
    ).returncode:
        lacking(f"no tmpfs can be mounted: {trial.stderr.strip()}")
    inside = f'{MOUNT}\nshift\nPYTHONPATH="$0" exec "$@"'
    arguments = [Path(__file__).parents[1], tmp_path, sys.executable, __file__, tmp_path, story]
    done = subprocess.run([*isolated, inside, *arguments], capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def fill(disk, leave=0):
    assert os.path.ismount(disk), "not in the test's namespace"
    with (disk / "filler").open("ab", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(1 << 16))
        file.truncate(file.tell() - leave)


def free(disk):
    (disk / "filler").unlink()


def payloads(node):
    return [record.payload for record in node.read("readings")]


def hub(folder, disk):
    cli, records = Cli(disk / "hub"), []
    with Node(cli.home) as node:
        node.follow(everything=True)
    fill(disk)
    log = folder / "log"
    with (
        log.open("w") as errors,
        cli.serving("--http", "127.0.0.1:0", stderr=errors) as server,
    ):
        address = server.address  # it starts even so
        device = Node(folder / "device", join=cli.json("invite", "--advertise", address)["ticket"])
        free(disk)
        for new, leave in ((numbered(3000), 400_000), ([os.urandom(2_000_000)], 900_000), ([b"last"], 0)):
            device.log("readings").extend(new)
            records += new
            fill(disk, leave)
            if leave:
                assert SHORT.search(Cli(folder / "device")("sync", expect=1).stderr)
            if len(new) > 1:  # one payload that is too large leaves the hub room for others
                eventually(lambda: get(server.http_address, "/healthz").status == 503, 30)
                health, page = get(server.http_address, "/healthz"), get(server.http_address)
                assert page.status == 200 and SHORT.search(health.text) and SHORT.search(page.text)
            for _ in range(3):
                with suppress(SyncError):
                    device.sync()
                    assert not leave  # a little may still fit in the write-ahead log
            with Node(cli.home) as node:
                held = payloads(node)
            acknowledged = len(records) - device.status()["undelivered"]
            assert held[:acknowledged] == records[:acknowledged] and (len(held) < len(records) or not leave)
            free(disk)
            assert device.sync().complete and device.status()["undelivered"] == 0
            eventually(
                lambda leave=leave: not leave or get(server.http_address, "/healthz").status == 200, 30
            )
        with Node(cli.home) as node:
            assert (payloads(node), node.check().damage, server.poll()) == (records, (), None)
    assert 1 <= log.read_text().count(FULL) <= 6 and "Traceback" not in log.read_text(), log.read_text()


def device(folder, disk):
    cli = Cli(disk / "device")
    with Node(cli.home) as node:
        node.log("readings").append("one")
    fill(disk)
    assert FULL in cli("append", "readings", input='{"n": 2}\n', expect=1).stderr
    assert (cli.json("status")["entries"], cli("cat").stdout) == (1, "one\n")
    with Node(cli.home) as node:
        assert node.backup(folder / "copy").entries == 1
        for record, leave in ((b"two", 0), (os.urandom(900_000), 500_000), (os.urandom(200_000), 150_000)):
            fill(disk, leave)
            with pytest.raises(HomeError, match=FULL):
                node.log("readings").append(record)
            if leave:
                node.log("small").append("this still fits, and does not show that all is well")
            assert FULL in node._home.storage_failure
            free(disk)
            assert node.log("readings").append(record) == len(payloads(node))
            assert node._home.storage_failure is None
        with pytest.raises(HomeError, match=FULL):
            node.log("readings").extend([bytes(100_000)] * 100)
        assert node.log("readings").append(bytes(2_000_000)) == 5  # what did not fit takes up no room
        assert (node.check().damage, cli.json("status")["entries"]) == ((), 7)
    # A process that is killed leaves its last commits in the write-ahead log.
    script = "import os, logferry; logferry.Node('.').log('readings').append('six'); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], cwd=cli.home, check=True)
    (cli.home / "logferry.db-shm").unlink()
    fill(disk)
    assert cli("cat", "readings", "--from", 6).stdout == "six\n"


def outputs(folder, disk):
    with Node(folder / "node") as node:
        node.log("readings").extend([*numbered(2000), os.urandom(400_000)])
        for leave in (0, 100_000, 480_000):
            for write, error in (
                (node.bundle, InputError),
                (node.backup, InputError),
                (node.export, LakeError),
            ):
                fill(disk, leave)
                with pytest.raises(error, match=FULL):
                    write(disk / write.__name__)
        assert sorted(path.name for path in disk.iterdir()) == ["export", "filler"]
        free(disk)
        assert node.export(disk / "export") == node.backup(disk / "backup").entries == 2001


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), Path(sys.argv[1], "disk"))
    print("done")
