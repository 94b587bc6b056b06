import os
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from logferry.errors import InputError, UsageError
from logferry.records import Options, encode_record, read_file


def test_json_lines_are_kept_as_written(read):
    line = '{"a": 1.10, "b":123456789012345678901234567890, "c":"\u2028"}'
    assert read(f"\ufeff{line} \r\n\n  \n[1]\n7", "a.NDJSON").payloads == [line.encode(), b"[1]", b"7"]


@pytest.mark.parametrize(
    ("name", "content", "payloads"),
    [
        (
            "a.json",
            '[\n {"a": 1.10, "s": "x, ] \\" y"},\n\n {"b": [1, {}]}\n]\n',
            [b'{"a":1.10,"s":"x, ] \\" y"}', b'{"b":[1,{}]}'],
        ),
        ("a.json", '{\r\n  "a": [\r\n1]\r\n}', [b'{"a":[1]}']),
        ("a.json", '{"a":1}\n{"a":2}\n', [b'{"a":1}', b'{"a":2}']),
        ("a.json", "[ ]", []),
        ("a.json", "[1, 2]", [b"1", b"2"]),
        ("a.jsonl", "[1, 2]", [b"[1, 2]"]),
        ("a.jsonl", '[{"a":1},{"a":2}]', [b'{"a":1}', b'{"a":2}']),
        ("a.log", " one \r\n\ntwo", [b" one ", b"two"]),
    ],
)
def test_documents_and_lines(read, name, content, payloads):
    assert read(content, name).payloads == payloads


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a":1}\n\n{"a":\n', "line 3.*is not JSON"),
        ('{"a":1,\n{"a":2}\n', "line 1.*is not JSON"),
        ('\n[\n{"a":1},\n\n{"a" 2}\n]', "line 5.*is not JSON"),
        ('{"a": NaNa}\n', "line 1.*is not JSON"),
        ("a,b\n", "line 1.*--format"),
        ("1\n" + "[" * 65 + "]" * 65, "line 2.*64 levels"),
        ("1\n" + "[" * 100_000, "line 2.*64 levels"),
        ("[\n1,\n" + "[" * 65 + "]" * 65 + "]", "line 3.*64 levels"),
        ("1\n" + "2" * (2**24 + 1), "line 2.*16 MiB"),
        ("[\n" + ('"' + "x" * 2**20 + '",\n') * 17 + "1]", "16 MiB.*jq"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_is_named_by_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "a.json")


def test_nesting_up_to_the_limit_is_taken(read):
    text = "[" * 64 + '"[[["' + "]" * 64
    assert read(text, "a.jsonl").payloads == [text.encode()]


def test_what_cannot_be_read_says_why(read, tmp_path):
    with pytest.raises(InputError, match=r"a\.dat.*--format"):
        read("x", "a.dat")
    with pytest.raises(InputError, match=r"gone\.csv.*No such file"):
        read_file(tmp_path / "gone.csv", Options())
    with pytest.raises(InputError, match="directory"):
        read_file(tmp_path, Options())
    with pytest.raises(UsageError, match="--delimiter is for CSV"):
        read("1", "a.jsonl", delimiter=";")


@pytest.mark.parametrize(
    "wrong",
    [
        {"format": "x"},
        {"encoding": "x"},
        {"encoding": "hex"},
        {"delimiter": ";;"},
        {"decimal": ";"},
        {"header_line": -1},
        {"date_order": "x"},
    ],
)
def test_wrong_options_name_their_flag(wrong):
    with pytest.raises(UsageError, match="--" + next(iter(wrong)).replace("_", "-")):
        Options(**wrong)


@pytest.mark.parametrize("form", ["lines", "raw"])
@pytest.mark.parametrize("changed", ["one\nTWO\n", "one\n"])
def test_a_change_between_the_passes_is_refused_before_any_of_it_is_seen(tmp_path, form, changed):
    path = tmp_path / "a"
    path.write_text("one\ntwo\n")
    with read_file(path, Options(form)) as records:
        path.write_text(changed)
        os.utime(path, (0, 0))
        with pytest.raises(InputError, match="changed while"):
            next(iter(records))


def test_growth_or_a_rename_between_the_passes_changes_nothing(tmp_path):
    path = tmp_path / "a.log"
    path.write_text("one\n")
    with read_file(path, Options()) as records, path.open("a") as logger:
        print("two", file=logger, flush=True)
        path.unlink()
        assert list(records) == [b"one"]


@pytest.mark.parametrize("form", [None, "raw"])
def test_a_path_that_cannot_seek_is_spooled(form):
    reading, writing = os.pipe()
    os.write(writing, b'{"a":1}')
    os.close(writing)
    with read_file(Path(f"/dev/fd/{reading}"), Options(form)) as records:
        [payload] = records
        assert (payload.read_bytes() if form else payload) == b'{"a":1}'
    os.close(reading)
    assert not form or not payload.exists()


def test_memory_does_not_follow_the_size_of_the_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("n,text\n" + f"1,{'x' * 4000}\n" * 5000)
    tracemalloc.start()
    with read_file(path, Options()) as records:
        count = sum(1 for _ in records)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000
    assert peak < path.stat().st_size / 4


def test_importing_leaves_the_slow_modules_alone():
    code = "import sys, logferry.records; print({'logferry.records.table', 'gzip'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("value", "payload"),
    [
        ({"é": [1, 2.5, None, (True,)]}, '{"é":[1,2.5,null,[true]]}'.encode()),
        ({"at": datetime(2024, 1, 2, tzinfo=UTC)}, b'{"at":"2024-01-02T00:00:00+00:00"}'),
        ([type("Float64", (float,), {})(1.5)], b"[1.5]"),
        ("é", "é".encode()),
        (bytearray(b"\xff"), b"\xff"),
    ],
)
def test_python_values(value, payload):
    assert encode_record(value) == payload


def test_python_values_that_json_would_alter_are_refused():
    loop = []
    loop.append(loop)
    for value, message in [
        ({"a": [1, float("nan")]}, r"record\['a'\]\[1\] is nan"),
        ([float("-inf")], "is -inf"),
        ({"a": {1: 2}}, "key of type int"),
        ([2**64], "64 bits"),
        ([Decimal(1)], "Decimal"),
        (loop, "contains itself"),
        (["\ud800"], "surrogates"),
        ("\ud800", "surrogates"),
        (["x" * 2**24], "16 MiB"),
        (None, "not NoneType"),
    ]:
        with pytest.raises(InputError, match=message):
            encode_record(value)


def test_a_data_frames_missing_time_is_refused_like_nan():
    import pandas

    with pytest.raises(InputError, match=r"record\['at'\] is NaT.*use None"):
        encode_record({"at": pandas.NaT})
