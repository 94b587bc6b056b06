"""Files as data loggers write them."""

import json
import random
import tracemalloc
from types import SimpleNamespace

import orjson
import pytest

from logferry.errors import InputError

from support.stations import Cron


@pytest.fixture
def grow(tmp_path):
    """Add text to a file, and take what is new."""
    cron = Cron(tmp_path / "grown.csv")

    def grow(text, **options):
        with cron.path.open("a") as file:
            file.write(text)
        return SimpleNamespace(rows=cron.run(**options))

    return grow


@pytest.mark.parametrize("above", [1, 3, 90, 200])
@pytest.mark.parametrize("names", ["n,volts,amps,rh", "n,watts,ohms", "amps,volts,n", "n,volts"])
def test_rows_get_the_names_of_their_own_header(read, grow, above, names):
    second = {name: place for place, name in enumerate(names.split(","))}
    upper = "n,volts,amps\n" + "1,2.5,3\n" * above
    lower = names + "\n" + (",".join(map(str, second.values())) + "\n") * 100
    rows = [{"n": 1, "volts": 2.5, "amps": 3}] * above + [second] * 100
    assert read(upper + lower).rows == rows
    assert grow(upper).rows + grow(lower[: len(names) + 1]).rows + grow(lower[len(names) + 1 :]).rows == rows


def test_a_second_header_may_bring_its_units(read):
    rows = read("n,t\n,°C\n1,2\nn,t,p\n,°C,hPa\n3,4,5\nn,t\n6,7\n").rows
    assert rows == [{"n": 1, "t": 2}, {"n": 3, "t": 4, "p": 5}, {"n": 6, "t": 7}]


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,2\n3,4\nx,y,z\n" + "5,6,7\n" * 9,
        "1,2\nx,y,z\n" + "5,6,7\n" * 9,
        "a,b\nmast,2\nmast,4\nx,y,z\n" + "5,6,7\n" * 9,
        "a,b\n" + "1,2\n" * 200 + "x,y\n3,4\n",
    ],
    ids=range(4),
)
def test_a_header_with_no_name_in_common_neither_hides_rows_nor_is_one(read, content):
    with pytest.raises(InputError, match=r"like data|words stand"):
        read(content)


@pytest.mark.parametrize("day", ["24-Jan-25", "24 January 25", "24/jan/25"])
def test_years_come_first_before_a_named_month_too(read, day):
    assert read(f"d,n\n{day} 6:00,1\n", date_order="ymd").rows[0]["d"] == "2024-01-25T06:00:00"
    assert read("d,n\n24-Jan-2025,1\n", date_order="ymd").rows[0]["d"] == "2025-01-24"


def test_a_time_needs_no_padding(read):
    assert read("at,n\n2023/7/4 8:3:9,1\n").rows[0]["at"] == "2023-07-04T08:03:09"


@pytest.mark.parametrize("cut", range(1, 5))
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("ERR ERR 1.5 2", ["ERR", "ERR", 1.5, 2]),
        ("1.5 E04 OPEN 2", [1.5, "E04", "OPEN", 2]),
        ("270 180 090 005", [270, 180, 90, 5]),
        ("north south east 12", ["north", "south", "east", "12"]),
    ],
)
def test_odd_readings_leave_a_column_its_type_wherever_a_batch_ends(grow, cells, values, cut):
    lines = [f"1,{cell}\n" for cell in cells.split()]
    rows = grow("n,x\n" + "".join(lines[:cut])).rows + grow("".join(lines[cut:])).rows
    assert [row["x"] for row in rows] == values


def test_a_loggers_own_marker(read):
    content = "n,swell,gust\n1,0.7,-999\n2,XX,3\n3,XX,4\n"
    assert "--missing 'XX'" in read(content).notes
    got = read(content, missing=["xx", "-999"])
    assert [(row["swell"], row["gust"]) for row in got.rows] == [(0.7, None), (None, 3), (None, 4)]
    assert not got.notes


def test_numbers_with_a_unit(read, grow):
    content = "n,cell,rh\n1,3.7 V,41%\n2,12.0 V,9%\n"
    assert "--number 'cell'" in read(content).notes
    flags = {"number_columns": ["cell", "RH"]}
    assert [(row["cell"], row["rh"]) for row in grow(content, **flags).rows] == [(3.7, 41), (12.0, 9)]
    assert grow("3,900 mV,0050\n", **flags).rows == [{"n": 3, "cell": "900 mV", "rh": 50}]


