"""`append --new` on a device that nobody attends."""

import gzip
import os
from base64 import b64decode

import pytest

from logferry.errors import InputError

from support.stations import Cron, data_of, rejects_of


@pytest.fixture
def new(node):
    """Take what is new, and count it."""
    return lambda path, **options: len(node.log("t").append_file(path, new=True, **options))


def add(path, text):
    with path.open("ab") as file:
        file.write(text.encode(errors="surrogateescape"))


def counts(start, end):
    return "".join(f"{n},1.5\n" for n in range(start, end))


def test_several_rotations_between_two_runs_are_read_in_order(tmp_path):
    live = tmp_path / "a.csv"
    add(live, "n,v\n" + counts(0, 3))
    os.utime(live, (1, 1))
    (cron := Cron(live)).run()
    add(live, counts(3, 5))
    os.utime(live.rename(tmp_path / "a.csv.3"), (2, 2))
    (tmp_path / "a.csv.2.gz").write_bytes(gzip.compress(f"n,v\n{counts(5, 7)}".encode()))
    os.utime(tmp_path / "a.csv.2.gz", (3, 3))
    add(tmp_path / "a.csv.1", "n,v\n" + counts(7, 9))
    add(tmp_path / "a.csv.pid", "77\n")
    add(live, "n,v\n" + counts(9, 11))
    assert [row["n"] for row in cron.run()] == list(range(3, 11))
    assert not cron.run()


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
    with pytest.raises(InputError, match=r"line \d.*3 records went in"):
        new(path)
    assert new(path) == 0
    assert [row["n"] for row in data_of(node, "t")] == [1, 2, 3]
    [reject] = rejects_of(node, "t")
    assert reject.get("line") == bad or b64decode(reject["base64"]) == bad.encode(errors="surrogateescape")


def test_a_cell_of_two_lines_is_not_torn(tmp_path):
    add(path := tmp_path / "a.csv", 'n,note,v\n1,a,2\n3,"wet\ncold, dark",4\n')
    assert Cron(path).run()[1] == {"n": 3, "note": "wet\ncold, dark", "v": 4}


def test_a_file_that_is_mostly_bad_lines_needs_a_flag_and_is_refused_whole(tmp_path, node, new):
    add(path := tmp_path / "a.jsonl", "n,v\n1,2\n")
    with pytest.raises(InputError, match="--format"):
        new(path)
    assert new(path, format="csv") == 1


def test_files_that_were_rotated_before_the_first_run_stay_out(tmp_path, new):
    add(tmp_path / "a.csv.1", "n,v\n" + counts(0, 5))
    add(path := tmp_path / "a.csv", "n,v\n" + counts(5, 7))
    assert (new(path), new(path)) == (2, 0)


def test_a_file_that_only_begins_as_an_appended_one_does_is_collected_whole(tmp_path, node):
    add(tmp_path / "a.csv", "n,v\n" + counts(0, 70))
    node.log("t").append_file(tmp_path / "a.csv")
    add(tmp_path / "b.csv", "n,v\n" + counts(0, 60) + counts(80, 85))
    assert node.collect("t", tmp_path / "*.csv", once=True).appended == 65


def test_collect_goes_on_where_new_has_stopped(tmp_path, node, new):
    add(path := tmp_path / "a.csv", "n,v\n" + counts(0, 70))
    new(path)
    path.write_text("n,v\n" + counts(0, 70) + counts(70, 72))
    assert node.collect("t", path, once=True).appended == 2
