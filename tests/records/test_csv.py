import csv
import io
import json
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logferry.errors import InputError, UsageError
from logferry.records import Options, read_file, read_pipe

from support.needs import public_file

CLEAN = "site,day,temp\nEWR,2013-01-25,1039.5\nJFK,2013-02-03,-2.25\n"
ROWS = [
    {"site": "EWR", "day": "2013-01-25", "temp": 1039.5},
    {"site": "JFK", "day": "2013-02-03", "temp": -2.25},
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN, ""),
        (CLEAN.rstrip(), ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", "|"), ""),
        (CLEAN.replace(",", " , "), ""),
        (CLEAN.replace("EWR", ' "EWR" '), ""),
        (CLEAN.replace("\n", ",\n"), ""),
        (CLEAN.replace("5\n", "5,\n"), ""),
        (CLEAN.replace("temp", "temp,"), ""),
        ("\n" + CLEAN.replace("\n", "\n \n,,\n"), ""),
        (CLEAN.replace("temp\n", "temp\n---,---,---\n"), ""),
        ("# " + CLEAN, ""),
        (EUROPEAN, ""),
        ("sep=;\n" + EUROPEAN.replace("1039", "1.039"), ""),
        (CLEAN.replace("1039.5", '"1,039.5"').replace("-2.", "\u22122."), ""),
        (CLEAN.replace("2013-01-25", "25.01.2013").replace("2013-02-03", "03.02.2013"), ""),
        (CLEAN.replace("2013-01-25", "1/25/13").replace("2013-02-03", "2/3/13"), ""),
        (CLEAN.replace("2013-01-25", "25-Jan-13").replace("2013-02-03", '"February 3, 2013"'), ""),
        ("Weather\n" + CLEAN, "line 2: taken as the header"),
        ('"Weather" report, 2013\n\n' + CLEAN, "line 3: taken as the header"),
        ("Weather, by site\n" + EUROPEAN, "line 2: taken as the header"),
        ("Weather,,\n,,\n" + CLEAN, "line 3: taken as the header"),
        ("Logger,X1\nSerial,123\nMade,2013-01-01\nBy,me\n" + CLEAN, "line 5: taken as the header"),
        ("Where,,Reading\n" + CLEAN, "line 2: taken as the header"),
        (CLEAN.replace("temp\n", "temp\n,,°C\n"), "line 2: passed over a row of units"),
        (CLEAN.replace("temp\n", "temp\n-,-,°C\n"), "line 2: passed over a row of units"),
        (CLEAN.replace("temp\n", "temp\n,,-\n"), "line 2: passed over a row of units"),
        (CLEAN + "Total,,1037.25\n", "line 4: passed over a row of totals"),
        (CLEAN.replace("JFK", "site,day,temp\nJFK"), "line 3: passed over the header"),
        ("Weather\n" + CLEAN.replace("JFK", "Weather\nsite,day,temp\nJFK"), "line 4: passed over 'Weather'"),
        (
            CLEAN.replace("JFK", "site,day,temp\nJFK").replace("temp\n", "temp\n,,°C\n"),
            "line 5: passed over '°C'",
        ),
        (CLEAN.replace("JFK", "# restart\nJFK"), "line 3: passed over '# restart'"),
        (CLEAN.replace("JFK", "\0\0\0JFK"), "line 3: passed over NUL"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content, note):
    got = read(content)
    assert got.rows == ROWS
    assert note in got.notes if note else not got.notes


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1 -2 1e3 2.5E-3 .5 5. +4", [1, -2, 1000, 0.0025, 0.5, 5, 4]),
        ("\uff11\uff0e\uff15", [1.5]),
        ("2013-01-01T06:00:00+0000", ["2013-01-01T06:00:00Z"]),
        ("1.234 2.345", [1.234, 2.345]),
        ("12 007", ["12", "007"]),
        ("09.5 10.5 -01.2 +021.5 000.0", [9.5, 10.5, -1.2, 21.5, 0]),
        ("01.02.3 007.", ["01.02.3", "007."]),
        ("1.5 --- --.- 2", [1.5, None, None, 2]),
        ("2013-12-31_23:00 2013-12-31_24:00:00", ["2013-12-31T23:00:00", "2014-01-01T00:00:00"]),
        ("2013-12-31_24:01", ["2013-12-31 24:01"]),
        ("2013-01-01T06:00+01:99", ["2013-01-01T06:00+01:99"]),
        ("1 1234567890123456789", ["1", "1234567890123456789"]),
        ("1700000000000", [1700000000000]),
        ("+4915112345678", ["+4915112345678"]),
        ("12345 12E45", ["12345", "12E45"]),
        ("1 1e999", ["1", "1e999"]),
        ("192.168.100.200", ["192.168.100.200"]),
        ("1.2.10 2024.1.5", ["1.2.10", "2024.1.5"]),
        ("NA 1 n/a NaN _", [None, 1, None, None, None]),
        ("NA DE _", ["NA", "DE", None]),
        ("TRUE false NA", [True, False, None]),
        ("yes no", ["yes", "no"]),
        ("2013-01-01T06:00:00Z 2013/1/2_6:05", ["2013-01-01T06:00:00Z", "2013-01-02T06:05:00"]),
        ("1/25/2013_12:30_AM 1/2/2013_1:00:05_pm", ["2013-01-25T00:30:00", "2013-01-02T13:00:05"]),
        ("2013-01-01_06:00:00.25+0530", ["2013-01-01T06:00:00.25+05:30"]),
        ("25/01/2013 01/25/2013", ["25/01/2013", "01/25/2013"]),
    ],
)
def test_a_column_is_typed_as_a_whole(read, cells, values):
    rows = read("n,x\n" + "".join(f"1,{cell.replace('_', ' ')}\n" for cell in cells.split())).rows
    assert [row["x"] for row in rows] == values
    assert [type(row["x"]) is bool for row in rows] == [type(value) is bool for value in values]


