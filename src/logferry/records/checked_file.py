"""Two passes over a file's lines: one to check and count its records, and one to encode them."""

from collections.abc import Iterator
from itertools import islice

from logferry.records.lines import START
from logferry.records.open_file import OpenFile
from logferry.records.reader import Reader, Row


class CheckedFile:
    """The records of one file. Making one is the first pass."""

    def __init__(self, source: OpenFile, reader: Reader, encoding: str) -> None:
        self.source = source
        self.reader = reader
        self.splitter = source.splitter(encoding)
        self.total = 0
        last = None
        for record in self._records():
            if last:
                reader.learn(last)
            last = record
            self.total += 1
        if last and reader.is_footer(last):
            self.total -= 1
        elif last:
            reader.learn(last)
        if doubt := reader.settle():
            raise doubt[1]

    def _records(self) -> Iterator[Row]:
        lines = self.splitter.lines(self.source.chunks(), START, growing=False)
        return filter(None, self.reader.scan(lines, growing=False))

    def __iter__(self) -> Iterator[bytes]:
        self.reader.is_second_pass = True
        return map(self.reader.encode, islice(self._records(), self.total)) if self.total else iter(())
