"""What SQLite and the operating system ask of those who use them."""

import errno
import fcntl
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from logferry import InputError, Node, store
from logferry.store import Store
from logferry.store.files import sync_to_disk

_FORKING = """
import os, sys
from logferry import Node, UsageError

def in_child(*attempts):
    if not os.fork():
        for attempt in attempts:
            try:
                print(attempt().log("readings").append("child"), flush=True)
            except UsageError as error:
                print("refused" if "was forked while" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()

with Node("home") as node:
    in_child(lambda: node, lambda: Node("home"), lambda: Node("alias"), lambda: Node("other"))
    print(node.log("readings").append("parent"), flush=True)
in_child(lambda: Node("home"))
"""


def test_a_forked_process_cannot_use_a_home_that_was_open(tmp_path):
    (tmp_path / "alias").symlink_to("home")
    done = subprocess.run([sys.executable, "-c", _FORKING], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["refused", "refused", "refused", "1", "1", "2"], done.stderr


@pytest.mark.parametrize("name", ["logferry.db", "logferry.db-shm"])
def test_the_database_is_not_opened_as_input_since_that_would_drop_its_locks(nodes, tmp_path, name):
    log = nodes("home").log("readings")
    log.append("before")
    with pytest.raises(InputError, match="this home's own database"):
        log.append_file(tmp_path / "home" / name, format="raw")
    count = [sys.executable, "-m", "logferry", "--home", tmp_path / "home", "cat", "readings"]
    subprocess.run(count, check=True, capture_output=True)
    log.append("after")
    assert subprocess.run(count, capture_output=True).stdout.split() == [b"before", b"after"]


def test_no_writer_can_restart_the_log_while_freed_pages_are_checkpointed(tmp_path):
    Node(tmp_path).close()
    database, refusals = tmp_path / "logferry.db", []

    def write_meanwhile(statement):
        if "wal_checkpoint" in statement:
            try:
                other.execute("BEGIN IMMEDIATE").execute("ROLLBACK")
            except sqlite3.OperationalError as error:
                refusals.append(error.sqlite_errorname)

    with closing(Store(tmp_path)) as own, closing(sqlite3.connect(database, timeout=0)) as other:
        for value in (bytes(8 << 20), b""):
            with own.transaction():
                own.positions.save("large", tmp_path, value)
        own.connection.set_trace_callback(write_meanwhile)
        own.free_pages()
        assert refusals == ["SQLITE_BUSY"] and database.stat().st_size < 1 << 20


def test_every_upsert_names_its_conflict_as_sqlite_before_3_35_demands():
    sources = "".join(path.read_text() for path in Path(store.__file__).parent.glob("*.py"))
    assert set(re.findall(r"ON CONFLICT\s*(\(|DO UPDATE)", sources)) == {"("}


def test_a_sync_empties_the_drives_cache_where_fsync_does_not(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    sync_to_disk(tmp_path)
    assert calls == [51]


def test_a_file_system_that_cannot_sync_a_folder_must_still_sync_files(tmp_path, monkeypatch):
    def fsync(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.delattr(fcntl, "F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", fsync)
    sync_to_disk(tmp_path)
    (file := tmp_path / "file").touch()
    with pytest.raises(OSError, match="Invalid argument"):
        sync_to_disk(file)


_WAITING = """
import itertools, pathlib, sys
from logferry.store import Store
store = Store(pathlib.Path(sys.argv[1]))
tries = itertools.count(1)
def note(statement):
    if statement == "BEGIN IMMEDIATE" and next(tries) == 2:
        print("waiting", flush=True)
store.connection.set_trace_callback(note)
with store.transaction():
    print("began")
"""


def test_the_wait_for_another_writer_comes_back_to_python_where_signals_are_heard(tmp_path):
    Node(tmp_path).close()
    command = [sys.executable, "-c", _WAITING, tmp_path]
    with closing(Store(tmp_path)) as other, ExitStack() as stack:
        with other.transaction():
            waiter = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            assert waiter.stdout.readline() == "waiting\n"
        assert waiter.stdout.read() == "began\n"
