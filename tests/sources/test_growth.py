import bz2
import gzip
import json
import lzma
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import InputError, UsageError

from support.stations import Cron

HEADER = "n,text\n"


def rows(start, end):
    return "".join(f"{n},reading number {n}\n" for n in range(start, end))


class Log(Cron):
    """A logger's file, and the cron job that follows it."""

    def __init__(self, path, caplog=None):
        super().__init__(path)
        self.old = path.with_name(path.name + ".1")
        self._caplog = caplog

    def write(self, data, path=None):
        with (path or self.path).open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def run(self, **options):
        if self._caplog:
            self._caplog.clear()
        return super().run(**options)

    @property
    def notes(self):
        return self._caplog.text

    def numbers(self, **options):
        return [row["n"] for row in self.run(**options)]

    def rename(self):
        self.path.rename(self.old)

    def copy_and_truncate(self):
        shutil.copy(self.path, self.old)
        os.truncate(self.path, 0)

    def compress(self):
        self.path.with_name("data.csv.1.gz").write_bytes(gzip.compress(self.path.read_bytes()))
        self.path.unlink()

    def rewrite(self, text):
        self.path.with_name("new").write_text(text)
        self.path.with_name("new").rename(self.path)


@pytest.fixture
def log(tmp_path, caplog):
    return Log(tmp_path / "data.csv", caplog)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_grows_a_byte_at_a_time_gives_each_row_once(log, encoding):
    taken = []
    for byte in 'Title\r\n\r\nn;t\r\n1,5;"é\r\n;"\r\n\r\n22;x\r\n3;y'.encode(encoding):
        log.write(bytes([byte]))
        taken += log.run(encoding=encoding)
    assert taken == [{"n": 1.5, "t": "é\r\n;"}, {"n": 22, "t": "x"}]
    assert "half-written" in log.notes
    log.write("\r\n1;2;3\r\n".encode(encoding).removeprefix("".encode(encoding)))
    assert log.run(encoding=encoding) == [{"n": 3, "t": "y"}]
    assert "line 9" in log.bad_lines[0]


def test_later_rows_are_typed_like_the_first(log):
    log.write("code;gust;size;day\n007;NA;2,5;25/01/2024\n")
    log.run()
    log.write("123;4;1.234;01/02/2024\n")
    assert log.run() == [{"code": "123", "gust": 4, "size": 1234, "day": "2024-02-01"}]
    log.write("NA;NA;ERR;\n")
    assert log.run() == [{"code": "NA", "gust": None, "size": "ERR", "day": None}]
    assert "line 4: 'ERR'" in log.notes


@pytest.mark.parametrize("rotate", [Log.rename, Log.copy_and_truncate, Log.compress])
@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("count", [1, 300])
def test_rotation_finishes_the_old_file_first(log, rotate, header, count):
    log.write(HEADER + rows(0, count))
    log.run()
    log.write(rows(count, count + 2))
    rotate(log)
    log.write(header + rows(count + 2, 1000))
    assert log.numbers() == list(range(count, 1000))
    assert log.numbers() == []
    assert not log.notes


@pytest.mark.parametrize("count", [0, 2, 500])
def test_rotation_with_the_old_file_gone_says_so(log, count):
    log.write(HEADER + rows(1000, 1020))
    log.run()
    log.path.write_text(HEADER + rows(0, count))
    assert log.numbers() == list(range(count))
    assert "after line 21 are not appended" in log.notes


def test_a_logger_that_keeps_the_old_file_open_loses_nothing(log):
    log.write(HEADER + rows(0, 2))
    log.run()
    log.rename()
    log.write(rows(2, 3), log.old)
    assert log.numbers() == [2]
    log.write(HEADER)
    assert log.numbers() == []
    log.write(rows(3, 4) + "99,cut sh", log.old)
    log.write(rows(4, 5))
    assert log.numbers() == [3, 4]
    assert "data.csv.1: its last row has no line end, so it may be half-written" in log.notes


def test_a_file_rotated_before_its_first_row_was_taken(log):
    log.write(HEADER)
    log.run()
    log.write(rows(0, 2))
    log.rename()
    log.write(HEADER + rows(2, 3))
    assert log.numbers() == [0, 1, 2]


def test_an_older_file_with_the_same_first_row_is_not_read_again(log):
    log.write(HEADER + "0,boot\n" + rows(1, 5), log.old)
    os.utime(log.old, (0, 0))
    log.write(HEADER + "0,boot\n")
    log.run()
    log.path.write_text(HEADER + rows(7, 8))
    assert log.numbers() == [7]


@pytest.mark.parametrize("name", ["archive-0131", "data-old.csv.gz"])
def test_a_copy_under_any_name_is_finished_first(log, name):
    log.write(HEADER + rows(0, 20))
    log.run()
    log.write(rows(20, 22))
    log.write((gzip.compress if ".gz" in name else bytes)(log.path.read_bytes()), log.path.with_name(name))
    log.path.write_text(HEADER + rows(22, 23))
    assert (log.numbers(), log.numbers()) == ([20, 21, 22], [])


def test_a_new_file_may_bring_new_columns(log):
    log.write("n,code\n1,007\n")
    log.run()
    log.rename()
    log.write("code,m\n8,2\n")
    assert log.run() == [{"code": "8", "m": 2}]