def test_digits_are_kept_as_written(read):
    assert read("a,b\n0.10000000000000000001,1.50\n").payloads == [b'{"a":0.10000000000000000001,"b":1.50}']


def test_ids_and_named_columns_stay_text(read):
    rows = read("ID,user_id,nodeId,humid,Lot\n1,2,3,4,5\n", text_columns=("lot",)).rows
    assert rows == [{"ID": "1", "user_id": "2", "nodeId": "3", "humid": 4, "Lot": "5"}]


@pytest.mark.parametrize(
    ("content", "rows", "note"),
    [
        ("a,b\n1,NA\n", [{"a": 1, "b": None}], "--text 'b' keeps it"),
        ("a\n1\n#DIV/0!\n", [{"a": 1}, {"a": None}], "line 3: '#DIV/0!'"),
        ("a,b\n1,2\n2,inf\n", [{"a": 1, "b": 2}, {"a": 2, "b": None}], "line 3: 'inf'"),
        ("a,b\n1,2\n2,ERR\n", [{"a": 1, "b": 2}, {"a": 2, "b": "ERR"}], "line 3: 'ERR'"),
        ("a,b,c\n1,2,3\n4,5\n", [{"a": 1, "b": 2, "c": 3}, {"a": 4, "b": 5, "c": None}], "line 3"),
        ("a,A,,a_2\n1,2,3,4\n", [{"a": 1, "A_2_2": 2, "column_3": 3, "a_2": 4}], "second column"),
        ("date,b\n45322,1\n", [{"date": 45322, "b": 1}], "spreadsheet's date"),
        ("a\n09.5\n", [{"a": 9.5}], "without its leading zeros"),
        ("a b\n1 2\n", [{"a b": "1 2"}], "--delimiter"),
        ("k,v\nused,1\ntotal,2\n", [{"k": "used", "v": 1}, {"k": "total", "v": 2}], "is a record"),
    ],
)
def test_a_judgement_comes_with_a_note(read, content, rows, note):
    got = read(content)
    assert got.rows == rows
    assert note in got.notes


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("temp\n1,5\n2,5\n", [{"temp": 1.5}, {"temp": 2.5}]),
        ("Title\n\ntemp\n1\n", [{"temp": 1}]),
        ("A title\ntemp\n1\n2\n", [{"temp": 1}, {"temp": 2}]),
        ("name\nAda\n", [{"name": "Ada"}]),
        ("name,tags\nx,a;b\ny,c;d\n", [{"name": "x", "tags": "a;b"}, {"name": "y", "tags": "c;d"}]),
        (",name,city\nq,Ada,Rome\n", [{"column_1": "q", "name": "Ada", "city": "Rome"}]),
        (",temp\n0,1.5\n", [{"column_1": 0, "temp": 1.5}]),
        ("land,2019,2020\nDE,1,2\n", [{"land": "DE", "2019": 1, "2020": 2}]),
        ("a,b,c\n1,,\n", [{"a": 1, "b": None, "c": None}]),
        ('"a\nb",c\n"x\n\n""y""",5" pipe\n', [{"a\nb": 'x\n\n"y"', "c": '5" pipe'}]),
        ("a;b\n1.234;2,5\n", [{"a": 1234, "b": 2.5}]),
        ("a,b\n01/02/2024,25/02/2024\n", [{"a": "2024-02-01", "b": "2024-02-25"}]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_shapes(read, content, rows):
    assert read(content).rows == rows


@pytest.mark.parametrize(
    ("content", "message", "options", "first"),
    [
        ("d\n01/01/2024\n01/02/2024\n", "line 3.*--date-order", {"date_order": "mdy"}, {"d": "2024-01-01"}),
        ("d\n24/01/25\n", "line 2.*--date-order", {"date_order": "dmy"}, {"d": "2025-01-24"}),
        ("a;b\nx;1.234\n", "line 2.*1.234 or 1234.*--decimal", {"decimal": ","}, {"a": "x", "b": 1234}),
        (
            "a;b\n1.2;21,378\n",
            "line 2.*--decimal",
            {"text_columns": "a", "decimal": ","},
            {"a": "1.2", "b": 21.378},
        ),
        ('a,b\nx,"1,234"\n', "line 2.*--decimal", {"decimal": "."}, {"a": "x", "b": 1234}),
        ('a,b\nx,"1,2"\n', "line 2.*--decimal", {"decimal": ","}, {"a": "x", "b": 1.2}),
        ("x,1\ny,2\n", "line 1.*--header-line", {"header_line": 0}, {"column_1": "x", "column_2": 1}),
        ("1\n2\n", "line 1.*--header-line", {"header_line": 0}, {"column_1": 1}),
        ("Site,North\nt,v\n1,2\n", "line 2.*--header-line", {"header_line": 2}, {"t": 1, "v": 2}),
        ("Site,North\nNo,7\n\nt,v\nx,2\n", "line 4.*--header-line", {"header_line": 4}, {"t": "x", "v": 2}),
        ("about\n" * 150 + "t,v\n1,2\n", "line 151.*--header-line", {"header_line": 151}, {"t": 1, "v": 2}),
        (b"a,b\n1,caf\xe9\n", "line 2.*--encoding", {"encoding": "cp1252"}, {"a": 1, "b": "café"}),
        (
            "a\tb\r\n1\t\u0a0d\r\n".encode("utf-16"),
            "line 1.*--encoding",
            {"encoding": "utf-16"},
            {"a": 1, "b": "\u0a0d"},
        ),
        ("a,b\n1,2\n".encode("utf-16-be"), "line 1.*--encoding", {"encoding": "utf-16-be"}, {"a": 1, "b": 2}),
    ],
)
def test_a_refusal_names_the_flag_that_settles_it(read, content, message, options, first):
    with pytest.raises(InputError, match="data.csv, " + message):
        read(content)
    assert read(content, **options).rows[0] == first


def test_a_data_loggers_rows_of_units(read):
    content = "Logger,Mast,CR1,7\nat,volts,temp\nTS,Volts,Deg C\n,Avg,Avg\n2024-01-02 03:00:00,12.5,NAN\n"
    content += "2024-01-02 04:00:00,12.5,3\n"
    with pytest.raises(InputError, match="--header-line"):
        read(content)
    got = read(content, header_line=2)
    assert got.rows[0] == {"at": "2024-01-02T03:00:00", "volts": 12.5, "temp": None}
    assert "line 4: passed over a row of units" in got.notes


@pytest.mark.parametrize(("row", "site"), [("-,-", "-"), ("V,-", "V")])
def test_a_first_reading_that_is_missing_is_no_row_of_units(read, row, site):
    assert read(f"site,temp\n{row}\nJFK,3\n").rows[0] == {"site": site, "temp": None}


def test_columns_aligned_with_spaces(read):
    assert read(' a   b\n 1  "x y" \n', delimiter=" ").rows == [{"a": 1, "b": "x y"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n", "line 3: the table has 2 columns but this row has 3"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2: the table has 2 columns"),
        ("a,b\nx,y,z\nu,v,w\n", "line 2.*--header-line"),
        ("a,b\n1,2\n3;4\n", "line 3: the table has 2 columns"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote opens here"),
        ('a,b\n1,"x\n2,"y"\n', "line 2: text follows a closing quote on line 3"),
        ('"a,b\n1,2\n', "line 1"),
        ("a," * 4096 + "a\n" + "1," * 4096 + "1\n", "limit of 4096 columns"),
        ("a" * 1025 + ",b\n1,2\n", "line 1.*1024 characters"),
        ('a,b\n1,2\n1,"' + ("x" * 2**20 + "\n") * 17, "line 3.*16 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_rows_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_mistyped_column_name_is_refused(read):
    with pytest.raises(InputError, match="--text 'tmp' is not among the columns: 'site'"):
        read(CLEAN, text_columns=("tmp",))


def test_messages_hold_no_terminal_escapes(read):
    assert "\\x1b[2J" in read("\x1b[2J\n" + CLEAN).notes


@given(st.lists(st.text('ab ,;"\n\r\té', max_size=8), min_size=1), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back(cells, delimiter):
    rows = [{"n": n, "text": f"x{cell}x"} for n, cell in enumerate(cells)]
    saved = io.StringIO(newline="")
    csv.writer(saved, delimiter=delimiter).writerows([["n", "text"], *(row.values() for row in rows)])
    batches = read_pipe(io.BytesIO(saved.getvalue().encode()), Options("csv"), pytest.fail)
    assert [json.loads(payload) for batch in batches for payload in batch] == rows


def test_weather_matches_pandas_from_a_file_and_from_a_pipe(result):
    path = public_file("data/weather.csv")
    got = result(read_file(path, Options()))
    stations = {}
    for row in got.rows:
        stations.setdefault(row["origin"], []).append(row)
    summary = {
        origin: (
            len(rows),
            round(statistics.fmean(row["temp"] for row in rows if row["temp"] is not None), 4),
            sum(row["wind_gust"] is not None for row in rows),
        )
        for origin, rows in stations.items()
    }
    assert summary == {
        "EWR": (8703, 55.5466, 1802),
        "JFK": (8706, 54.4722, 1507),
        "LGA": (8706, 55.7626, 2028),
    }
    assert sum(b'"pressure":1e3,' in payload for payload in got.payloads) == 5
    assert not got.notes

    class LineByLine:
        def __init__(self):
            lines = io.BytesIO(path.read_bytes())
            self.read = lambda size: lines.readline()

    piped = read_pipe(LineByLine(), Options("csv"), lambda note: None)
    assert [payload for batch in piped for payload in batch] == got.payloads


@pytest.mark.parametrize(
    "content",
    [
        ",a,b\nx,foo,bar\ny,baz,1\n",
        "sensor,,temp\na1,x,ERR\na2,y,21.5\na3,z,22\n",
        "temp\nERR\n3\n4\n",
        "status\nOK\nFAIL\n3\n4\n",
    ],
)
def test_a_first_row_of_words_is_not_taken_for_the_header(read, content):
    with pytest.raises(InputError, match=r"could be the header.*--header-line"):
        read(content)
    assert len(read(content, header_line=1).rows) == content.count("\n") - 1


def test_a_row_of_missing_values_is_no_rule_of_dashes(read):
    assert read("temp\n1\n-\n3\n").rows == [{"temp": 1}, {"temp": None}, {"temp": 3}]
    assert read("a,b\n-,---\n1,2\n--,-\n").rows == [{"a": 1, "b": 2}, {"a": None, "b": None}]


@pytest.mark.parametrize("second", ["wind,temp,site", "site,WIND,temp", "site,temp,rain"])
def test_a_header_that_changes_far_down_names_the_rows_below_it(read, second):
    content = "site,temp,wind\n" + "x,1,2\n" * 200 + second + "\nx,2,1\n"
    assert read(content).rows[200:] == [dict(zip(second.split(","), ["x", 2, 1], strict=True))]
    assert len(read(content, text_columns=("temp", "wind")).rows) == 202


def test_years_can_come_first(read):
    with pytest.raises(InputError, match="--date-order ymd"):
        read("day,n\n24-01-25,1\n")
    assert read("day,n\n24-01-25,1\n", date_order="ymd").rows == [{"day": "2024-01-25", "n": 1}]


def test_repeated_names_make_one_note(read):
    assert len(read("a,a,a,a\n1,2,3,4\n").notes.splitlines()) == 1


def test_two_rows_that_a_power_cut_joined_are_refused(read):
    with pytest.raises(InputError, match="line 3: NUL bytes"):
        read("site,n\nx,1\nEW\0\0\0JFK,3\n")
    assert read("site,n\nx\0\0,1\n").rows == [{"site": "x\0\0", "n": 1}]


@pytest.mark.parametrize("options", [{}, {"header_line": 1}])
def test_a_first_row_with_a_time_of_day_is_data(read, options):
    rows = read("at,a,b\n10:00:00,ERR,ERR\n10:00:01,1,2\n10:00:02,1,2\n", **options).rows
    assert [row["at"] for row in rows] == ["10:00:00", "10:00:01", "10:00:02"]


def test_a_row_with_a_time_of_day_is_no_header(read):
    with pytest.raises(InputError, match="looks like data"):
        read("10:00,open\n10:05,shut\n")
    assert read("meter,00:00,00:30\nA,1,2\n").rows == [{"meter": "A", "00:00": 1, "00:30": 2}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data.csv", "a,b\n1,2\n\x1a", r"line 3: .*has 1, '\\x1a'.*remove"),
        ("data.XLSX", b"PK\3\4\xff", "workbook; save it as CSV"),
        ("data.csv.gz", b"\x1f\x8b", "compressed; unpack it"),
    ],
)
def test_a_refusal_names_what_is_in_the_way(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    "options", [{"delimiter": "\udca7"}, {"encoding": "utf7"}, {"encoding": "unicode_escape"}]
)
def test_a_flag_that_would_let_in_what_is_not_text_is_refused(options):
    with pytest.raises(UsageError):
        Options(**options)


def test_the_word_tab_has_any_letter_case():
    assert Options(delimiter="TAB").delimiter == "\t"


def test_text_columns_may_be_any_iterable(read):
    assert read("a,b\n1,2\n", text_columns=iter(["b"])).rows == [{"a": 1, "b": "2"}]
    assert read("a,b\n1,2\n", text_columns=None).rows == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    "options", [{"delimiter": 9}, {"header_line": "1"}, {"text_columns": [1]}, {"encoding": None}]
)
def test_an_option_of_the_wrong_type_is_wrong_usage(options):
    with pytest.raises(UsageError):
        Options(**options)
