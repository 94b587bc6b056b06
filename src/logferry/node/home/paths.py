"""Paths as users type them."""

import os
from pathlib import Path

from logferry.errors import UsageError


def typed_path(path: str | os.PathLike[str]) -> Path:
    """As in a shell, `~name` stays as it is where there is no such user."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"the name of a file or folder is a path, not {type(path).__name__}")
    text = os.fspath(path)
    if not text:  # as an unset variable leaves it; `Path` would make it the current folder
        raise UsageError("the path is empty")
    if "\0" in text:
        raise UsageError(f"{text!r} is no path: it holds a NUL character")
    expanded = Path(os.path.expanduser(text))
    if expanded.parts[:1] == ("~",) and text.startswith("~"):
        raise UsageError(f"this user has no home folder for the ~ in {text}; set HOME, or give a whole path")
    return expanded