def test_the_hole_that_truncation_leaves_under_a_logger_is_passed_over(log):
    log.write(HEADER + rows(0, 2))
    log.run()
    os.truncate(log.path, 0)
    os.truncate(log.path, 20 * 2**20)
    log.write(rows(2, 4))
    assert log.numbers() == [2, 3]
    log.write(rows(4, 5))
    assert log.numbers() == [4]


@pytest.mark.parametrize("keep_old", [False, True])
def test_the_same_content_under_a_new_inode_is_no_rotation(log, keep_old):
    log.write(HEADER + rows(0, 2))
    log.run()
    log.write(rows(2, 3))
    if keep_old:
        log.rename()
    log.rewrite(HEADER + rows(0, 4))
    assert log.numbers() == [2, 3]
    assert not log.notes


@pytest.mark.parametrize("kept", [HEADER + "0,corrected\n" + rows(1, 50), rows(40, 50)])
def test_an_edit_or_a_trim_above_the_position_doubles_nothing(log, kept):
    log.write(HEADER + rows(0, 50))
    log.run()
    log.rewrite(kept + rows(50, 52))
    assert log.numbers() == [50, 51]
    log.write(rows(52, 53))
    assert log.numbers() == [52]


def test_a_file_that_lost_its_last_rows_is_refused_rather_than_doubled(log):
    log.write(HEADER + rows(0, 50))
    log.run()
    log.path.write_text(HEADER + rows(0, 45) + rows(60, 90))
    with pytest.raises(InputError, match="begins with rows already taken"):
        log.run()


def test_cost_follows_the_growth(log):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    log.write(HEADER + rows(0, 20_000))
    log.run()
    log.write(rows(0, 1))
    before = bytes_read()
    assert log.numbers() == [0]
    assert 0 < bytes_read() - before < log.path.stat().st_size / 4
    assert len(state := b"".join(log.kept.values())) < 1500
    assert b"reading" not in state


def test_what_new_cannot_do(log):
    with pytest.raises(InputError, match="no file"):
        log.run()
    with pytest.raises(UsageError, match="raw"):
        log.run(format="raw")
    with pytest.raises(InputError, match="regular file"):
        Cron(os.devnull).run()


def test_a_record_may_be_as_long_as_in_a_plain_append(log):
    log.write(HEADER + rows(0, 1) + f"1,{'x' * (3 << 19)}\n" + rows(2, 3))
    assert log.numbers() == [0, 1, 2]


@given(st.lists(st.sampled_from(["write", "write", "half", "run", "crash", "copy", "rotate"]), max_size=25))
def test_every_row_arrives_once_whatever_the_order_of_events(events):
    with tempfile.TemporaryDirectory() as folder:
        log = Log(Path(folder, "data.jsonl"))
        log.write("")
        taken, count, owed, rotated = log.numbers(), 0, "", False
        for event in [*events, "write", "run"]:
            if event in ("write", "half"):
                line = json.dumps({"n": count}) + "\n"
                cut = 3 if event == "half" else len(line)
                log.write(owed + line[:cut])
                owed, count = line[cut:], count + 1
            elif event == "run":
                taken += log.numbers()
                rotated = rotated and b"\n" not in log.path.read_bytes()
            elif event == "crash":
                committed = log.kept
                log.run()
                log.kept = committed
            elif event == "copy" and taken:
                log.rewrite(log.path.read_text())
            elif event == "rotate" and not rotated and not owed:
                log.rename()
                log.write("")
                rotated = True
        assert taken == list(range(count))


@pytest.mark.parametrize(("suffix", "module"), [(".xz", lzma), (".bz2", bz2)])
def test_rotation_into_other_compressors(log, suffix, module):
    log.write(HEADER + rows(0, 30))
    log.run()
    log.write(rows(30, 32))
    log.write(module.compress(log.path.read_bytes()), log.path.with_name("data.csv.1" + suffix))
    log.rewrite(HEADER + rows(32, 33))
    assert log.numbers() == [30, 31, 32]


def test_a_file_that_grows_at_its_top_is_refused(log):
    log.write(HEADER + rows(0, 50))
    log.run()
    log.rewrite(HEADER + rows(50, 52) + rows(0, 50))
    with pytest.raises(InputError, match=r"gained 2 line\(s\) above.*only at a file's end"):
        log.run()
    log.write(rows(52, 53))
    assert log.numbers() == [52]
    assert "gained 2 line(s) above the last row taken, which are not appended" in log.notes


def test_a_logger_that_restarts_may_repeat_its_title_and_units(log):
    opening = "Logger X1\nn,temp\n,°C\n"
    log.write(opening + "1,2.5\n")
    log.run()
    log.write(opening + "2,3.5\n")
    assert log.run() == [{"n": 2, "temp": 3.5}]


def test_numbers_that_an_odd_first_reading_has_made_text_get_a_note(log):
    log.write("n,temp\n1,12a\n")
    log.run()
    log.write("2,1.5\n")
    assert log.run() == [{"n": 2, "temp": "1.5"}]
    assert "line 3: '1.5' in column 'temp' is kept as text" in log.notes
    log.write("3,1.5\n")
    log.run(text_columns=["temp"])
    assert not log.notes
