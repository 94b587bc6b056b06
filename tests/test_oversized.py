"""Input past each limit is refused, in a process that has no memory to take it in."""

import json
import os
import subprocess
import sys

from support.needs import PROJECT
from support.oversized import CASES


def test_input_past_each_limit_is_refused_under_a_memory_cap(tmp_path):
    # Each thread's own arena would take 64 MiB of the address space.
    environment = os.environ | {"PYTHONPATH": str(PROJECT / "tests"), "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-m", "support.oversized", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    said = dict(map(json.loads, done.stdout.splitlines()))
    assert said.keys() == CASES.keys()
    assert {name: text for name, text in said.items() if CASES[name][0] not in text} == {}
