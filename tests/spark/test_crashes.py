"""The short form of benchmarks/crashes.py."""

from support.commands import json_lines
from support.crashes import KINDS, QUERY, Crashes
from support.spark import in_process


def test_kills_lose_nothing_fork_nothing_and_double_nothing(spark, tmp_path):
    crashes = Crashes(tmp_path, seed=1)
    crashes.run(kills=12)
    assert crashes.kills == dict.fromkeys(KINDS, 3)
    crashes.assert_all_agree(json_lines(in_process("sql", crashes.lake, QUERY, "--json")))
