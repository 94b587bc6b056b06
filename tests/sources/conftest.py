import pytest

from logferry import Node


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "home") as node:
        yield node
