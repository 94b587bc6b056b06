"""Two passes over a file's lines: one to check and count its records, and one to encode them."""

from collections.abc import Iterator
from itertools import islice

from logferry.errors import InputError
from logferry.records.lines import Line
from logferry.records.reader import Reader, Row
from logferry.records.source import Source


class Part:
    """The records of one file after a given line. Making one is the first pass."""

    def __init__(self, source: Source, reader: Reader, encoding: str, after: Line, *, growing: bool) -> None:
        self.source = source
        self.reader = reader
        self.splitter = source.splitter(encoding)
        self.splitter.set_aside = reader.set_aside
        self._after = reader.done = after
        self._growing = growing
        self.total = 0
        last = None
        for record in self._records():
            if last:
                reader.learn(last)
            last = record
            self.total += 1
        if last and not growing and reader.is_footer(last):
            self.total -= 1
        elif last:
            reader.learn(last)
        if reader.bad and not after.end and len(reader.bad) > self.total:  # a flag is missing
            raise InputError(next(iter(reader.bad.values())).error)
        if doubt := reader.settle():
            raise doubt[1]

    def _records(self) -> Iterator[Row]:
        lines = self.splitter.lines(self.source.chunks(self._after.end), self._after, growing=self._growing)
        return filter(None, self.reader.scan(lines, growing=self._growing))

    def __iter__(self) -> Iterator[bytes]:
        self.reader.is_second_pass = True
        return map(self.reader.encode, islice(self._records(), self.total)) if self.total else iter(())
