"""Arguments in the wrong place."""

import os

import pytest


@pytest.mark.parametrize(
    ("command", "code"),
    [(["block"], 2), (["follow"], 2), (["serve", "--listen"], 2), (["import"], 1), (["init"], 2)],
)
def test_no_error_quotes_a_secret(home, command, code):
    edge = home("edge")
    for secret in (edge.json("invite")["ticket"], (edge.home / "key").read_text().strip()):
        said = edge(*command, secret, expect=code).stderr
        assert secret[:10] in said
        assert secret[55:75] not in said


@pytest.mark.parametrize("command", [["bundle", "-"], ["prove", "readings", "1", "--out", "-"]])
def test_a_dash_is_not_taken_for_a_files_name(home, tmp_path, command):
    edge = home("edge")
    edge("append", "readings", input="{}\n")
    assert "standard output" in edge(*command, expect=2, cwd=tmp_path).stderr
    assert os.listdir(tmp_path) == ["edge"]
