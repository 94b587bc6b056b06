from functools import partial

import pytest

from logferry.protocols.bamboo import Setup

from support.bamboo_wire import FEEDS, Script


@pytest.fixture(params=FEEDS)
def script(request):
    """Makes scripted peers. Each test runs once for each way of feeding the session."""
    return partial(Script, request.param)


@pytest.fixture(params=FEEDS[:3])
def verifying(request):
    """The same, for what only a session that checks signatures and hashes can notice."""
    return partial(Script, request.param)


@pytest.fixture
def greedy():
    return {"setup": Setup(True, True), "their_setup": "03 00 00"}
