"""The four commands, as real processes."""

import json
import os
import subprocess
import sys

import pytest

from support.carrying import flipped


@pytest.fixture
def run(tmp_path):
    def command(line, code=0):
        done = subprocess.run(
            [sys.executable, "-m", "logferry", *line.split()],
            cwd=tmp_path,
            env=os.environ | {"LOGFERRY_HOME": str(tmp_path / "no-home")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in line else done.stdout, done.stderr

    return command


@pytest.fixture
def edge(node):
    edge = node("edge")
    edge.log("readings").extend({"n": n} for n in range(1, 11))
    edge.log("other").append("left out")
    return edge


def test_bundle_and_import(run, edge, node, tmp_path):
    node("hub")
    assert "wrote 10 entries of 1 log" in run("bundle b --topic readings --home edge")[0]
    data = (tmp_path / "b").read_bytes()
    (tmp_path / "cut").write_bytes(data[: data.index(b'{"n":7}')])
    result, warnings = run("import cut --home hub --json", code=1)
    assert (result["stored"], result["duplicate"], result["invalid"]) == (6, 0, 4)
    assert "entries 8-10: it is damaged or cut off" in warnings
    said, warned = run("import b --home hub")
    assert said.startswith("stored 4 entries; 6 held already, 0 invalid; took the receipt of ") and not warned
    assert "cannot read nothing: No such file" in run("import nothing --home hub", code=1)[1]
    assert "is not a key" in run("bundle b --for hub --home edge", code=2)[1]


def test_prove_and_verify(run, edge, tmp_path):
    assert f"entry 7 of readings by {edge.id}" in run("prove readings 7 --out p --home edge")[0]
    result, _ = run(f"verify p --author {edge.id} --json")
    assert (result["valid"], result["seq"], result["data"]) == (True, 7, {"n": 7})
    (tmp_path / "p").write_bytes(flipped((tmp_path / "p").read_bytes(), 150))
    assert run("verify p --json", code=1)[0] == {
        "valid": False,
        "problem": "the signature of entry 1 is wrong",
    }
    assert not (tmp_path / "no-home").exists()
