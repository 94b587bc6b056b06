"""Files that release 0.1.0 had begun to read."""

import os

import pytest

from logferry import Node

from support import released


@pytest.mark.parametrize("change", ["grown", "rotated", "trimmed"])
def test_an_upgraded_station_goes_on_where_new_had_stopped(tmp_path, change):
    def rows(first, last):
        return "".join(f"{n},reading {n},{n + 9}/02/2024\n" for n in range(first, last))

    (tmp_path / "a.csv.2").write_text("n,text,day\n" + rows(-5, -1))
    os.utime(tmp_path / "a.csv.2", (1, 1))
    (file := tmp_path / "a.csv").write_text("n,text,day\n" + rows(0, 10))
    (old := released.OldCli(tmp_path / "station", released.unpack(tmp_path)))("init")
    old("append", "readings", file, "--new")
    file.write_text("n,text,day\n" + rows(5 * (change == "trimmed"), 12))
    if change == "rotated":
        file.rename(tmp_path / "a.csv.1")
    with Node(tmp_path / "station") as node:
        node.collect("readings", file, once=True)
        assert [record.data["n"] for record in node.read("readings")] == list(range(12))
