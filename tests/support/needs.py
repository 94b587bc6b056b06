"""What some tests need beyond Python. Without it they skip with a reason; in CI they fail."""

import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip: {reason}")
    pytest.skip(reason)


def public_file(name):
    """A third party's test file. These are not part of the project; see CONTRIBUTING.md."""
    path = Path(os.environ.get("LOGFERRY_TEST_DATA", PROJECT.parent / "shared"), name)
    if not path.exists():
        lacking(f"the public test file {name} is absent (set LOGFERRY_TEST_DATA)")
    return path


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")
