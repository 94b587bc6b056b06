"""Each line that survives in some file is collected exactly once."""

import gzip
import os
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

from logferry import Node
from logferry.formats.scopes import Scope
from logferry.records import Options
from logferry.sources import files
from logferry.sources.files import Files

from support.stations import data_of, rejects_of

HEADER = "time,n,celsius\n"


def rows(first, last):
    return "".join(f"2024-01-31T10:{n // 60 % 60:02}:{n % 60:02}Z,{n},20.5\n" for n in range(first, last))


def add(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


def pack(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def numbers(node):
    return sorted(each["n"] for each in data_of(node))


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def test_daily_files_and_late_writes_to_yesterdays(node, logs):
    add(logs / "0130.csv", HEADER + rows(0, 33))
    assert node.collect("readings", logs / "*.csv", once=True).appended == 33
    add(logs / "0131.csv", HEADER + rows(48, 60))
    add(logs / "0130.csv", rows(33, 48))
    assert [node.collect("readings", source, once=True).appended for source in (logs / "*.csv", logs)] == [
        27,
        0,
    ]
    assert numbers(node) == list(range(60))


@pytest.mark.parametrize("held", [1, 2, 30])
def test_a_window_with_its_newest_row_first_doubles_nothing(node, logs, held):
    def window(first, last):
        (logs / "a.csv").write_text(HEADER + "".join(rows(first, last).splitlines(True)[::-1]))

    window(0, held)
    assert node.collect("readings", logs, once=True).appended == held
    window(held // 10, held + 3)
    [problem] = node.collect("readings", logs, once=True).problems
    assert "only at a file's end" in problem and numbers(node) == list(range(held))


@pytest.mark.parametrize("seed", range(12))
def test_any_rotation_compression_and_truncation_between_passes(node, logs, seed):
    random, path, written, rotations = Random(seed), logs / "data.csv", 0, 0
    add(path, HEADER)
    for _ in range(25):
        text = rows(written, written := written + random.choice([1, 2, 40]))
        add(path, text[: (cut := random.randrange(len(text)))])
        if random.random() < 0.5:
            assert node.collect("readings", path, once=True).problems == ()
        add(path, text[cut:])
        if random.random() < 0.4:
            old = logs / random.choice(["data.csv.{}", "data.{}.csv", "data.csv-2024010{}"]).format(
                rotations := rotations + 1
            )
            random.choice([shutil.copy, os.rename])(path, old)
            path.write_text(HEADER)
            if random.random() < 0.5:
                pack(old)
    node.collect("readings", path, once=True)
    assert (numbers(node), rejects_of(node), node.status()["records"]) == (list(range(written)), [], written)


def test_a_file_emptied_under_its_logger_keeps_its_columns_and_date_order(node, logs):
    add(path := logs / "data.csv", "day,n\n31/01/2024,1\n")
    node.collect("readings", path, once=True)
    path.write_text("01/02/2024,2\n")
    node.collect("readings", path, once=True)
    assert data_of(node) == [{"day": "2024-01-31", "n": 1}, {"day": "2024-02-01", "n": 2}]


def test_a_file_that_loses_its_end_and_goes_on(node, logs):
    add(path := logs / "data.csv", HEADER + rows(0, 50))
    node.collect("readings", path, once=True)
    path.write_text(HEADER + rows(0, 45) + rows(50, 70))
    node.collect("readings", path, once=True)
    assert numbers(node) == list(range(70))


@pytest.mark.parametrize("step", [1, 3, 4])
@pytest.mark.parametrize("name", ["data.csv", "data.jsonl"])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_sliding_window_doubles_nothing(node, logs, name, step, is_renamed):
    for first in range(0, 5 * step, step):
        lines = [f'{{"n": {n}, "v": 1}}\n' for n in range(first, first + 5)]
        (path := logs / ("next" if is_renamed else name)).write_text(
            HEADER + rows(first, first + 5) if "csv" in name else "".join(lines)
        )
        os.utime(path.rename(logs / name), (first, first))
        assert node.collect("readings", logs / name, once=True).problems == ()
    assert numbers(node) == list(range(first + 5)) and node.status()["records"] == first + 5


def test_a_rotation_may_keep_the_last_rows_in_the_new_file(node, logs):
    add(path := logs / "data.csv", HEADER + rows(0, 20))
    node.collect("readings", path, once=True)
    add(path, rows(20, 22))
    os.utime(shutil.copy(path, logs / "data.csv.1"), (1, 1))
    path.write_text(rows(17, 25))
    assert [node.collect("readings", path, once=True).appended for _ in range(2)] == [5, 0]


def test_a_new_file_whose_first_reading_repeats_the_old_ones_last_loses_nothing(node, logs):
    add(path := logs / "data.jsonl", '{"celsius": 20}\n{"celsius": 21}\n')
    node.collect("readings", path, once=True)
    path.rename(logs / "data.jsonl.1")
    add(path, '{"celsius": 21}\n{"celsius": 22}\n')
    assert node.collect("readings", path, once=True).appended == 2


def test_totals_are_no_record_wherever_they_stand(node, logs):
    for text in (HEADER + rows(0, 3) + "Total,3,61.5\n" + rows(3, 4), "Total,6,82\n"):
        add(logs / "data.csv", text)
        node.collect("readings", logs, once=True)
    assert numbers(node) == [0, 1, 2, 3]


@pytest.mark.parametrize(("size", "counts"), [(500, (1, 0)), (512, (0, 1))])
def test_an_idle_files_last_row_counts_unless_a_block_ends_within_it(node, logs, caplog, size, counts):
    add(path := logs / "data.csv", (HEADER + rows(0, 4)[:-1]).rjust(size, "\n"))
    assert node.collect("readings", path, once=True).appended == 3 and "--finished" in caplog.text
    os.utime(path, (0, 0))
    result = node.collect("readings", path, once=True)
    assert (result.appended, result.rejected) == counts
    add(path, "\n" + rows(4, 5))
    result = node.collect("readings", path, once=True)
    assert (result.appended, result.rejected) == (1, 0)


def test_a_json_document_is_left_for_a_plain_append(node, logs):
    add(logs / "data.json", '[\n {\n  "n": [\n   1\n  ]\n }\n]\n')
    result = node.collect("readings", logs, once=True)
    assert (result.appended, result.rejected) == (0, 0) and "plain `append`" in result.problems[0]


def test_a_whole_json_object_needs_no_line_end(node, logs):
    for text, count in (('{"n": 0}', 1), ('\n{"n": 1, "in": {}', 0), ("}", 1), ("\n", 0)):
        add(logs / "data.jsonl", text)
        result = node.collect("readings", logs, once=True)
        assert (result.appended, result.rejected) == (count, 0)


@pytest.mark.parametrize("tables", [["payloads"], ["payloads", "batches"]])
def test_lines_that_a_damaged_home_has_lost_are_read_again(node, logs, tables):
    for first in (0, 10, 20):
        add(logs / "data.csv", HEADER * (not first) + rows(first, first + 10))
        node.collect("readings", logs, once=True)
    with node._home.writing() as store:
        log = store.logs.within(Scope("readings"))[0].id
        store.connection.execute(
            "UPDATE payloads SET data = zeroblob(length(data)) WHERE arrival = "
            "(SELECT arrival FROM entries WHERE log = ? AND seq = 2)",
            (log,),
        )
        if "batches" in tables:
            store.connection.execute("DELETE FROM batches WHERE seq = 2")
    assert node.check(accept_loss=True).lost == 1 and len(numbers(node)) == 20
    signed = [node.collect("readings", logs, once=True).appended for _ in range(2)]
    assert (signed, numbers(node)) == ([30 if "batches" in tables else 20, 0], list(range(30)))


def test_lines_on_a_bad_page_are_read_again_after_its_salvage(tmp_path, logs):
    add(logs / "data.csv", HEADER + rows(0, 10))
    with Node(home := tmp_path / "station") as node:
        node.collect("readings", logs, once=True)
    with closing(sqlite3.connect(home / "logferry.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        query = "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'payloads'"
        [(page, size)] = db.execute(query)
    with (home / "logferry.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    with Node(home) as node:
        assert node.check().lost and numbers(node) == []
        node.collect("readings", logs, once=True)
        assert numbers(node) == list(range(10))


@pytest.mark.parametrize("seq", [2, 3])
def test_forgetting_a_record_erases_its_other_copy_too(node, logs, seq):
    add(logs / "other.csv", HEADER + rows(100, 101))
    add(path := logs / "data.csv", HEADER + rows(0, 50))
    node.collect("readings", logs / "other.csv", once=True)
    node.collect("readings", path, once=True)
    path.write_text(HEADER + rows(0, 45) + rows(50, 70))  # it lost its end, and so is read again
    node.collect("readings", path, once=True)
    assert node.forget("readings", first=seq, last=seq) == 50 + 65
    with node._home.reading() as store:
        log = store.logs.within(Scope("readings"))[0].id
        assert [row.payload is None for row in store.entries.page(log, 1, 3)] == [False, True, True]


def test_files_that_begin_alike_hide_none_of_each_others_lines(node, logs):
    add(logs / "a.txt", "21\n22\n21\n")
    node.collect("readings", logs, once=True)
    add(logs / "b.txt", "21\n23\n21\n24\n")
    node.collect("readings", logs, once=True)
    assert data_of(node) == [21, 22, 21, 21, 23, 21, 24]


@pytest.mark.parametrize("second", ["a.csv", "b.csv"])
def test_files_that_differ_only_in_the_middle_are_both_read(node, logs, second):
    for name, wet in (("a.csv", None), (second, 500)):
        (logs / name).write_text("minute,n\n" + "".join(f"{m},{int(m == wet)}\n" for m in range(1000)))
        node.collect("readings", logs, once=True)
    assert {"minute": 500, "n": 1} in data_of(node)


@pytest.mark.parametrize("name", ["data-2024-01-31.csv", "data.csv.old", "yesterday"])
def test_a_file_is_followed_to_any_name_in_its_folder(node, logs, name):
    add(path := logs / "data.csv", HEADER + rows(0, 3))
    add(logs / "data-2.csv", HEADER + rows(50, 60))
    node.collect("readings", path, once=True)
    add(path, rows(3, 5))
    path.rename(logs / name)
    add(path, HEADER + rows(6, 8))
    node.collect("readings", path, once=True)
    add(logs / name, rows(5, 6))
    assert node.collect("readings", path, once=True).problems == ()
    assert (numbers(node), node.status()["records"]) == (list(range(8)), 8)


def test_another_file_in_a_known_inode_is_not_followed(node, logs):
    add(path := logs / "data.csv", HEADER + rows(0, 3))
    node.collect("readings", path, once=True)
    path.rename(logs / "private").write_text(HEADER + rows(50, 60))
    node.collect("readings", path, once=True)
    assert numbers(node) == [0, 1, 2]


def test_a_restored_home_doubles_nothing_on_the_hub(tmp_path, logs):
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow("readings")
        Node(home := tmp_path / "station", join=hub.ticket).close()
        for first, last, before, after in (
            (0, 10, None, "copy"),
            (10, 30, None, None),
            (30, 35, "restore", None),
        ):
            if before:
                shutil.rmtree(home)
                (tmp_path / "copy").rename(home)
            add(logs / "data.csv", HEADER * (not first) + rows(first, last))
            with Node(home) as station:
                assert station.collect("readings", logs, once=True).problems == ()
            if after:
                shutil.copytree(home, tmp_path / "copy")
        assert numbers(hub) == list(range(35)) and hub.status()["forks"]


BAD = {
    "csv": [
        b"2024-01-31T10:0",
        b"2024-01-31T10:00:00Z,7",
        b"x,1,2,3,4",
        b"x,\0\0y,1",
        b"x,\xff,1",
        b'x,"open,1',
        b'x,"a"b,1',
    ],
    "jsonl": [b'{"n": 1, "cel', b"online", b'{"n":\0\0{"n": 2}', b"\xff"],
}


@pytest.mark.parametrize("place", [0, 1, 30])
@pytest.mark.parametrize(("kind", "bad"), [(kind, bad) for kind, lines in BAD.items() for bad in lines])
def test_a_bad_line_is_kept_as_a_reject_and_stops_nothing(node, logs, kind, bad, place):
    good = rows(0, 60).splitlines(True) if kind == "csv" else [f'{{"n": {n}}}\n' for n in range(60)]
    path = logs / f"data.{kind}"
    add(
        path,
        (HEADER * (kind == "csv") + "".join(good[:place])).encode()
        + bad
        + b"\n"
        + "".join(good[place:]).encode(),
    )
    result = node.collect("readings", logs, once=True)
    assert (result.appended, result.rejected, result.problems, numbers(node)) == (60, 1, (), list(range(60)))
    [reject] = rejects_of(node)
    assert reject["source"] == str(path) and reject["reason"]
    assert "base64" in reject if b"\xff" in bad else reject["line"] == bad.decode()
    assert node.status()["rejects"] == 1 and node.collect("readings", logs, once=True).rejected == 0


def test_the_quotes_of_two_torn_lines_swallow_no_rows(node, logs):
    add(logs / "data.csv", HEADER + rows(0, 5) + 'x,8,"\n' + rows(5, 7) + 'y,9,"\n' + rows(7, 30))
    assert node.collect("readings", logs, once=True).rejected == 2 and numbers(node) == list(range(30))


@pytest.mark.parametrize("count", [1, 2])
def test_a_file_with_nothing_but_torn_rows_gives_rejects(node, logs, count):
    add(logs / "data.csv", HEADER + '2024-01-31T10:00:00Z,8,"\n' * count)
    os.utime(logs / "data.csv", (0, 0))
    result = node.collect("readings", logs, once=True)
    assert (result.appended, result.rejected, result.problems) == (0, count, ())


def test_a_cell_may_span_lines_and_passes(node, logs):
    add(path := logs / "data.csv", 'n,note\n1,plain\n2,"two\n')
    assert node.collect("readings", path, once=True).appended == 1
    add(path, 'lines"\n')
    node.collect("readings", path, once=True)
    assert data_of(node)[1:] == [{"n": 2, "note": "two\nlines"}]


def test_a_last_line_without_its_end_waits_until_the_file_is_idle(node, logs):
    add(path := logs / "data.csv", HEADER + rows(0, 3)[:-2])
    assert node.collect("readings", path, once=True).rejected == 0
    os.utime(path, (0, 0))
    assert node.collect("readings", path, once=True).rejected == 1 and numbers(node) == [0, 1]


@pytest.mark.parametrize("before", [0, 3])
@pytest.mark.parametrize("cut", [5, 22, -1])
def test_a_line_that_a_slow_logger_ends_hours_later_is_read_whole(node, logs, before, cut):
    add(path := logs / "data.csv", HEADER + rows(0, before) + rows(before, before + 1)[:cut])
    for hour in (1, 2):
        os.utime(path, (0, hour * 3600))
        node.collect("readings", path, once=True)
    add(path, rows(before, before + 1)[cut:] + rows(before + 1, 6))
    assert node.collect("readings", path, once=True).problems == ()
    assert [each["time"] for each in data_of(node)] == [row[:20] for row in rows(0, 6).splitlines()]
    assert node.status()["rejects"] == (cut > 0)


def test_a_torn_line_that_later_gets_only_its_line_end_is_rejected_once(node, logs):
    add(path := logs / "data.jsonl", '{"n": 0}\n{"n"')
    os.utime(path, (0, 0))
    node.collect("readings", path, once=True)
    add(path, '\n{"n": 1}\n')
    node.collect("readings", path, once=True)
    assert (numbers(node), node.status()["rejects"]) == ([0, 1], 1)


def test_a_line_too_long_is_rejected_in_pieces(node, logs):
    add(logs / "data.txt", "1\n" + "x" * (5 << 19) + "\n2\n")
    node.collect("readings", logs, once=True)
    assert data_of(node) == [1, 2] and sum(len(each["line"]) for each in rejects_of(node)) == 5 << 19


def test_dates_that_can_be_read_in_two_ways_wait_for_a_flag_or_a_later_row(node, logs):
    add(path := logs / "data.csv", "day,n\n01/02/2024,1\n")
    assert "--date-order" in node.collect("readings", path, once=True).problems[0] and not data_of(node)
    add(path, "13/02/2024,2\n")
    assert node.collect("readings", path, once=True).problems == ()
    assert [each["day"] for each in data_of(node)] == ["2024-02-01", "2024-02-13"]


def test_a_new_header_within_a_file_is_taken_up(node, logs):
    add(path := logs / "data.csv", HEADER + rows(0, 3) + "time,n,kelvin\n" + rows(3, 5))
    assert node.collect("readings", path, once=True).problems == ()
    assert [list(each)[-1] for each in data_of(node)] == ["celsius"] * 3 + ["kelvin"] * 2


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("names", ["n,celsius,rh", "kelvin,pulses"])
def test_rows_above_and_below_new_firmwares_header_keep_their_own_names(node, logs, names, passes):
    add(path := logs / "data.csv", HEADER + rows(0, 3))
    if passes == 2:
        node.collect("readings", path, once=True)
    add(path, f"time,{names}\n" + f"2024-02-01T10:00:00Z{',5' * len(names.split(','))}\n" * 2)
    assert node.collect("readings", path, once=True).problems == ()
    assert [",".join(each) for each in data_of(node)] == [HEADER.strip()] * 3 + [f"time,{names}"] * 2


def test_a_header_that_is_in_doubt_waits_for_its_flag(node, logs):
    lines = [
        '"Logger","Plot","CR300","1001"',
        '"TIME","N","Volts","Air"',
        '"TS","RN","V","C"',
        '"","","Min","Avg"',
    ]
    add(path := logs / "data.csv", "\n".join([*lines, '"2024-03-14 00:00:00",0,12.7,4.2', ""]))
    result = node.collect("readings", path, once=True)
    assert (result.appended, result.rejected) == (0, 0) and "--header-line" in result.problems[0]


class Sink:
    def __init__(self):
        self.records = 0

    def remembered(self, prefix):
        return {}

    def sign(self, batches, changes):
        self.records += sum(len(batch.records) for batch in batches)


def test_a_pass_looks_at_few_of_many_old_files_and_at_all_in_turn(logs, monkeypatch):
    for day in range(100):
        add(logs / f"{day:03}.csv", HEADER + rows(day, day + 1))
        os.utime(logs / f"{day:03}.csv", (day, day))
    os.utime(logs, (0, 0))
    source, looked = Files([str(logs)], Options(), sink := Sink()), []
    source.collect()
    add(logs / "000.csv", rows(100, 101))
    monkeypatch.setattr(
        files.os, "stat", lambda path, real=os.stat, **more: looked.append(path) or real(path, **more)
    )
    for _ in range(46):
        source.collect()
    assert sink.records == 101 and len(looked) < 46 * 15


@pytest.mark.parametrize(
    "top",
    [
        ",Temp,Hi\nn,Out,Out\n",
        '"My station"\n"","Vantage","Vantage"\n"","ISS","Barometer"\n"n","Temp Out","Hi Out"\n',
    ],
)
def test_a_header_of_several_lines_waits_for_the_first_reading(node, logs, top, caplog):
    add(logs / "a.csv", top)
    assert node.collect("readings", logs, once=True).appended == 0 and "--header-line" in caplog.text
    add(logs / "a.csv", "1,20.5,21\n")
    node.collect("readings", logs, once=True)
    assert data_of(node) == [{"n": 1, "Temp Out": 20.5, "Hi Out": 21}]


def test_a_table_of_words_does_not_wait_once_its_header_is_known(node, logs):
    add(logs / "a.csv", "who,did\n" + "".join(f"{who},login\n" for who in "abcde"))
    add(logs / "b.csv", "who,did\nf,logout\n")
    assert node.collect("readings", logs, once=True).appended == 6


def test_a_logger_that_leaves_out_its_last_cells_waits_for_a_flag(node, logs):
    add(logs / "a.csv", "time,n,celsius,serial\n" + rows(0, 1).replace("\n", ",A7\n") + rows(1, 4))
    result = node.collect("readings", logs, once=True)
    assert (result.appended, result.rejected) == (0, 0) and "--short-rows" in result.problems[0]
    assert node.collect("readings", logs, once=True, short_rows=True).rejected == 0
    assert [each["serial"] for each in data_of(node)] == ["A7", None, None, None]


def test_files_that_a_folder_passes_over_are_named(node, logs, caplog):
    for name in ("a.dat", "b.dat", "c.csv"):
        add(logs / name, HEADER + rows(0, 1))
    assert node.collect("readings", logs, once=True).appended == 1
    assert [message.partition(":")[0] for message in caplog.messages] == [str(logs / "a.dat")]


@pytest.mark.parametrize("trailer", ["\0" * 900, "Total,9,61.5\n"])
def test_a_row_that_takes_the_place_of_a_trailer_doubles_nothing(node, logs, trailer):
    for count in (1, 2, 4, 30, 31):
        (logs / "a.csv").write_text(HEADER + rows(0, count) + trailer)
        node.collect("readings", logs, once=True)
    assert numbers(node) == list(range(31))
    assert node.status()["records"] == 31 or trailer.startswith("Total")


@pytest.mark.parametrize("cut", [1, 7, 15, 20])
@pytest.mark.parametrize("passes", [1, 2])
def test_a_row_torn_in_its_date_and_joined_to_the_next_is_a_reject(node, logs, cut, passes):
    add(logs / "a.csv", HEADER + rows(0, 2) + rows(2, 3)[:cut])
    if passes == 2:
        node.collect("readings", logs, once=True)
    add(logs / "a.csv", rows(3, 5))
    assert node.collect("readings", logs, once=True).rejected == 1 and numbers(node) == [0, 1, 4]


def test_a_header_in_another_encoding_is_not_said_to_be_missing(node, logs):
    add(logs / "a.csv", ("time,n,°C\n" + rows(0, 3)).encode("cp1252"))
    [problem] = node.collect("readings", logs, once=True).problems
    assert "line 1: byte 0xb0" in problem and "--encoding" in problem


def test_two_stars_are_any_depth_of_folders(node, logs):
    (logs / "2024/01").mkdir(parents=True)
    for n, name in enumerate(["a.csv", "2024/b.csv", "2024/01/c.csv", "2024/01/c.csv.1"]):
        add(logs / name, HEADER + rows(n, n + 1))
    assert node.collect("readings", logs / "**/*.csv", once=True).problems == ()
    assert numbers(node) == [0, 1, 2, 3]
