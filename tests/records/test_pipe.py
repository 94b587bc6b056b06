import io
import json
import os

import pytest

from logferry.errors import InputError
from logferry.records import Options, read_pipe


class Trickle:
    def __init__(self, data, size):
        source = io.BytesIO(data)
        self.read = lambda _: source.read(size)


def drain(data, size, notes=None, **options):
    """The payloads that came out, and the error that ended them."""
    payloads = []
    try:
        for batch in read_pipe(
            Trickle(data, size), Options(**options), ([] if notes is None else notes).append
        ):
            assert batch
            payloads += batch
    except InputError as error:
        return payloads, str(error)
    return payloads, None


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    ("form", "steps"),
    [
        (None, [(b'1\n2\n{"a"', [b"1", b"2"]), (b":3}\n", [b'{"a":3}'])]),
        ("lines", [(b"a\r", [b"a"]), (b"\nb\r\n", [b"b"])]),
        ("csv", [(b'a,b\n1,x\n2,"y\n', [b'{"a":1,"b":"x"}']), (b'z"\n', [b'{"a":2,"b":"y\\nz"}'])]),
    ],
)
def test_whole_records_come_out_while_the_pipe_is_open(form, steps):
    reading, writing = os.pipe()
    with open(reading, "rb") as stream:
        batches = read_pipe(stream, Options(form), pytest.fail)
        for written, expected in steps:
            os.write(writing, written)
            assert next(batches) == expected
        os.close(writing)
        assert list(batches) == []


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("form", "data", "good", "message"),
    [
        ("jsonl", b"1\r\n2\r\n{\r\n4\r\n", 2, "line 3"),
        ("lines", b"a\n\xff\nb\n", 1, "line 2: byte 0xff"),
        ("csv", b"a,b\n1,2\n\xff,3\n", 1, "line 3: byte 0xff"),
        ("csv", b"a,b\n1,2\n3,4\n5,6,7\n", 2, "line 4"),
        ("csv", b"a,b\n1,2\n3,4,5\n", 1, "line 3"),
        ("csv", b'a,b\n1,2\n3,"4\n', 1, "line 3: a quote"),
        ("csv", b"a,b\n1,01/01/2024\n2,01/02/2024\n", 1, "line 3: '01/02/2024'"),
    ],
)
def test_the_records_before_a_bad_line_come_first(form, data, good, message, size):
    payloads, error = drain(data, size, format=form)
    assert len(payloads) == good
    assert f"standard input, {message}" in error


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_table_reads_the_same_however_it_arrives(size, encoding):
    text = 'Report\r\nby me\r\n\r\nsite;gust;note\r\n;m/s;\r\né;NA;"a\r\nb"\r\nz;2,5;c'
    payloads, error = drain(text.encode(encoding), size, format="csv", encoding=encoding)
    assert error is None
    assert list(map(json.loads, payloads)) == [
        {"site": "é", "gust": None, "note": "a\r\nb"},
        {"site": "z", "gust": 2.5, "note": "c"},
    ]


def test_a_late_misfit_stays_text_and_leaves_its_column_alone():
    notes = []
    payloads, _ = drain(b"a,b\n1,007\nERR,8\nERR,9\n3,x\n", 1, notes, format="csv")
    values = [tuple(json.loads(payload).values()) for payload in payloads]
    assert values == [(1, "007"), ("ERR", "8"), ("ERR", "9"), (3, "x")]
    assert len(notes) == 2
    assert "line 3: 'ERR' in column 'a'" in notes[0]
    assert "line 3: '8' in column 'b'" in notes[1]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("opening", "header_line"),
    [("n,v\n,°C\n", 1), ('"TOA5","X1"\n"n","v"\n"TS","Volts"\n"","Avg"\n', 2)],
)
def test_units_that_arrive_before_any_row_are_no_records(opening, header_line, size):
    data = f"{opening}1,2.5\n".encode()
    assert drain(data, size, format="csv", header_line=header_line) == ([b'{"n":1,"v":2.5}'], None)


def test_raw_is_one_file_that_is_cleaned_up():
    batches = read_pipe(io.BytesIO(b"\0\xff\n" * 100_000), Options("raw"), pytest.fail)
    [path] = next(batches)
    assert path.read_bytes() == b"\0\xff\n" * 100_000
    assert list(batches) == []
    assert not path.exists()


def test_an_endless_line_is_refused():
    class Endless:
        def read(self, size):
            return b"x" * size

    with pytest.raises(InputError, match=r"line 1.*16 MiB"):
        list(read_pipe(Endless(), Options("lines"), pytest.fail))
