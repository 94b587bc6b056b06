import pytest

from logferry import Node

from support.commands import Cli


@pytest.fixture
def home(tmp_path):
    """Makes a home, and returns the commands for it."""

    def make(name, follow=None):
        with Node(tmp_path / name) as node:
            if follow:
                node.follow(follow)
        return Cli(tmp_path / name)

    return make
