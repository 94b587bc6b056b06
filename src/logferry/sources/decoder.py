"""Lines into records, by the rules of `append`. A line that those refuse becomes a reject, and stops nothing."""

import logging
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from logferry.errors import InputError
from logferry.formats.batches import MAX_OPENED_BYTES
from logferry.records.cells import is_value
from logferry.records.files import make_reader
from logferry.records.header import has_values, parse
from logferry.records.limits import TOO_LARGE
from logferry.records.lines import Line, Splitter
from logferry.records.options import Format, Options
from logferry.records.reader import Reader, Row
from logferry.records.report import Report, printable
from logferry.sources.sinks import reject

CHUNK_BYTES = 1 << 20  # read at once, and so also the longest line
MAX_QUOTED_LINES = 20  # a quote that stays open for longer was torn
SHORT_ROW = "the row has fewer cells than the header, as if it were torn; if it is whole, pass --short-rows"

_MAX_BAD_ABOVE_HEADER = 5
_SEPARATOR = re.compile("[,;\t|]")
_OPEN_QUOTE = "a quote opens here and does not close"
_UNENDED = "its file ends before the line does"

Memory = dict[str, Any] | None
End = Literal["open", "meant", "torn"]  # whether more may come and, if not, whether a last line is whole

logger = logging.getLogger("logferry")


@dataclass
class Decoded:
    done: Line  # the last line that needs no second look
    memory: Memory
    records: list[tuple[int, bytes]] = field(default_factory=list)  # each after its offset
    rejects: list[tuple[int, bytes]] = field(default_factory=list)
    bad: list[tuple[int, str]] = field(default_factory=list)  # why each is a reject, with its line's number
    first_end: int = 0  # of the first record or reject
    last_end: int = 0  # of the last, with its line end
    doubt: str | None = None  # why the lines after `done` cannot be read without a flag
    waiting: str | None = None  # why they wait for more
    unended: Line | None = None  # the line above `done`, if that has no line end


class _Refusal(InputError):
    def __init__(self, text: str, line: int | None, reason: str) -> None:
        super().__init__(text)
        self.line, self.reason = line, reason


class _Report(Report):
    def refusal(self, line: int | None, message: str) -> InputError:
        return _Refusal(str(super().refusal(line, message)), line, message)

    def note(self, line: int | None, message: str, once: Hashable = None) -> None:
        if once == "short":  # by hand, a user can look at such a row first
            raise self.refusal(line, SHORT_ROW)
        super().note(line, message, once or message)


