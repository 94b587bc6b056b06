import os
import signal
import subprocess
import sys

import pytest

from logferry import Node, SyncError
from logferry.node.net import verifiers

from support.logs import key_of, numbered

KEY = key_of("a")
CLAIMS = [(KEY.public, bytes([n]), KEY.sign(bytes([n + (n % 3 == 0)]))) for n in range(40)]
ANSWERS = [n % 3 != 0 for n in range(40)]


@pytest.fixture
def started(monkeypatch):
    """The processes that are started, from the first batch on."""
    children, popen = [], subprocess.Popen
    monkeypatch.setattr(verifiers, "WARM_UP", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: children.append(popen(*a, **k)) or children[-1])
    return children


@pytest.fixture
def pool(started):
    pool = verifiers.Verifiers()
    yield pool
    pool.close()
    assert all(child.returncode is not None for child in started)


def test_one_process_answers_batch_after_batch(pool, started, monkeypatch):
    monkeypatch.setattr(verifiers, "are_signed", None)
    assert [pool.are_signed(CLAIMS), pool.are_signed(CLAIMS[::-1])] == [ANSWERS, ANSWERS[::-1]]
    assert len(started) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_threads_take_over_from_processes_that_die_or_hang(pool, started, caplog, number):
    for _ in range(2):
        assert pool.are_signed(CLAIMS) == ANSWERS
        pool._idle[0]._socket.settimeout(0.1)
        started[-1].send_signal(number)
        os.waitid(os.P_PID, started[-1].pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        assert pool.are_signed(CLAIMS) == ANSWERS
    assert pool.are_signed(CLAIMS) == ANSWERS
    assert len(started) == caplog.text.count("has failed") == 2


def test_a_process_ends_when_its_parent_is_gone(pool, started):
    pool.are_signed(CLAIMS)
    pool._idle[0]._answers.close()
    pool._idle[0]._socket.close()
    assert started[0].wait() == 0


@pytest.mark.parametrize("executable", ["/nowhere/python", "/usr/bin/uwsgi", ""])
def test_without_a_python_to_start_the_answers_are_the_same(started, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert (verifiers.Verifiers().are_signed(CLAIMS), started) == (ANSWERS, [])


def test_a_sync_refuses_the_forgery_that_a_process_finds(tmp_path, started):
    with (
        Node(tmp_path / "hub", listen="127.0.0.1:0") as hub,
        Node(tmp_path / "edge", join=hub.invite(reader=True)) as edge,
    ):
        hub.log("readings").extend(numbered(100))
        with hub._home.writing() as store:
            forged = store.connection.execute("SELECT entry FROM entries WHERE seq = 100").fetchone()[0]
            store.connection.execute(
                "UPDATE entries SET entry = ? WHERE seq = 100", [forged[:-64] + bytes(64)]
            )
        edge.follow("readings")
        with pytest.raises(SyncError, match=r"entry 100 .* signature is wrong"):
            edge.sync()
        assert len(list(edge.read("readings"))) == 99
    assert started and all(child.returncode is not None for child in started)
