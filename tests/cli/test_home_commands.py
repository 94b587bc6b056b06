import json
import os
import pty
import stat
import subprocess

import pytest

from support.commands import COMMAND, Cli, json_lines, run


def test_init_makes_a_private_key_and_never_replaces_it(tmp_path):
    cli = Cli(tmp_path / "a b" / "home")
    made = cli.json("init")
    assert stat.S_IMODE((cli.home / "key").stat().st_mode) == 0o600
    assert "a home already" in cli("init", expect=1).stderr
    assert cli("id").stdout.strip() == made["id"]
    assert run("id", env=os.environ | {"LOGFERRY_HOME": str(cli.home)}).stdout.strip() == made["id"]


def test_a_command_without_a_home_says_how_to_make_one(tmp_path):
    assert "logferry init" in Cli(tmp_path / "none")("status", expect=1).stderr
    assert not (tmp_path / "none").exists()


def test_a_csv_file_comes_back_as_json_in_order(home, tmp_path):
    cli, file = home("device"), tmp_path / "in.csv"
    file.write_text("id,celsius\n007,21.5\n008,NA\n009,3\n")
    assert json_lines(cli("append", "readings", file, "--dry-run").stdout)[0] == {
        "id": "007",
        "celsius": 21.5,
    }
    assert cli.json("status")["entries"] == 0
    assert cli.json("append", "readings", file) == {"appended": 3}
    [entry] = json_lines(cli("cat", "readings", "--from", 2, "--to", 2, "--json").stdout)
    assert (entry["seq"], entry["data"]) == (2, {"id": "008", "celsius": None})
    assert (entry["author"], len(entry["hash"])) == (cli.json("id")["id"], 128)


def test_a_file_with_a_bad_line_adds_nothing(home, tmp_path):
    cli, file = home("device"), tmp_path / "in.jsonl"
    file.write_text('{"n": 1}\n' * 5000 + '{"n": \n')
    assert "line 5001" in cli("append", "readings", file, expect=1).stderr.replace(",", "")
    assert cli.json("status")["entries"] == 0


def test_a_raw_file_comes_back_byte_for_byte(home, tmp_path):
    cli, file = home("device"), tmp_path / "photo.bin"
    file.write_bytes(bytes(range(256)) * 5000)
    cli("append", "photos", file, "--format", "raw")
    assert subprocess.check_output([*COMMAND, "cat", "--raw", "--home", cli.home]) == file.read_bytes()


def test_a_pipe_is_appended_as_it_arrives(home):
    cli = home("device")
    with (
        cli.start("cat", "--follow") as reader,
        cli.start("append", "readings", "--format", "jsonl", "--json", stdin=subprocess.PIPE) as writer,
    ):
        for number in range(3):
            print(json.dumps({"n": number}), file=writer.stdin, flush=True)
            assert json.loads(reader.stdout.readline()) == {"n": number}
        assert json.loads(writer.communicate()[0]) == {"appended": 3}


def test_a_payload_cannot_steer_the_terminal(home):
    cli = home("device")
    cli("append", "notes", "--format", "lines", input="\x1b[2Jgone\n")
    terminal, device = pty.openpty()
    subprocess.run([*COMMAND, "cat", "--home", cli.home], stdout=device, check=True)
    assert os.read(terminal, 100).strip() == rb"\u001b[2Jgone"
    os.close(terminal)
    os.close(device)


def test_forget_asks_first(home):
    cli = home("device")
    cli("append", "notes", "--format", "lines", input="one\ntwo\nthree\n")
    assert "--yes" in cli("forget", "notes", input="", expect=2).stderr
    assert "3 records" in cli("forget", "notes", input="n\n", expect=1).stderr
    assert cli.json("forget", "notes", "--to", 2, input="y\n") == {"forgotten": 2}
    assert cli("cat").stdout == "three\n"


def test_an_ended_log_goes_on_in_its_next_generation(home):
    cli = home("device")
    cli("append", "notes", "--format", "lines", input="one\n")
    assert cli.json("end", "notes", "--yes") == {"seq": 2}
    cli("append", "notes", "--format", "lines", input="two\n")
    logs = cli.json("status")["logs"]
    assert [(log["generation"], log["ended"]) for log in logs] == [(0, True), (1, False)]
    assert "notes (generation 1)" in cli("status").stdout


def test_unfollow_names_a_wider_follow(home):
    cli = home("hub", follow="readings")
    cli("follow", "--all", "--tail", 5)
    assert "still follows every topic" in cli("unfollow", "readings").stderr
    assert cli.json("status")["follows"] == [{"topic": None, "author": None, "tail": 5, "max_payload": None}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["append", "Readings"], "not a topic"),
        (["append", "entries"], "SQL tables"),
        (["append", "readings", "--new"], "needs a file"),
        (["follow"], "name a topic"),
        (["follow", "--author", "abc"], "64 hex digits"),
        (["cat", "--from", 5, "--to", 2], "no range"),
        (["init", "--leaf"], "needs --join"),
        (["sync"], "knows no peer"),
        (["serve", "--listen", "nowhere"], "HOST:PORT"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(home, arguments, cause):
    assert cause in home("node")(*arguments, input="", expect=2).stderr