class Decoder:
    """Of one source. It says each kind of note once."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._report = _Report("", lambda text: logger.warning("%s", text))

    def decode(
        self, name: str, form: Format, start: bytes, data: bytes, after: Line, memory: Memory, end: End
    ) -> Decoded:
        """`data` follows the line `after`, in a file that begins with `start`."""
        self._report.name = printable(name)
        return _Pass(name, form, self._options, self._report, after, memory).run(start, data, end)


@dataclass
class _Pass:
    """One try at some bytes. `replace` gives a fresh one."""

    _name: str
    _form: Format
    _options: Options
    _report: Report
    _after: Line
    _memory: Memory
    _resumes: bool = True

    def __post_init__(self) -> None:
        self._raw: dict[int, tuple[int, bytes]] = {}  # each line's offset and bytes, by its number
        self._bad: dict[int, str] = {}
        self._is_unended = False
        self._first_doubted: int | None = None  # a line that stood in the way of finding the header

    def run(self, start: bytes, data: bytes, end: End) -> Decoded:
        (lines, last), is_last = self._split(start, data, end), end != "open"
        self._has_ended = is_last and self._name == "-"  # a file that rests may yet get its first row
        resumed = self._resumes and self._after.end > 0
        header = self._memory["header"] if resumed and self._memory else None
        if self._form == "csv" and (number := _second_header(lines, header)):
            if number == next(line.number for line in lines if line.text.strip()):
                result = replace(self, _memory=None, _resumes=False).run(start, data, end)
                return result if result.first_end else self._nothing(result.doubt)
            if above := self._above(number, start, data):
                return above
        try:
            reader = make_reader(self._form, self._options, self._report, self._memory, resumed)
            reader.done = self._after
            rows, unread = self._scan(reader, lines, is_last or len(data) >= CHUNK_BYTES)
        except _Refusal as refusal:
            return self._above(self._first_doubted, start, data) or self._nothing(self._cause_of(refusal))
        if above := self._above(self._first_doubted, start, data):  # it may be a second header
            return above
        if not self._has_layout(reader):
            if self._bad and (is_last or len(self._bad) > _MAX_BAD_ABOVE_HEADER):
                return self._nothing(str(self._report.refusal(*min(self._bad.items()))))
            waiting = reader.waiting if len(lines) > 1 else None
            doubt = str(self._report.refusal(None, waiting)) if waiting and is_last else None
            return Decoded(self._after, self._memory, doubt=doubt, waiting=waiting)
        rows = list(_learnt(reader, rows))
        if doubt_at := reader.settle():
            return self._above(doubt_at[0], start, data) or self._nothing(str(doubt_at[1]))
        return self._decoded(reader, rows, unread, last)

    def _decoded(self, reader: Reader, rows: list[Row], unread: Line | None, last: Line) -> Decoded:
        done = Line(unread.number - 1, "", self._raw[unread.number][0]) if unread else last
        result = Decoded(done, reader.memory())
        for row in rows:
            if len(record := reader.encode(row)) <= MAX_OPENED_BYTES:
                result.records.append((self._raw[row.number][0], record))
            else:
                self._bad[row.number] = f"the record is {TOO_LARGE}"
        bad = sorted(number for number in self._bad if number <= done.number)
        for number in bad:
            (offset, raw), reason = self._raw[number], self._bad[number]
            raw = raw.rstrip(b"\r\n")
            for at in range(0, max(1, len(raw)), CHUNK_BYTES):
                result.rejects.append((offset + at, reject(self._name, reason, raw[at : at + CHUNK_BYTES])))
            result.bad.append((offset, str(self._report.refusal(number, reason))))
        if self._is_unended and not unread:
            result.unended = Line(done.number - 1, "", self._raw[done.number][0])
        if firsts := [row.number for row in rows[:1]] + bad[:1]:
            offset, raw = self._raw[min(firsts)]
            result.first_end = offset + len(raw.rstrip(b"\r\n"))
            offset, raw = self._raw[max([row.number for row in rows[-1:]] + bad[-1:])]
            result.last_end = offset + len(raw)
        return result

    def _cause_of(self, refusal: _Refusal) -> str:
        """A header that seems to be missing may be a line above, in another encoding."""
        for number, reason in self._bad.items():
            if "--encoding" in reason and number < (refusal.line or 0):
                return str(self._report.refusal(number, reason))
        return str(refusal)

    def _nothing(self, doubt: str | None) -> Decoded:
        return Decoded(self._after, self._memory, doubt=doubt)

    def _above(self, number: int | None, start: bytes, data: bytes) -> Decoded | None:
        """What the lines above that one give by themselves, if anything."""
        if number is None:
            return None
        result = replace(self).run(start, data[: self._raw[number][0] - self._after.end], "open")
        return result if result.first_end or (self._after.end and result.done.end > self._after.end) else None

    def _has_layout(self, reader: Reader) -> bool:
        return self._form != "csv" or reader.memory() is not self._memory

    def _split(self, start: bytes, data: bytes, end: End) -> tuple[list[Line], Line]:
        """The lines that are text, and the last whole one. `last.text` is "…" within a line that is too long."""
        splitter, lines, last = Splitter(self._options.encoding, start[:1], self._report), [], self._after
        for raw in splitter.split(data):
            splitter.unfinished, line, flaw = False, None, None
            try:
                line = next(filter(None, splitter.lines([raw], last, growing=True)), None)
            except _Refusal as refusal:
                flaw = refusal.reason
            is_cut = splitter.unfinished and len(raw) >= CHUNK_BYTES and end != "meant"
            if splitter.unfinished and end == "open" and not is_cut:
                break
            if is_cut or last.text == "…":
                flaw = f"it is part of a line of over {CHUNK_BYTES >> 20} MiB"
            elif splitter.unfinished:
                self._is_unended = self._name != "-"
                line, flaw = self._unended(splitter, raw, last) if end == "meant" else (None, _UNENDED)
            elif line and "\0" in line.text and self._form == "lines":
                flaw = "NUL bytes stand inside it, as where a power cut has joined two lines"
            elif line and line.number == last.number:  # the rest of a CRLF that came in two parts
                last = Line(last.number, "", line.end)
                continue
            number = last.number + 1
            self._raw[number] = last.end, raw
            last = Line(
                number, "…" if is_cut else "\r" * bool(line and line.text.endswith("\r")), last.end + len(raw)
            )
            if flaw:
                self._bad[number] = flaw
            elif line:
                lines.append(line._replace(number=number))
        return lines, last

    def _unended(self, splitter: Splitter, raw: bytes, last: Line) -> tuple[Line | None, str | None]:
        try:
            return next(filter(None, splitter.lines([raw], last, growing=False)), None), None
        except _Refusal as refusal:
            return None, refusal.reason

    def _scan(self, reader: Reader, lines: list[Line], is_last: bool) -> tuple[list[Row], Line | None]:
        """The rows, and the first line of one that is not yet whole."""
        rows: list[Row] = []
        places = {line.number: place for place, line in enumerate(lines)}
        at = tries = 0
        while True:
            unbad = (lines[place] for place in range(at, len(lines)) if lines[place].number not in self._bad)
            try:
                reader.waiting = None
                for row in filter(
                    None, reader.scan(unbad, growing=not (is_last and (tries or self._has_ended)))
                ):
                    if reader.done.number > row.number and _swallows_rows(reader, row):
                        raise self._torn(reader, row.number)
                    rows.append(row)
                if not self._has_layout(reader):
                    self._refuse_open_quote(lines, is_last)
                if not (reader.waiting and self._has_layout(reader)):
                    return rows, None
                opened = next(line for line in lines[at:] if self._opens(line, reader))
                below = lines[places[opened.number] + 1 :]
                if not (is_last or len(below) > MAX_QUOTED_LINES or _has_a_row(reader, below)):
                    return rows, opened
                raise self._torn(reader, opened.number)
            except _Refusal as refusal:
                if not (self._has_layout(reader) or tries) and refusal.line in places:
                    self._first_doubted = refusal.line
                if "header" in refusal.reason and not self._has_layout(reader):
                    raise  # no line is bad, and a guess would give the columns wrong names
                tries += not self._has_layout(reader)
                if refusal.line not in places or refusal.line in self._bad or tries > _MAX_BAD_ABOVE_HEADER:
                    raise
                self._bad[refusal.line] = refusal.reason
                at = places[refusal.line] + 1 if self._has_layout(reader) else 0

    def _refuse_open_quote(self, lines: list[Line], is_last: bool) -> None:
        """One in the first row hides all the rows by which the header would be known."""
        for line in lines:
            is_old = is_last or lines[-1].number - line.number > MAX_QUOTED_LINES
            if is_old and line.text.count('"') % 2 and line.number not in self._bad:
                raise self._report.refusal(line.number, _OPEN_QUOTE)

    def _opens(self, line: Line, reader: Reader) -> bool:
        return line.end > max(reader.done.end, reader.start) and line.number not in self._bad

    def _torn(self, reader: Reader, number: int) -> InputError:
        reader.done = Line(number, "", self._raw[number][0])
        return self._report.refusal(number, _OPEN_QUOTE)


def _learnt(reader: Reader, rows: list[Row]) -> Iterator[Row]:
    """No row is known to be the last, so totals are passed over wherever they stand."""
    for row in rows:
        if not reader.is_footer(row):
            reader.learn(row)
            yield row


def _second_header(lines: list[Line], header: list[str] | None) -> int | None:
    """The first line that begins as the header does, has no values, and names other columns: new firmware."""
    headers, has_rows = [header] if header else [], bool(header)
    for line in lines:
        if has_rows and not any(line.text.lstrip('" ').startswith(known[0]) for known in headers):
            continue
        cells = [cell.strip('" \r\n') for cell in _SEPARATOR.split(line.text)]
        if any(map(is_value, cells)):
            has_rows = has_rows or is_value(cells[0]) or bool(headers)
        elif len(cells) > 1 and cells[0] and cells not in headers:
            if has_rows and any(cells[0] == known[0] for known in headers):
                return line.number
            headers += [] if has_rows else [cells]
    return None


def _has_a_row(reader: Reader, lines: list[Line]) -> bool:
    """Whether one of these, below a quote that is still open, is a whole row of values by itself."""
    table = reader.memory() or {}
    plain = [line for line in lines if not line.text.count('"') % 2]  # an odd quote may close the cell
    rows = parse(plain, table["delimiter"], reader.report)
    return any(len(row.fields) == len(table["header"]) > 1 and has_values(row) for row in rows)


def _swallows_rows(reader: Reader, row: Row) -> bool:
    """The quotes of two torn lines pair up, and make one cell of all the rows between them."""
    delimiter, marks = (reader.memory() or {})["delimiter"], max(2, len(row.fields) - 1)
    inner_lines = (line for cell in row.fields for line in cell.splitlines())
    is_long = reader.done.number - row.number > MAX_QUOTED_LINES
    return is_long or any(line.count(delimiter) == marks for line in inner_lines)
