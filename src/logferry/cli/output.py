"""Results go to standard output; progress and warnings go to standard error."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import orjson

_QUIET_SECONDS = 0.5  # quick work shows no bar, and never pays for importing one
_LOG_EVERY_SECONDS = 5.0


def printable(text: str) -> str:
    """Text from users and peers must not steer the terminal."""
    if text.isprintable():
        return text
    from logferry.formats.text import escape_controls

    return escape_controls(text)


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(printable(orjson.dumps(value).decode()).encode() + b"\n")  # UTF-8 in any locale
    sys.stdout.flush()


def write_line(data: bytes) -> None:
    """Exact into a file or pipe; made harmless on a terminal."""
    if sys.stdout.isatty():
        data = printable(data.decode(errors="backslashreplace")).encode()
    sys.stdout.buffer.write(data + b"\n")


def report(as_json: bool, result: object, text: str) -> None:
    if as_json:
        print_json(result)
    else:
        print(printable(text), flush=True)


def warn(text: str) -> None:
    with dispensable(sys.stderr, OSError):
        print(f"logferry: {printable(text)}", file=sys.stderr, flush=True)


class TextLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())
        if record.exc_info:
            for line in logging.Formatter().formatException(record.exc_info).split("\n"):
                warn(f"  {line}")  # set in, so that a peer's text in it cannot pass for a message


@contextmanager
def dispensable(stream: TextIO, failure: type[OSError] = BrokenPipeError) -> Iterator[None]:
    """For output whose loss is no failure, as when a reader such as `head` has had enough."""
    try:
        yield
    except failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or the flush at exit fails too


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plain aligned columns, never wrapped or cut, so that keys can be copied and lines can be searched."""
    from rich.cells import cell_len

    lines = [[printable("" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


@contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Yields a function that takes how much is done, the total, and perhaps a remark."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_QUIET_SECONDS if on_terminal else _LOG_EVERY_SECONDS)
    move_bar: Callable[[int, int, str], None] | None = None

    def update(done: int, total: int, remark: str = "") -> None:
        nonlocal due, move_bar
        if time.monotonic() < due:
            return
        if on_terminal:
            move_bar = move_bar or stack.enter_context(_bar(label))
            move_bar(done, total, remark)
        else:
            due = time.monotonic() + _LOG_EVERY_SECONDS
            warn(f"{label}: {done:,} of {total:,}" + (f" ({remark})" if remark else ""))

    with ExitStack() as stack:
        yield update


@contextmanager
def _bar(label: str) -> Iterator[Callable[[int, int, str], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[remark]}"))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, remark="")
        yield lambda done, total, remark: bar.update(task, completed=done, total=total, remark=remark)
