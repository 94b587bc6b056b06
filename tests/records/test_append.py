"""`append` with a real home: what it remembers of files, and how it ends."""

import os
import shutil
import signal
import subprocess

import pytest

from logferry import Node, UsageError

from support.commands import COMMAND, eventually, run


def rows(start, end):
    return "".join(f"{n},reading number {n}\n" for n in range(start, end))


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "home") as node:
        yield node


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "logs" / "data.csv"
    path.parent.mkdir()
    path.write_text("n,text\n" + rows(0, 30))
    return path


def grow(path, start, end):
    path.write_text(path.read_text() + rows(start, end))


def numbers(node):
    return [record.data["n"] for record in node.read("t")]


def test_new_goes_on_after_a_file_that_went_in_whole(node, file):
    node.log("t").append_file(file)
    grow(file, 30, 32)
    node.log("t").append_file(file, new=True)
    assert numbers(node) == list(range(32))


def test_new_knows_a_file_whose_folder_has_moved(node, file):
    node.log("t").append_file(file, new=True)
    moved = file.parent.rename(file.parent.with_name("moved")) / file.name
    grow(moved, 30, 32)
    node.log("t").append_file(moved, new=True)
    moved.parent.rename(file.parent)
    grow(file, 32, 33)
    node.log("t").append_file(file, new=True)
    assert numbers(node) == list(range(33))


def test_a_copy_adds_nothing_and_another_topic_starts_afresh(node, file):
    node.log("t").append_file(file, new=True)
    copy = shutil.copy(file, file.with_name("copy.csv"))
    assert len(node.log("t").append_file(copy, new=True)) == 0
    assert len(node.log("u").append_file(file.rename(file.with_name("moved.csv")), new=True)) == 30


def test_options_as_python_users_pass_them(node, file, monkeypatch):
    monkeypatch.setenv("HOME", str(file.parent))
    node.log("t").append_file("~/data.csv", text_columns="text")
    assert numbers(node) == list(range(30))
    with pytest.raises(UsageError, match="'sep' is no option"):
        node.log("t").append_file(file, sep=";")


def test_a_redirected_file_goes_in_whole_or_not_at_all(node, file, tmp_path):
    command = ("append", "t", "--format", "csv", "--home", tmp_path / "home")
    with file.open() as stdin:
        run(*command, stdin=stdin)
    file.write_text(file.read_text() + "1,2,3\n")
    with file.open() as stdin:
        assert "standard input, line 32" in run(*command, stdin=stdin, expect=1).stderr
    assert numbers(node) == list(range(30))


@pytest.mark.parametrize("redirection", [">/dev/full", ">/dev/full 2>&1", "<&- >&- 2>&-"])
def test_an_append_that_went_in_exits_0_so_that_nobody_repeats_it(node, file, tmp_path, redirection):
    file.write_text("A title makes a note\n\n" + file.read_text())
    command = [*COMMAND, "append", "t", file, "--home", tmp_path / "home"]
    assert subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *command]).returncode == 0
    assert numbers(node) == list(range(30))


def test_ctrl_c_says_how_much_of_a_pipe_went_in(node, tmp_path):
    command = [*COMMAND, "append", "t", "--home", tmp_path / "home"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for n in range(2):
            process.stdin.write(b'{"n": %d}\n' % n)
            process.stdin.flush()
            eventually(lambda n=n: n in numbers(node))
        process.send_signal(signal.SIGINT)
        assert b"interrupted; 2 records went in" in process.stderr.read()
    assert process.returncode == 130


def test_an_empty_home_is_not_the_current_folder(tmp_path):
    for arguments in (("init", "--home", ""), ("--home", "", "init")):
        assert "empty" in run(*arguments, cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_reader_that_has_had_enough_is_no_failure(node, file, tmp_path):
    node.log("t").append_file(file)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        for arguments in (("cat", "t"), ("append", "t", file, "--dry-run")):
            done = subprocess.run([*COMMAND, *arguments, "--home", tmp_path / "home"], stdout=closed)
            assert done.returncode == 0
