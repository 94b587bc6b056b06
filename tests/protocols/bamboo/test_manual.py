"""docs/spec/bamboo.md tells the truth."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from logferry.protocols import bamboo

from support.needs import PROJECT

MANUAL = (PROJECT / "docs/spec/bamboo.md").read_text()
TESTS = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))


def rows(heading):
    section = MANUAL.partition(f"## {heading}\n")[2].partition("\n#")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\| .*", section)][
        1:
    ]


def test_the_example_runs():
    example = re.search(r"(?s)```python\n(.*?)```", MANUAL)[1]
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("b'record 23'\n", "")


@pytest.mark.parametrize("channel", ["control", "data"])
def test_every_first_byte_has_one_row(channel):
    spans = [
        span.split("-") for row in rows("First bytes") if row[0] == channel for span in row[1].split(", ")
    ]
    assert sorted(byte for span in spans for byte in range(int(span[0]), int(span[-1]) + 1)) == list(
        range(256)
    )


def test_every_rule_in_the_code_has_a_row_and_a_test():
    sources = "".join(path.read_text() for path in Path(bamboo.__file__).parent.glob("*.py"))
    raised = set(re.findall(r'(?:Violation\(\s*|return )"([a-z]+(?:-[a-z]+)+)"', sources))
    listed = {row[2].strip("`") for row in rows("Invariants")}
    assert {rule for rule in raised ^ listed if not rule.startswith("lzfoo-")} == set()
    assert {rule for rule in listed if f'"{rule}"' not in TESTS} == set()
