"""What SQLite and the operating system ask of those who use them."""

import errno
import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from logferry import Node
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


def in_another_process(home, *arguments, text=None):
    command = [sys.executable, "-m", "logferry", "--home", home, *arguments]
    return subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout


def rotate_an_input_in(home, log):
    (home / "input.txt").write_text("".join(f"old {n}\n" for n in range(50)))
    log.append_file(home / "input.txt", format="lines", new=True)
    (home / "input.txt").unlink()  # so its successor is looked for in every file beside it
    (home / "input.txt").write_text("".join(f"new {n}\n" for n in range(50)))
    log.append_file(home / "input.txt", format="lines", new=True)


def copy_the_folder(home, log):
    log.extend(map(str, range(100)))
    shutil.copytree(home, home.with_name("copy"))


def open_with_pythons_sqlite(home, log):
    log.extend(map(str, range(100)))
    with closing(sqlite3.connect(home / "logferry.db")) as db:
        assert db.execute("SELECT count(*) FROM entries").fetchall() == [(100,)]


@pytest.mark.parametrize("open_it", [rotate_an_input_in, copy_the_folder, open_with_pythons_sqlite])
def test_no_file_that_the_process_opens_loses_a_commit(tmp_path, open_it):
    with Node(home := tmp_path / "home") as node:
        open_it(home, log := node.log("readings"))
        in_another_process(home, "status")  # as the last to leave, it would remove the write-ahead log
        log.extend(["later"] * 10)
        assert len(in_another_process(home, "cat", "readings").splitlines()) == 110
        in_another_process(home, "append", "readings", "-", "--format", "lines", text="other\n")
        assert log.append("last") == 112
    assert in_another_process(home, "cat", "readings").split()[-3:] == ["later", "other", "last"]
    assert not (home / "logferry.db-wal").exists()


_PLAIN_WRITER = """
import sqlite3, sys
try:
    sqlite3.connect(sys.argv[1], timeout=0).execute("BEGIN IMMEDIATE")
    print("began")
except sqlite3.OperationalError as error:
    print(error)
"""


@pytest.mark.skipif(not hasattr(fcntl, "F_OFD_SETLK"), reason="only Linux has such locks")
def test_a_copy_during_a_transaction_lets_in_no_writer_that_knows_only_sqlites_locks(tmp_path):
    def try_to_write():
        command = [sys.executable, "-c", _PLAIN_WRITER, home / "logferry.db"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def records():
        shutil.copytree(home, tmp_path / "copy")
        yield try_to_write()

    with Node(home := tmp_path / "home") as node:
        node.log("readings").extend(records())
        assert [record.payload for record in node.read()] == [b"database is locked"]
        assert try_to_write() == "began"


def test_a_backup_is_whole_though_the_home_is_copied_and_written_meanwhile(tmp_path):
    def meddle(*_):
        if (tmp_path / ".backup.unfinished/logferry.db").exists() and not (tmp_path / "copy").exists():
            shutil.copytree(home, tmp_path / "copy")
            in_another_process(
                home, "append", "readings", "-", "--format", "lines", text=f"{'x' * 9000}\n" * 600
            )

    with Node(home := tmp_path / "home") as node:
        node.log("readings").extend(f"{n:20000}" for n in range(500))  # the copy takes several steps
        assert node.backup(tmp_path / "backup", progress=meddle).entries == 500
    assert (tmp_path / "copy").exists()
    with Node(tmp_path / "backup") as copy:
        assert (copy.check().damage, len(list(copy.read()))) == ((), 500)


def test_its_own_sqlite_is_past_the_race_that_resets_the_log(tmp_path):
    with closing(Store(tmp_path)) as store:
        [(version,)] = store.connection.execute("SELECT sqlite_version()")
    assert tuple(map(int, version.split("."))) >= (3, 51, 3)


def test_freed_pages_go_back_to_the_file_system(tmp_path):
    with closing(Store(tmp_path)) as store:
        for value in (bytes(8 << 20), b""):
            with store.transaction():
                store.own.ssb_stop.set(value)
        store.free_pages()
        assert (tmp_path / "logferry.db").stat().st_size < 1 << 20


def open_to_others(home):
    return [path.name for path in (home, *home.glob("logferry.db*")) if path.stat().st_mode & 0o077]


def test_a_home_is_its_owners_alone_in_an_existing_folder_and_after_an_older_release(tmp_path):
    (home := tmp_path / "home").mkdir()
    home.chmod(0o755)
    with Node(home) as node:
        node.log("readings").append("one")
        assert open_to_others(home) == [] and (home / "logferry.db-wal").exists()
    home.chmod(0o755)
    (home / "logferry.db").chmod(0o644)
    with Node(home):
        assert open_to_others(home) == []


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
import pathlib, sys
from logferry.store import Store, locks
store, pause = Store(pathlib.Path(sys.argv[1])), locks.time.sleep
def note(seconds):
    locks.time.sleep = pause
    print("waiting", flush=True)
locks.time.sleep = note
with store.transaction():
    print("began")
"""


@pytest.mark.parametrize("is_logferry", [True, False])
def test_the_wait_for_another_writer_comes_back_to_python_where_signals_are_heard(tmp_path, is_logferry):
    Node(tmp_path).close()
    command = [sys.executable, "-c", _WAITING, tmp_path]
    with closing(Store(tmp_path)) as other, ExitStack() as stack:
        with other.transaction() if is_logferry else closing(sqlite3.connect(tmp_path / "logferry.db")) as db:
            if db:
                db.execute("BEGIN IMMEDIATE")
            waiter = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            assert waiter.stdout.readline() == "waiting\n"
        assert waiter.stdout.read() == "began\n"
