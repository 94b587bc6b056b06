"""Real processes: their logs, their ends, and what they write to a terminal."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from subprocess import PIPE

import pyarrow.parquet as pq
import pytest

from logferry import Node
from logferry.store.own import Member

from support.commands import COMMAND, eventually, json_lines
from support.logs import numbered
from support.proxy import failing
from support.web import get, metrics, write_roster

ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"
SHOWN = "\\u001b]0;title\\u0007\\u009b2J\\u202e"


def payloads(cli):
    with Node(cli.home) as node:
        return [record.payload for record in node.read("readings")]


def test_sigterm_closes_the_links_of_serve_and_exports_the_rest(home, tmp_path):
    hub, lake = home("hub", follow="readings"), tmp_path / "lake"
    with Node(tmp_path / "device") as device:
        roster = write_roster(tmp_path / "fleet.csv", [(device.id, "Pier")])
        flags = ["--lake", lake, "--export-every", 3600, "--http", "127.0.0.1:0", "--roster", roster]
        with hub.serving(*flags, "--log-format", "json", stderr=PIPE) as server:
            device.log("readings").extend(numbered(100))
            device.connect(server.ticket)
            eventually(lambda: len(payloads(hub)) == 100)
            assert metrics(server.http_address)["connections"] == 1
            assert "Pier" in get(server.http_address).text
            server.terminate()
            log = json_lines(server.stderr.read())
            assert server.wait() == 0
        assert device.status()["problems"] == hub.json("status")["problems"] == []
    assert sum(pq.read_metadata(path).num_rows for path in lake.rglob("*.parquet")) == 100
    assert {line["level"] for line in log} == {"info"} and log[0]["message"] == "stopping"
    assert log[1].keys() == {"time", "level", "source", "message", "address", "peer"}
    assert log[1]["peer"] == device.id


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_what_a_peer_says_stays_within_one_line_of_the_log(home, tmp_path, log_format):
    async def give_up(network):
        for connection in network._connections:
            connection.close(f"{ESCAPES}\nlogferry: forged")

    hub = home("hub", follow="readings")
    flags = ["--log-format", log_format, "--log-level", "warning"]
    with hub.serving(*flags, stderr=PIPE) as server:
        with Node(tmp_path / "device") as device:
            device.log("readings").append({})
            device.connect(server.ticket)
            eventually(lambda: payloads(hub))
            device._network().submit(give_up).result()
            line = server.stderr.readline()
        server.terminate()
        assert "stopping" not in server.stderr.read()
    assert line.removesuffix("\n").isprintable() and "title" in line and "forged" in line
    assert log_format == "text" or json.loads(line)["level"] == "warning"


def test_the_error_that_ends_serve_is_in_its_log(home, tmp_path):
    flags = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--roster", tmp_path / f"no{ESCAPES}"]
    done = home("hub")("serve", *flags, "--log-format", "json", expect=1)
    warning, error = json_lines(done.stderr)
    assert done.stderr.isascii() and "follows nothing" in warning["message"]
    assert error["level"] == "error" and "cannot be read" in error["message"]


def test_sigterm_ends_a_sync_with_what_has_arrived(home, tmp_path):
    device = home("device", follow="readings")
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.log("readings").extend(os.urandom(20_000) for _ in range(400))
        with (
            failing(hub.invite(reader=True), 5_000_000, times=1, is_silent=True) as ticket,
            device.start("sync", ticket, "--json", stderr=PIPE) as process,
        ):
            eventually(lambda: payloads(device))
            process.terminate()
            output, errors = process.communicate()
    result = json.loads(output)
    assert process.returncode == 128 + signal.SIGTERM and not result["complete"]
    assert 0 < result["received"] == len(payloads(device)) < 400
    assert "interrupted" in errors and "Traceback" not in errors


@pytest.mark.parametrize("writer_ends", [False, True])
def test_sigterm_commits_every_whole_line_in_a_pipe(home, writer_ends):
    device = home("device")
    with device.start("append", "readings", "--format", "lines", stdin=PIPE, stderr=PIPE) as process:
        print("one", file=process.stdin, flush=True)
        eventually(lambda: payloads(device))
        process.send_signal(signal.SIGSTOP)  # so that the signal finds these lines unread
        os.waitpid(process.pid, os.WUNTRACED)
        print("two\nthree\nhalf a li", end="", file=process.stdin, flush=True)
        if writer_ends:
            process.stdin.close()
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 128 + signal.SIGTERM
        said = process.stderr.read()
    assert said == "logferry: interrupted; 3 records went in, and an unfinished one was left out\n"
    assert payloads(device) == [b"one", b"two", b"three"]


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                shown += data
    assert process.returncode == 0, shown
    return shown.decode()


def test_names_and_payloads_cannot_steer_a_terminal(tmp_path):
    with Node(tmp_path) as node:
        node.log("readings").extend([ESCAPES, {"note": ESCAPES}, b"\x9b\xff"])
        roster = write_roster(tmp_path / "fleet.csv", [(node.id, f"a{ESCAPES}")])
        with node._home.writing() as store:
            store.own.set_members([Member("00" * 32, ESCAPES, False, None, True)])
    for command in (["cat"], ["cat", "--raw"], ["cat", "--json"], ["peers"], ["status", "--roster", roster]):
        shown = on_a_terminal(*command, "--home", tmp_path)
        assert SHOWN in shown and shown.replace("\r\n", "").isprintable(), command


def test_serve_loads_the_page_only_when_asked():
    code = "import sys, logferry.cli.serve; print({'jinja2', 'prometheus_client', 'http.server'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
