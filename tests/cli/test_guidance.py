import pytest
from click.testing import CliRunner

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
