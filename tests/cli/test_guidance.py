import pytest
from click.testing import CliRunner

from logferry import Node
from logferry.cli.app import app
from logferry.errors import HomeError
from logferry.node.config import Config


def test_help_groups_commands_and_cuts_no_summary():
    text = CliRunner().invoke(app, ["--help"]).output
    assert "\nLinks:\n  serve " in text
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
