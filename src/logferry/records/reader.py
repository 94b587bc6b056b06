"""What every format of lines does, and the plainest of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from logferry.errors import InputError
from logferry.records.limits import MAX_REJECT_BYTES
from logferry.records.lines import START, Line, Lines
from logferry.records.report import BadLine, Report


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
        self.bad: dict[int, BadLine] | None = None  # by number; None if a bad line is an error

    def scan(self, lines: Lines, *, growing: bool) -> Iterator[Row | None]:
        for line in lines:
            if line is None:
                yield None
                continue
            self.done = line
            if line.text.strip() and not (self.bad and line.number in self.bad):
                try:
                    yield Row(line.number, [self.check(line)])
                except InputError as error:
                    if not self.set_aside(line.number, line.text.encode(), error):
                        raise

    def set_aside(self, number: int, raw: bytes, error: Exception) -> bool:
        """Keep a bad line apart, if that is allowed. Above a table's first row it may be the header."""
        if self.bad is None or len(raw) > MAX_REJECT_BYTES or not self.done.end:
            return False
        self.bad[number] = BadLine(self.report.name, str(error), raw.rstrip(b"\r\n"))
        return True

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
