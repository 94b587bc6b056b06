"""What every format of lines does, and the plainest of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from logferry.errors import InputError
from logferry.records.lines import START, Line, Lines
from logferry.records.report import Report


class Row(NamedTuple):
    """One record, as its file has it."""

    number: int  # of its first line
    fields: list[str]


class Reader:
    """One record a line.

    A driver calls `learn` on each record of a file (or of a pipe's batch), then `settle`, then `encode`.
    """

    def __init__(self, report: Report) -> None:
        self.report = report
        self.start = 0  # offset at which records begin
        self.done: Line = START  # the last line that needs no second look
        self.is_second_pass = False  # over the same bytes, which have been checked
        self.waiting: str | None = None  # why lines after `done` were left

    def scan(self, lines: Lines, *, growing: bool) -> Iterator[Row | None]:
        for line in lines:
            if line is None:
                yield None
                continue
            self.done = line
            if line.text.strip():
                yield Row(line.number, [self.check(line)])

    def check(self, line: Line) -> str:
        return line.text.rstrip("\r\n")

    def is_footer(self, last: Row) -> bool:
        return False

    def learn(self, record: Row) -> None:
        """Only tables have anything to learn."""

    def settle(self) -> tuple[int, InputError] | None:
        """Fix what was learned. Gives the first line that can still be read in two ways."""
        return None

    def encode(self, record: Row) -> bytes:
        return record.fields[0].encode()

    def memory(self) -> dict[str, Any] | None:
        """What a later run needs in order to read further lines in the same way."""
        return None
