"""From devices, through a relay and a hub, into Spark: real processes, sockets and files throughout."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logferry import Node

from support.commands import Cli, json_lines, run
from support.needs import PROJECT, program, public_file
from support.spark import shared_spark

STATIONS = {  # rows, rows with a temperature, its mean, rows with a gust; computed with pandas
    "EWR": [8703, 8702, 55.5466, 1802],
    "JFK": [8706, 8706, 54.4722, 1507],
    "LGA": [8706, 8706, 55.7626, 2028],
}


@pytest.fixture(autouse=True)
def java():
    program("java")


def test_three_stations_arrive_through_a_relay(home, tmp_path):
    header, *rows = public_file("data/weather.csv").read_text().splitlines(keepends=True)
    relay, hub, lake = home("relay", follow="weather"), home("hub", follow="weather"), tmp_path / "lake"
    with relay.serving() as server:
        for station in STATIONS:
            device, file = Cli(tmp_path / station), tmp_path / f"{station}.csv"
            device("init", "--join", hub("invite").stdout)
            file.write_text(header + "".join(row for row in rows if row.startswith(station)))
            device("append", "weather", file, *["--batch"] * (station != "JFK"))
            device("sync", server.ticket)
    with hub.serving() as server:
        relay("sync", server.ticket)
    assert hub.json("status")["records"] == len(rows)
    hub("export", lake)
    query = """SELECT data.origin, count(*), count(data.temp), round(avg(data.temp), 4), count(data.wind_gust)
        FROM weather GROUP BY 1"""
    answer = [list(row.values()) for row in json_lines(run("sql", lake, query, "--json").stdout)]
    assert {station: figures for station, *figures in answer} == STATIONS


def test_a_flipped_byte_and_a_copied_home_are_named(tmp_path):
    lake = tmp_path / "lake"
    with Node(tmp_path / "device") as device, Node(tmp_path / "sound") as sound:
        device.log("readings").extend([{"is": "shared"}] * 2)
        sound.log("readings").extend([{"is": "good"}, {"is": "doomed"}, {"is": "good"}])
        sound.export(lake)
    [segment] = (lake / "segments").rglob("*.parquet")
    table = pq.ParquetFile(segment).read()
    flipped = pa.array([data.replace(b"doomed", b"doomee") for data in table["payload"].to_pylist()])
    pq.write_table(table.set_column(table.column_names.index("payload"), "payload", flipped), segment)

    shutil.copytree(tmp_path / "device", tmp_path / "copy")
    for name in ("device", "copy"):
        with Node(tmp_path / f"hub of {name}", listen="127.0.0.1:0") as hub, Node(tmp_path / name) as node:
            hub.follow("readings")
            node.log("readings").extend([{"is": name}] * 2)
            node.sync(hub.ticket)
            hub.export(lake)

    [report] = json_lines(run("audit", lake, "--json", expect=1).stdout)
    findings = {(finding["kind"], finding["author"], finding["seq"]) for finding in report["findings"]}
    assert findings == {("fork", device.id, 3), ("damaged", sound.id, 2)}
    done = run("sql", lake, "SELECT data.is, disputed FROM readings ORDER BY 1", "--json", "--partial")
    rows = [("copy", True), ("device", True), ("good", False), ("shared", False)]
    assert [tuple(row.values()) for row in json_lines(done.stdout)] == sorted(2 * rows)
    assert "2 findings" in done.stderr


def test_the_readmes_python_example(tmp_path, monkeypatch, capsys):
    shared_spark()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec((PROJECT / "README.md").read_text().split("```python\n")[1].split("```")[0], names)
    assert (names["report"].entries, len(names["report"].findings)) == (1, 0)
    assert "21.5|" in capsys.readouterr().out
