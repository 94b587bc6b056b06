"""The short form of the power cuts in benchmarks/crashes.py."""

import sys

import pytest

from support.power import PowerCuts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds a flushed file's name in /proc")


def test_losing_unflushed_writes_loses_nothing_acknowledged_and_forks_nothing(tmp_path):
    cuts = PowerCuts(tmp_path, seed=1, is_lying=False)
    assert cuts.run(10)["forks"] == [] and set(cuts.cuts) == {"device", "hub"}


def test_losing_flushed_writes_too_loses_nothing_that_survived(tmp_path):
    assert PowerCuts(tmp_path, seed=1, is_lying=True).run(16)["forks"]


def test_a_node_that_never_flushed_would_be_caught(tmp_path):
    with pytest.raises(AssertionError, match="an acknowledged record is lost"):
        PowerCuts(tmp_path, seed=1, is_lying=False, flushes=False).run(16)
