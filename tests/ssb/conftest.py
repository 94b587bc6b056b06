from contextlib import ExitStack

import pytest

from logferry import Node

from support.ssb_peers import CAP


@pytest.fixture
def nodes(tmp_path):
    """Opens the node of that name, listening for SSB peers."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(Node(tmp_path / name, ssb="127.0.0.1:0", ssb_cap=CAP))
