"""A file in two passes: the first checks all of it, the second makes its payloads."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Self

from logferry.records.checked_file import CheckedFile
from logferry.records.jsonl import JsonFile, JsonLines
from logferry.records.open_file import OpenFile, spool
from logferry.records.options import EXTENSIONS, Format, Options
from logferry.records.reader import Reader
from logferry.records.report import Report

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def make_reader(
    form: Format,
    options: Options,
    report: Report,
    memory: dict[str, Any] | None = None,
    resumed: bool = False,
) -> Reader:
    if form == "csv":
        from logferry.records.table import Table  # compiles many patterns

        return Table(options, report, memory, resumed)
    return JsonLines(report) if form == "jsonl" else Reader(report)


def format_of(path: Path, options: Options, report: Report, default: Format | None = None) -> Format:
    form = options.choose_format(EXTENSIONS.get(path.suffix.lower(), default))
    if options.format is None and form in (None, "lines") and path.is_file():
        with report.reading(), path.open("rb") as file:
            opening = file.read(4096)
        if form is None and opening.startswith((b'"TOA5",', b"TOA5,")):
            return "csv"
        lines = opening.splitlines()[:-1]
        counts = ({line.count(mark) for line in lines} for mark in b"\t;,")
        if form and len(lines) > 2 and any(len(each) == 1 and min(each) > 1 for each in counts):
            report.note(None, "looks like a table, which --format csv reads; --format lines ends this note")
    if form is None and path.suffix.lower() in _WORKBOOKS:
        raise report.refusal(None, "is a workbook; save it as CSV, or pass --format raw to take it whole")
    if form is None and path.suffix.lower() in _COMPRESSED:
        raise report.refusal(None, "is compressed; unpack it, or pass --format raw to take it whole")
    if form is None:
        raise report.refusal(
            None, "the name does not tell the format; pass --format jsonl, csv, lines or raw"
        )
    return form


class Whole:
    """A file as one payload, which the caller streams."""

    total = 1

    def __init__(self, source: OpenFile) -> None:
        self._source = source

    def __iter__(self) -> Iterator[Path]:
        self._check()
        yield self._source.path
        self._check()

    def _check(self) -> None:
        with self._source.report.reading():
            now, then = self._source.path.stat(), self._source.stat
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (then.st_ino, then.st_size, then.st_mtime_ns):
            raise self._source.changed()


class Records:
    """Payloads that have been checked and counted. Commit only once iteration has ended without an error."""

    def __init__(self, part: CheckedFile | Whole, notes: list[str], files: ExitStack, may_grow: bool) -> None:
        self._part, self._files = part, files
        self.total = part.total
        self.notes = notes
        self.growing: CheckedFile | None = None  # where `--new` could go on
        if may_grow and isinstance(part, CheckedFile) and part.total and _ends_in_a_line_end(part):
            self.growing = part

    def __iter__(self) -> Iterator[bytes | Path]:
        return iter(self._part)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()


def read_file(path: Path, options: Options) -> Records:
    notes: list[str] = []
    report = Report(path, notes.append)
    with ExitStack() as stack, report.reading():
        file = stack.enter_context(path.open("rb"))
        status = os.fstat(file.fileno())
        is_stream = not stat.S_ISREG(status.st_mode) or str(path).startswith(("/dev/stdin", "/dev/fd/"))
        form = format_of(path, options, report, "jsonl" if is_stream else None)
        is_sized = not is_stream and status.st_blocks  # files in /proc and /sys do not know their size
        source = OpenFile(path, file, report) if is_sized else _copy(path, file, form, report, stack)
        return Records(_read(source, form, options), notes, stack.pop_all(), bool(is_sized))


def read_redirected(file: BinaryIO, options: Options) -> Records:
    """What is left of standard input, where that is a file."""
    notes: list[str] = []
    path = Path("standard input")
    report = Report(path, notes.append)
    form = format_of(path, options, report, "jsonl")
    with ExitStack() as stack, report.reading():
        part = _read(_copy(path, file, form, report, stack), form, options)
        return Records(part, notes, stack.pop_all(), may_grow=False)


def _copy(path: Path, file: BinaryIO, form: Format, report: Report, stack: ExitStack) -> OpenFile:
    copy = spool(file, stack, named=form == "raw")
    return OpenFile(Path(copy.name) if form == "raw" else path, copy, report)


def _read(source: OpenFile, form: Format, options: Options) -> CheckedFile | Whole:
    report = source.report
    if form == "raw":
        return Whole(source)
    if form == "jsonl":
        reader: Reader = JsonFile(report, source.size, named_json=source.path.suffix.lower() == ".json")
    else:
        reader = make_reader(form, options, report)
    part = CheckedFile(source, reader, options.encoding)
    if source.read(source.size, source.size + 1) and not _ends_in_a_line_end(part):
        raise report.refusal(reader.done.number, "is still being written; --new reads a growing file")
    if not part.total:
        report.note(None, "holds no records")
    return part


def _ends_in_a_line_end(part: CheckedFile) -> bool:
    return part.reader.done.text.endswith(("\r", "\n"))