def test_a_column_that_began_as_text_can_be_made_numbers(grow):
    assert grow("n,x\n1,090\n").rows[0]["x"] == "090"
    assert grow("2,045\n", number_columns=["x"]).rows[0]["x"] == 45


@pytest.mark.parametrize("name", ["dir", "WindDir", "wind_direction", "Bearing (deg)", "hour"])
def test_a_bearing_is_a_number_though_its_first_batch_has_only_090(grow, name):
    rows = grow(f"n,{name}\n1,090\n").rows + grow("2,270\n").rows
    assert [row[name] for row in rows] == [90, 270]


def test_names_on_two_lines_are_joined(read):
    header = "\tHi\tLow\tWind\nDay\tTemp\tTemp\tRun\n"
    content = header + "1\t7.5\t2.5\t30\n" + header + "1\t7.5\t2.5\t30\n"
    assert "--format csv" in read(content, "a.txt").notes
    rows = read(content, "a.txt", format="csv").rows
    assert rows == [{"Day": 1, "Hi Temp": 7.5, "Low Temp": 2.5, "Wind Run": 30}] * 2


def test_a_table_with_no_header_can_be_given_names(read):
    content = "east,4.5,\nwest,,\n"
    assert read(content, header_line=0).rows[1] == {"column_1": "west", "column_2": None}
    assert read(content, header_line=0, names="site,t").rows[0] == {"site": "east", "t": 4.5}
    assert read("a,b\n1,2\na,b\n", names=["x", "y"]).rows == [{"x": 1, "y": 2}]
    with pytest.raises(InputError, match="--names has 3"):
        read("a,b\n1,2\n", names="x,y,z")


def test_campbells_tables_need_no_flag(read):
    header = '"TOA5","Mast","CR6","77"\n"TIMESTAMP","RECORD","T"\n"TS","RN","Deg C"\n"","","Avg"\n'
    got = read(f'{header}"2023-07-04 08:00:00",0,"NAN"\n{header}"2023-07-04 08:10:00",1,3.5\n', "a.dat")
    assert [(row["RECORD"], row["T"]) for row in got.rows] == [(0, None), (1, 3.5)]


@pytest.mark.parametrize("indent", [None, 1])
def test_pythons_nan_is_null(read, indent):
    text = json.dumps({"a": float("nan"), "b": [float("-inf"), 1.5], "c": 'x": NaN'}, indent=indent)
    got = read(text, "a.json")
    assert got.rows == [{"a": None, "b": [None, 1.5], "c": 'x": NaN'}]
    assert "null" in got.notes


def test_a_long_line_of_small_items_takes_a_small_multiple_of_its_size(read):
    line = b'{"a":[' + b"{}," * 100_000 + b"{}]}"
    tracemalloc.start()
    payloads = read(line, "a.jsonl").payloads
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert payloads == [line]
    assert peak < 15 * len(line)


def test_a_long_line_is_judged_as_a_parser_judges_it_whole(read):
    chance = random.Random(1)
    whole = '{"a":[' + '{"b":[1,"],\\"",{}],"c":{"d":[]}},' * 4000 + "0]}"
    outcomes = set()
    for _ in range(20):
        at = chance.randrange(len(whole))
        line = (
            whole[:at] + chance.choice(["", " ", ",", "]", "}", '"', "1"]) + whole[at + chance.randrange(2) :]
        )
        try:
            orjson.loads(line)
        except orjson.JSONDecodeError:
            outcomes.add("bad")
            with pytest.raises(InputError, match="line 2"):
                read("1\n" + line, "a.jsonl")
        else:
            outcomes.add("good")
            assert read("1\n" + line, "a.jsonl").payloads[1] == line.encode()
    assert outcomes == {"good", "bad"}


def test_what_is_past_a_limit_is_refused_before_the_rest_is_read(read):
    with pytest.raises(InputError, match=r"line 3.*100,000 lines"):
        read(b'a,b\n1,2\n3,"x\n' + b"4,5\n" * 100_001 + b"\xff\n")
    with pytest.raises(InputError, match="document is larger"):
        read(b"[\n1,\n\xff\n" + b"1,\n" * 6_000_000, "a.json")
