"""docs/spec/bamboo.md tells the truth."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from logferry.protocols import bamboo

from support.needs import PROJECT

MANUAL = (PROJECT / "docs/spec/bamboo.md").read_text()
TESTS = {
    node.name: ast.unparse(node)
    for path in Path(__file__).parent.glob("test_*.py")
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.FunctionDef)
}


def rows(heading):
    section = MANUAL.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\| .*", section)][
        1:
    ]


def named_tests(text):
    return re.findall(r"`(test_\w+)`", text)


def test_the_example_runs():
    example = re.search(r"(?s)```python\n(.*?)```", MANUAL)[1]
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("b'record 23'\n", "")


def test_every_named_test_exists():
    assert set(named_tests(MANUAL)) - set(TESTS) == set()
    assert all(named_tests(row[-1]) for part in ("Messages", "Behaviour", "Invariants") for row in rows(part))


@pytest.mark.parametrize("channel", ["control", "data"])
def test_every_first_byte_has_one_row(channel):
    spans = [span.split("-") for row in rows("Messages") if row[0] == channel for span in row[1].split(", ")]
    assert sorted(byte for span in spans for byte in range(int(span[0]), int(span[-1]) + 1)) == list(
        range(256)
    )


def test_every_rule_in_the_code_has_a_row_whose_tests_expect_it():
    sources = "".join(path.read_text() for path in Path(bamboo.__file__).parent.glob("*.py"))
    raised = set(re.findall(r'(?:Violation\(\s*|return )"([a-z]+(?:-[a-z]+)+)"', sources))
    listed = {row[2].strip("`") for row in rows("Invariants")}
    assert {rule for rule in raised ^ listed if not rule.startswith("lzfoo-")} == set()
    for *_, rule, tests in rows("Invariants"):
        assert all(repr(rule.strip("`")) in TESTS[name] for name in named_tests(tests)), rule
