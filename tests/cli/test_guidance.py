import re

import pytest
from click.testing import CliRunner

from logferry import Node
from logferry.cli.app import app
from logferry.errors import HomeError
from logferry.node.home.config import Config


def test_help_groups_commands_and_cuts_no_summary():
    text = CliRunner().invoke(app, ["--help"]).output
    first_group = text.split("\n\nMost people need these:\n")[1].split("\n\n")[0]
    assert re.findall(r"^  (\w+)", first_group, re.M) == ["init", "collect", "serve", "status", "sql"]
    assert "...\n" not in text.partition("Options:")[2]
    assert all(f"\n  {name} " in text for name in app.list_commands(None))


def test_a_misspelt_setting_suggests_the_nearest(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(f'version = 1\nnetwork = "{"00" * 32}"\nGosip = true\n')
    with pytest.raises(HomeError, match=r"`Gosip`.*Did you mean `gossip`"):
        Config.load(path)


@pytest.mark.parametrize(
    ("words", "offer"),
    [("ser", "plain,serve"), ("append readings da", "file,da"), ("status --home da", "file,da")],
)
def test_the_shell_completes_commands_and_paths(words, offer):
    env = {
        "_LOGFERRY_COMPLETE": "bash_complete",
        "COMP_WORDS": f"logferry {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert CliRunner().invoke(app, env=env, prog_name="logferry").output.split() == [offer]


def test_a_misspelt_command_suggests_the_nearest():
    done = CliRunner().invoke(app, ["apend", "readings"])
    assert done.exit_code == 2 and "Did you mean one of: 'append'" in done.output


@pytest.mark.parametrize("command", [[], ["sync"]])
def test_h_is_short_for_help(command):
    short, long = (CliRunner().invoke(app, [*command, flag]) for flag in ("-h", "--help"))
    assert (short.exit_code, short.output) == (0, long.output)


def test_cat_says_when_a_topic_has_no_log_here(tmp_path):
    with Node(tmp_path) as node:
        node.log("readings").append("one")
    wrong, right = (invoke(tmp_path, "cat", topic) for topic in ("reading", "readings"))
    assert wrong.stdout == "" and "holds no log of reading;" in wrong.stderr
    assert (right.stdout, right.stderr) == ("one\n", "")


def test_invite_warns_of_a_ticket_that_no_other_machine_can_use(tmp_path):
    Node(tmp_path).close()
    assert "127.0.0.1:7654, which only this machine can reach" in invoke(tmp_path, "invite").stderr
    assert invoke(tmp_path, "invite", "--advertise", "127.0.0.1:7654").stderr == ""


def invoke(home, *arguments):
    done = CliRunner().invoke(app, [*arguments, "--home", str(home)])
    assert done.exit_code == 0, done.output
    return done


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('home_quota = "0.5"', "such as 500kB"),
        ('home_quota = "1.000"', "such as 500kB"),
        ("home_quota = 20GB", "line 3.*straight quotes"),
        ("leaf = True", "line 3.*lower case"),
        ("peers = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistyped_setting_is_refused_with_advice(tmp_path, line, message):
    path = tmp_path / "config.toml"
    path.write_text(f'version = 1\nnetwork = "{"00" * 32}"\n{line}\n')
    with pytest.raises(HomeError, match=message):
        Config.load(path)


@pytest.mark.parametrize("words", ["serve --export-every nan", "audit lake --every nan"])
def test_an_interval_must_be_a_number(tmp_path, words):
    done = CliRunner().invoke(app, [*words.split(), "--home", str(tmp_path)])
    assert done.exit_code == 2 and "Invalid value" in done.output


def test_every_size_may_have_a_unit(home):
    node = home("node")
    node("follow", "readings", "--max-payload", "64kB")
    assert node.json("status")["follows"][0]["max_payload"] == 64_000


def test_a_second_schema_for_a_topic_does_not_replace_the_first(tmp_path):
    schemas = ["--schema", "readings=a int", "--schema", "readings=b int"]
    done = CliRunner().invoke(app, ["sql", str(tmp_path), "SELECT 1", *schemas])
    assert "--schema names 'readings' twice" in str(done.exception)
