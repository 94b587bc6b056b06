"""Files in the shapes that data loggers write, with invented values, through `append --new` and `collect`."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from logferry.errors import InputError

from support.commands import Cli, json_lines, run
from support.stations import data_of, rejects_of

CASES = Path(__file__).with_name("cases")


@pytest.fixture(params=["append", "collect"])
def take(request, node):
    def take(path, **options):
        if request.param == "collect":
            assert node.collect("readings", path, once=True, **options).problems == ()
            return
        rejects = len(rejects_of(node))
        try:
            node.log("readings").append_file(path, new=True, **options)
        except InputError as error:
            assert len(rejects_of(node)) > rejects and ", line " in str(error)
        else:
            assert len(rejects_of(node)) == rejects

    return take


def columns(node, names):
    return {name: [row.get(name, "absent") for row in data_of(node)] for name in names}


ABSENT = ["absent"] * 3
# Each with its options, its columns, and how many of its lines are rejects.
RESULTS = {
    "header-gains-column.csv": ({}, {"count": [1, 2, 3, 4, 5], "rh": [*ABSENT, 55, 56]}, 0),
    "header-renamed-midway.csv": ({}, {"fahrenheit": [*ABSENT, 54.5, 55.0], "pulses": [*ABSENT, 4, 5]}, 0),
    "one-error-cell.csv": ({}, {"celsius": [9.5, 12.5, 21.0, -3.0, "ERR"]}, 0),
    "names-on-two-lines.txt": (
        {"format": "csv"},
        {"Temp Out": [6.2, 6.0, 5.7], "Hi Temp": [6.9, 6.4, 6.1], "In Dew": [8.8, 8.7, 8.7]},
        0,
    ),
    "units-in-cells.csv": (
        {"number_columns": ["battery", "level"]},
        {"battery": [9.8, 12.4, 12.1], "level": [41.5, 102.0, 99.5]},
        0,
    ),
    "own-missing-marker.csv": (
        {"missing": "MM"},
        {"wave": [1.2, None, None, None], "wind": [5.1, None, 12.0, 9.5]},
        0,
    ),
    "unpadded-time.csv": (
        {},
        {"time": ["2024-03-14T09:05:07", "2024-03-14T09:15:07", "2024-03-14T10:05:07"]},
        0,
    ),
    "torn-quote.csv": ({}, {"celsius": [11.5, 12.5, 12.0, 11.5, 11.0]}, 1),
    "torn-line.jsonl": ({}, {"n": [1, 2, 3, 6]}, 1),
    "torn-row.csv": ({}, {"count": [1, 2, 3, 6]}, 2),
    "no-last-line-end.csv": ({"finished": True}, {"celsius": [4.5, 4.25, 4.0]}, 0),
    "four-line-header.dat": ({}, {"AirT_Avg": [4.25, None, 3.9]}, 0),
    "no-header.csv": (
        {"header_line": 0, "names": "time,site,celsius,rh"},
        {"rh": [71, 72, 74], "column_5": ABSENT},
        0,
    ),
}


@pytest.mark.parametrize("first_lines", [0, 4])
@pytest.mark.parametrize("name", RESULTS)
def test_a_loggers_file_whole_or_as_it_grows(node, tmp_path, take, name, first_lines):
    options, expected, rejects = RESULTS[name]
    lines = (CASES / name).read_bytes().splitlines(keepends=True)
    for count in (first_lines, None, None):
        (tmp_path / name).write_bytes(b"".join(lines[:count]))
        if count != 0:
            take(tmp_path / name, **options)
    assert (columns(node, expected), len(rejects_of(node))) == (expected, rejects)


def test_a_finished_day_needs_no_flag_for_its_last_row(node, tmp_path, take):
    os.utime(path := Path(shutil.copy(CASES / "no-last-line-end.csv", tmp_path)), (0, 0))
    take(path)
    assert columns(node, ["celsius"]) == {"celsius": [4.5, 4.25, 4.0]}


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("names-on-two-lines.txt", ["--format csv"]),
        ("units-in-cells.csv", ["--number 'battery'", "--number 'level'"]),
        ("own-missing-marker.csv", ["'wave'", "'wind'", "--missing 'MM'"]),
    ],
)
def test_a_note_names_the_flag_that_reads_it_better(take, caplog, name, flags):
    take(CASES / name)
    assert [flag for flag in flags if flag not in caplog.text] == []


@pytest.mark.parametrize("newer", ["day-0331.csv", "day-0401.csv"])
def test_a_pattern_of_daily_files_keeps_the_date_order_that_one_shows(node, tmp_path, take, newer):
    for path in CASES.glob("day-*.csv"):
        os.utime(shutil.copy(path, tmp_path), (0, path.name == newer))
    take(tmp_path / "day-*.csv")
    assert [row["time"] for row in data_of(node)][1:] == [
        "2024-03-31T23:50:00",
        "2024-04-01T00:00:00",
        "2024-04-01T00:10:00",
    ]


def readings(first, last):
    return f"seq -f 'reading %g' {first} {last}"


# Each step is a shell command, and the file that is then read.
STEPS = {
    "a loop over a pattern meets the rotated file after the live one": [
        (f"{readings(1, 10)} > s.log", "s.log"),
        (f"{readings(11, 15)} >> s.log; mv s.log s_old.log; sleep 0.02; {readings(16, 50)} > s.log", "s.log"),
        ("true", "s_old.log"),
    ],
    "three rotations between two runs": [
        (f"{readings(1, 10)} > s.log", "s.log"),
        (
            f"{readings(11, 20)} >> s.log; mv s.log s.log.3; sleep 0.02; {readings(21, 30)} > s.log.2; sleep 0.02; "
            f"{readings(31, 40)} > s.log.1; sleep 0.02; {readings(41, 50)} > s.log",
            "s.log",
        ),
    ],
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_rotations_give_each_line_once_and_in_order(node, tmp_path, take, steps):
    for command, name in steps:
        subprocess.run(command, shell=True, cwd=tmp_path, check=True)
        take(tmp_path / name)
    assert [record.payload for record in node.read("readings")] == [b"reading %d" % n for n in range(1, 51)]


def test_truncation_twice_under_a_writer_that_keeps_its_offset(node, tmp_path, take):
    with (live := tmp_path / "s.csv").open("wb", buffering=0) as writer:
        writer.write(b"n,c\n")
        for first in (0, 100, 200):
            writer.write(b"".join(b"%d,1.5\n" % n for n in range(first, first + 100)))
            take(live)
            with suppress(FileNotFoundError):
                (tmp_path / "s.csv.1").rename(tmp_path / "s.csv.2")
            shutil.copy(live, tmp_path / "s.csv.1")
            os.truncate(live, 0)
    assert columns(node, ["n"]) == {"n": list(range(300))}


def offered(done):
    return [shlex.split(command)[1:] for command in re.findall("`(logferry .*?)`", done.stderr)]


@pytest.fixture
def cli(node, tmp_path):
    return Cli(tmp_path / "home")


def test_a_file_overwritten_at_boot_with_the_same_first_rows_is_named_as_new(node, cli, tmp_path):
    for zeros, rest in ((60, "61,1.5\n"), (50, "".join(f"{n},2.5\n" for n in range(51, 71)))):
        (path := tmp_path / "s.csv").write_text(
            "up,flow\n" + "".join(f"{n + 1},0.00\n" for n in range(zeros)) + rest
        )
        done = cli("append", "readings", path, "--new", expect=int(zeros == 50))
    run(*offered(done)[0])
    assert (len(node.log("readings").append_file(path, new=True)), len(data_of(node))) == (0, 131)


def test_the_shells_list_of_daily_files_is_offered_new(cli):
    [command] = offered(cli("append", "readings", *sorted(CASES.glob("day-*.csv")), expect=2))
    assert json_lines(run(*command, "--dry-run").stdout)[3]["time"] == "2024-04-01T00:10:00"


@pytest.mark.parametrize("command", [["append"], ["collect", "--once"]])
def test_a_refusal_gives_the_whole_command_that_works(node, cli, tmp_path, command):
    (path := tmp_path / "my data.dat").write_bytes(b"day;site\n01/02/2024;K\xf6ln\n")
    day_first, *_ = offered(cli(*command, "readings", path, expect=1))
    run(*day_first)
    assert data_of(node) == [{"day": "2024-02-01", "site": "K\xf6ln"}]
