from contextlib import ExitStack

import pytest

from logferry import Node


@pytest.fixture
def node(tmp_path):
    """Opens the node of that name."""
    with ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(Node(tmp_path / name, **options))
