import asyncio
import logging
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from logferry import AsyncNode, HomeError, InputError, Node, SyncError, UsageError
from logferry.formats.scopes import Scope
from logferry.node.home import bell
from logferry.node.home.address import Address
from logferry.replica.erasure import forget

from support.commands import eventually
from support.proxy import cutting


@pytest.fixture
def hub(tmp_path):
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as node:
        node.follow("readings")
        yield node


@pytest.fixture
def edge(tmp_path, hub):
    with Node(tmp_path / "edge", join=hub.ticket) as node:
        yield node


def payloads(node):
    return [record.payload for record in node.read()]


def test_records_of_each_kind_come_back(edge):
    log = edge.log("readings")
    assert log.extend([{"a": 1}, [2], "drei", b"\xff"]) == range(1, 5)
    assert payloads(edge) == [b'{"a":1}', b"[2]", b"drei", b"\xff"]
    assert next(edge.read("readings", author=edge.id, first=2)).data == [2]


def test_extend_is_all_or_nothing(edge):
    with pytest.raises(InputError):
        edge.log("readings").extend([*[{"fine": "x" * 1000}] * 3000, {"bad": object()}])
    assert edge.log("readings").append("first") == 1


def test_threads_and_nodes_that_share_a_home_never_fork_it(tmp_path, hub, edge):
    with Node(tmp_path / "edge") as twin, ThreadPoolExecutor(4) as pool:
        seqs = list(pool.map(lambda n: (edge, twin)[n % 2].log("readings").append({"n": n}), range(100)))
    assert sorted(seqs) == list(range(1, 101))
    assert edge.sync().sent == 100
    assert hub.status()["forks"] == []


def test_progress_rises_to_its_total(hub, edge):
    edge.log("readings").extend(os.urandom(2000) for _ in range(2000))
    seen = []
    edge.sync(progress=lambda now: seen.append((now.sent, now.expected)))
    assert seen[-1] == (2000, 2000)
    assert any(0 < sent < total == 2000 for sent, total in seen)


def test_a_large_payload_resumes_where_the_link_was_cut(tmp_path, monkeypatch, hub, edge):
    monkeypatch.setattr("logferry.node.net.redials.FIRST_PAUSE_SECONDS", 0)
    (file := tmp_path / "large").write_bytes(os.urandom(12_000_000))
    edge.log("readings").append_file(file, format="raw")
    with cutting(hub.ticket, 9_000_000) as ticket, pytest.raises(SyncError):
        edge.sync(ticket)
    eventually(lambda: hub.status()["entries"])
    assert payloads(hub) == []
    assert edge.sync().bytes_out < 7_000_000
    assert payloads(hub) == [file.read_bytes()]


def test_a_live_link_does_not_wait_for_the_poll(tmp_path, monkeypatch, hub, edge):
    monkeypatch.setattr(bell, "POLL_SECONDS", 3600)
    with Node(tmp_path / "live", join=hub.invite(reader=True), listen="127.0.0.1:0") as live:
        live.follow("readings")
        edge.connect(live.ticket)
        for count in (1, 2):
            command = ["-m", "logferry", "append", "readings", "--home", tmp_path / "edge"]
            subprocess.run([sys.executable, *command], input=b"{}\n", check=True)
            eventually(lambda count=count: len(payloads(live)) == count)


def test_a_restored_home_takes_its_own_log_back(tmp_path, hub):
    with Node(tmp_path / "edge", join=hub.ticket) as edge:
        edge.log("readings").append("one")
    shutil.copytree(tmp_path / "edge", tmp_path / "restored")
    with Node(tmp_path / "edge") as edge, Node(tmp_path / "restored") as restored:
        edge.log("readings").append("two")
        edge.sync()
        assert restored.sync().received == 1
        assert restored.log("readings").append("three") == 3


def test_an_author_learns_of_its_fork_and_goes_on_in_a_new_generation(tmp_path, hub):
    Node(tmp_path / "edge", join=hub.ticket).close()
    shutil.copytree(tmp_path / "edge", tmp_path / "copy")
    with Node(tmp_path / "edge") as edge, Node(tmp_path / "copy") as copy:
        edge.log("readings").extend(["same", "left"])
        copy.log("readings").extend(["same", "right"])
        edge.sync()
        with pytest.raises(SyncError, match=r"own log readings by .* has forked") as raised:
            copy.sync()
        assert [fork.seq for fork in raised.value.result.forks] == [2]
        copy.log("readings").append("anew")
        copy.sync()
    assert [(record.generation > 0, record.disputed, record.payload) for record in hub.read()] == [
        (False, False, b"same"),
        (False, True, b"left"),
        (False, True, b"right"),
        (True, False, b"anew"),
    ]


