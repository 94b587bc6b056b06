"""Checks of the public calls' arguments, for callers that no type checker has seen."""

from contextlib import suppress
from typing import SupportsFloat, SupportsInt

from logferry.errors import UsageError


def as_int(value: object, name: str) -> int:
    """SQLite would bind one of NumPy's integers as bytes, which compare above every number."""
    if isinstance(value, SupportsInt) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError, TypeError):
            if (number := int(value)) == value:
                return number
    raise UsageError(f"`{name}` is a whole number, not {value!r:.80}")


def as_optional_int(value: object, name: str) -> int | None:
    return None if value is None else as_int(value, name)


def as_float(value: object, name: str) -> float:
    if isinstance(value, SupportsFloat) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError, TypeError):
            return float(value)
    raise UsageError(f"`{name}` is a number, not {type(value).__name__}")


def as_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{what} is text, not {type(value).__name__}")
    return value


def check_names(topic: object, author: object) -> None:
    """Either may be None."""
    for value, what in ((topic, "a topic"), (author, "an author's key")):
        if value is not None:
            as_text(value, what)
