"""`append --new` on a device that nobody attends."""

import gzip
import json
import os

import pytest

from logferry import Node
from logferry.errors import InputError
from logferry.records import Options, read_growth


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "home") as node:
        yield node


@pytest.fixture
def new(node):
    """Take what is new, and count it."""
    return lambda path, **options: len(node.log("t").append_file(path, new=True, **options))


def add(path, text):
    with path.open("ab") as file:
        file.write(text.encode(errors="surrogateescape"))


def counts(start, end):
    return "".join(f"{n},1.5\n" for n in range(start, end))


@pytest.mark.parametrize("step", [1, 3, 4])
def test_a_sliding_window_doubles_nothing(tmp_path, result, step):
    path, position, taken = tmp_path / "a.csv", None, []
    for first in range(100, 100 + 5 * step, step):
        path.write_text("n,v\n" + "".join(f"{n},{n}.25\n" for n in range(first, first + 5)))
        got = result(read_growth(path, Options(), position))
        position, taken = got.position, taken + [row["n"] for row in got.rows]
    assert taken == list(range(100, first + 5))


def test_a_rotated_file_is_not_taken_again_under_its_new_name(tmp_path, new):
    live, old = tmp_path / "a.log", tmp_path / "a_old.log"
    add(live, counts(0, 10))
    assert new(live) == 10
    for first in (10, 20):
        add(live, counts(first, first + 4))
        live.rename(old)
        add(live, counts(first + 4, first + 10))
        assert (new(live), new(old), new(live)) == (10, 0, 0)


def test_several_rotations_between_two_runs_are_read_in_order(tmp_path, result):
    live = tmp_path / "a.csv"
    add(live, "n,v\n" + counts(0, 3))
    os.utime(live, (1, 1))
    position = result(read_growth(live, Options(), None)).position
    add(live, counts(3, 5))
    os.utime(live.rename(tmp_path / "a.csv.3"), (2, 2))
    (tmp_path / "a.csv.2.gz").write_bytes(gzip.compress(f"n,v\n{counts(5, 7)}".encode()))
    os.utime(tmp_path / "a.csv.2.gz", (3, 3))
    add(tmp_path / "a.csv.1", "n,v\n" + counts(7, 9))
    add(tmp_path / "a.csv.pid", "77\n")
    add(live, "n,v\n" + counts(9, 11))
    got = result(read_growth(live, Options(), position))
    assert [row["n"] for row in got.rows] == list(range(3, 11))
    assert not result(read_growth(live, Options(), got.position)).rows


def test_truncation_twice_under_a_writer_that_keeps_its_offset(tmp_path, new):
    live = tmp_path / "a.csv"
    with live.open("wb", buffering=0) as writer:
        writer.write(b"n,v\n")
        for first in (0, 100, 200):
            writer.write(counts(first, first + 100).encode())
            assert new(live) == 100
            (tmp_path / "a.csv.1").write_bytes(live.read_bytes())
            os.truncate(live, 0)


def test_a_new_file_that_begins_like_the_old_one_can_be_named_so(tmp_path, new):
    (path := tmp_path / "a.csv").write_text("n,v\n" + counts(0, 70))
    new(path)
    path.write_text("n,v\n" + counts(0, 50) + "50,9\n")
    with pytest.raises(InputError, match="--from-start"):
        new(path)
    assert (new(path, from_start=True), new(path)) == (51, 0)


def test_the_last_row_of_a_finished_file_needs_no_line_end(tmp_path, new):
    add(path := tmp_path / "a.csv", "n,v\n1,2\n3,4")
    assert (new(path), new(path, finished=True), new(path), new(path, finished=True)) == (1, 1, 0, 0)


@pytest.mark.parametrize(
    ("name", "before", "bad", "after"),
    [
        ("a.csv", "n,v\n1,a\n", '7,"wet, c', "2,b\n3,c\n"),
        ("a.csv", 'n,v\n1,"a"\n', '7,"wet, c', '2,"b"\n3,"c"\n'),
        ("a.csv", "n,v\n1,a\n", "7,a8,b", "2,b\n3,c\n"),
        ("a.csv", "n,v\n1,a\n", "Booting", "2,b\n3,c\n"),
        ("a.jsonl", '{"n":1}\n', '{"n{"n":8}', '{"n":2}\n{"n":3}\n'),
        ("a.jsonl", '{"n":1}\n', '{"n":"\udcc3', '{"n":2}\n{"n":3}\n'),
    ],
)
def test_a_torn_line_is_a_reject_and_fails_one_run(tmp_path, node, new, name, before, bad, after):
    add(path := tmp_path / name, f"{before}{bad}\n{after}")
    with read_growth(path, Options(), None) as records:
        assert [json.loads(payload)["n"] for payload in records] == [1, 2, 3]
        assert [line.raw for line in records.bad_lines] == [bad.encode(errors="surrogateescape")]
    with pytest.raises(InputError, match=r"line \d.*3 records went in"):
        new(path)
    assert new(path) == 0
    assert node.status()["rejects"] == 1


def test_a_cell_of_two_lines_is_not_torn(tmp_path, result):
    add(path := tmp_path / "a.csv", 'n,note,v\n1,a,2\n3,"wet\ncold, dark",4\n')
    assert result(read_growth(path, Options(), None)).rows[1] == {"n": 3, "note": "wet\ncold, dark", "v": 4}


def test_a_file_that_is_mostly_bad_lines_needs_a_flag_and_is_refused_whole(tmp_path, node, new):
    add(path := tmp_path / "a.jsonl", "n,v\n1,2\n")
    with pytest.raises(InputError, match="--format"):
        new(path)
    assert new(path, format="csv") == 1