def test_strangers_cost_only_their_own_connections(hub, edge, caplog):
    edge.log("readings").append("one")
    address = Address.parse(hub.address)
    with socket.create_connection(address), socket.create_connection(address) as noisy:
        noisy.sendall(b"GET / HTTP/1.1\r\n" * 10)
        assert noisy.recv(100) == b""
        assert edge.sync().sent == 1
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_a_closed_node_says_so(edge):
    edge.close()
    for call in (edge.status, edge.sync, lambda: edge.log("readings").append("late")):
        with pytest.raises(UsageError, match="closed"):
            call()


def test_a_home_that_lost_its_database_does_not_start_its_logs_again(tmp_path):
    Node(tmp_path).close()
    (tmp_path / "logferry.db").unlink()
    with pytest.raises(HomeError, match="would fork"):
        Node(tmp_path)
    (tmp_path / "logferry.db").touch()
    with pytest.raises(HomeError, match="would fork"):
        Node(tmp_path)


def test_a_home_from_a_newer_release_is_left_alone(tmp_path):
    Node(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "logferry.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(HomeError, match="newer logferry"):
        Node(tmp_path)


def test_async_nodes_sync_and_follow(tmp_path):
    async def story():
        async with (
            AsyncNode(tmp_path / "hub", listen="127.0.0.1:0") as hub,
            AsyncNode(tmp_path / "edge", join=hub.ticket) as edge,
        ):
            await hub.follow("readings")
            await edge.log("readings").extend([{"n": 1}, {"n": 2}])
            assert (await edge.sync()).sent == 2
            await edge.connect(hub.ticket)
            async for record in hub.read("readings", follow=True):
                if record.seq == 2:
                    await edge.log("readings").append({"n": 3})
                if record.seq == 3:
                    break
            return record.data

    assert asyncio.run(story()) == {"n": 3}


def test_async_node_offers_all_that_node_does():
    assert {name for name in dir(Node) if name[0] != "_"} == {
        name for name in dir(AsyncNode) if name[0] != "_"
    }


def test_importing_loads_neither_spark_nor_arrow():
    code = "import sys, logferry.cli.app; from logferry import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "logferry.node.node" in loaded
    assert not {"pyspark", "pyarrow", "pandas"} & set(loaded)


def test_a_sync_tells_absent_payloads_from_a_topic_that_is_not_followed(edge, caplog):
    edge.log("readings").extend([b"a", b"b", b"c"])
    edge.forget("readings", last=1)
    assert edge.sync().undelivered == ("readings",)
    assert (
        "holds all 3 of this node's entries in readings, but not every payload, from entry 1" in caplog.text
    )


def test_an_append_costs_the_same_however_often_its_log_was_forgotten(tmp_path):
    def steps_to_append():
        steps = []
        node._home._writer._db.set_progress_handler(lambda: steps.append(1) or False, 1)
        node.log("readings").append(b"new")
        return len(steps)

    with Node(tmp_path) as node:
        node.log("readings").append(b"old")
        before = steps_to_append()
        with node._home.writing() as store:
            for _ in range(1000):
                forget(store, Scope("readings"), 1, 1)
        assert steps_to_append() < 2 * before


def test_forget_waits_for_a_checkpoint_of_another_process(tmp_path):
    hold_checkpoint_lock = """
import fcntl, sys, time
with open(sys.argv[1], "r+b") as index:
    fcntl.lockf(index, fcntl.LOCK_EX, 1, 121)  # where SQLite's WAL format puts it
    print(flush=True)
    time.sleep(0.5)
"""
    with Node(tmp_path) as node:
        node.log("readings").append("a secret")
        command = [sys.executable, "-c", hold_checkpoint_lock, tmp_path / "logferry.db-shm"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            assert node.forget("readings") == 1
        assert not any(b"a secret" in path.read_bytes() for path in tmp_path.glob("logferry.db*"))


def test_links_do_not_run_on_the_applications_kind_of_loop(tmp_path, monkeypatch):
    asked, make = [], asyncio.events.new_event_loop
    monkeypatch.setattr(asyncio.events, "new_event_loop", lambda: asked.append(True) or make())
    with (
        Node(tmp_path / "hub", listen="127.0.0.1:0") as hub,
        Node(tmp_path / "edge", join=hub.ticket) as edge,
    ):
        assert edge.sync().complete
    assert not asked


@pytest.mark.parametrize("other", ["live link", "sync"])
def test_a_sync_beside_appends_does_not_doubt_the_hub(nodes, other, caplog):
    hub = nodes.serving("hub")
    edge, writer, stop = nodes("edge", join=hub.ticket), nodes("edge"), threading.Event()
    if other == "live link":
        writer.connect(hub.ticket)

    def write():
        while not stop.wait(0.002):
            writer.log("readings").append(b"1")
            if other == "sync":
                writer.sync()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            undelivered = [edge.sync().undelivered for _ in range(60)]
        finally:
            stop.set()
        writing.result()
    assert not any(undelivered) and "follows" not in caplog.text
