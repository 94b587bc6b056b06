"""CSV rows into JSON objects."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter, getitem
from typing import Any, NamedTuple

from logferry.errors import InputError
from logferry.records.cells import FAILED, MISSING, is_value
from logferry.records.columns import Column, question, resolve
from logferry.records.header import (
    REMARKS,
    Layout,
    are_units,
    could_be_names,
    digest,
    find_layout,
    has_values,
    parse,
    replaces,
)
from logferry.records.limits import MAX_COLUMNS, MAX_NAME_LENGTH
from logferry.records.lines import Line, Lines
from logferry.records.options import Options
from logferry.records.reader import Reader, Row
from logferry.records.report import Report, show
from logferry.records.rows import Rows, extent, is_blank

_SAMPLE_LINES = 100
_SAMPLE_BYTES = 2**20
_TORN = re.compile("\0[^\0\n]")  # at a cell's end they are a C string's padding
_DATE_IN_DATE = re.compile(r"\d[\d:TZ+/. -]{0,34}?(\d{4}([-/])\d\d\2\d\d|\d\d([-./])\d\d\3\d{4})")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.I)


class _Section(NamedTuple):
    """The rows under one header."""

    line: int  # of a header that replaced another
    layout: Layout
    columns: list[Column]
    pairs: list[dict[str, str]]
    optional: frozenset[int]  # columns that are left out where they are empty
    named: int


class Table(Reader):
    def __init__(
        self, options: Options, report: Report, memory: dict[str, Any] | None, resumed: bool
    ) -> None:
        """`memory` is of this file if `resumed`, and otherwise of the file that it replaced."""
        super().__init__(report)
        self._options = options
        self._memory = memory
        self._layout: Layout | None = None
        self._sections: list[_Section] = []
        self._columns: dict[str, Column] = {}  # a name keeps its type under a new header
        self._headings: set[int] = set()  # the lines of later headers and their units
        self._previous: Row | None = None  # the last record
        if memory and resumed:
            surround = frozenset(memory.get("surround", ()))
            self._adopt(Layout(options.delimiter or memory["delimiter"], memory["header"], 0, surround))

    def scan(self, lines: Lines, *, growing: bool) -> Iterator[Row | None]:
        rest = iter(lines)
        sample = [] if self._layout else self._find_layout(rest, growing)
        if not self._layout:
            return
        rows = Rows(self._layout.delimiter, self.report)
        for line in chain(sample, rest):
            if line is None:
                yield None
            elif line.number < self._layout.body:
                self.start = line.end
            elif row := rows.feed(line):
                is_record = self._is_record(row)
                self.done = line
                if is_record:
                    self._previous = row
                    yield row
        if rows.opened and not growing:
            raise self.report.refusal(rows.opened, "a quote opens here and never closes")
        if rows.opened:
            self.waiting = f"the quote on line {rows.opened} is still open"

    def _find_layout(self, lines: Iterator[Line | None], growing: bool) -> list[Line | None]:
        """Read no more than it takes to know the layout, and hand back the lines that were read."""
        sample: list[Line] = []
        named = self._options.header_line or 0
        for line in lines:
            if line is None:
                if self._try_layout(sample, more=True):
                    return [*sample, None]
            elif line.number < named and not self._continues([line]):
                self.start = line.end
            elif sample or line.text.strip():
                sample.append(line)
                if len(sample) >= _SAMPLE_LINES or line.end - sample[0].end > _SAMPLE_BYTES:
                    if self._try_layout(sample, more=False):
                        return list(sample)
                    raise self.report.refusal(line.number, "still no header; name it with --header-line")
        if self._try_layout(sample, more=growing):
            return list(sample)
        if growing and sample:
            self.waiting = "no row of values stands below a header yet; check --delimiter and --header-line"
        elif not growing and sample and '"' in sample[0].text:
            raise self.report.refusal(sample[0].number, "no header; is a quote left open?")
        elif not growing and named > 1:
            raise self.report.refusal(None, f"--header-line is {named}, but the file ends before that")
        return []

    def _try_layout(self, sample: list[Line], *, more: bool) -> bool:
        if not self._layout and not self._continues(sample):
            known = self._memory["header"] if self._memory else None
            layout = find_layout(sample, self._options, self.report, more=more, known=known)
            if layout:
                self._adopt(layout)
        return self._layout is not None

    def _continues(self, sample: list[Line]) -> bool:
        """A logger whose file was emptied under it goes on with no new header. Take up the old one then."""
        if self._layout or not self._memory or not sample:
            return self._layout is not None
        if sample[0].number > 1 and self._options.header_line:
            return False
        delimiter, header = self._memory["delimiter"], self._memory["header"]
        rows = parse(sample, delimiter, self.report)
        if not rows or any(row.fields == header for row in rows):
            return False
        cells = rows[0].fields
        fits = extent(cells) <= len(header) and len(cells) >= extent(header)
        is_data = has_values(rows[0]) or not any(self._memory["kinds"].values())
        if not fits or not is_data or any(cell in header for cell in cells if cell):
            return False
        if any(header):
            self.report.note(None, "has no header, so it keeps the columns of the file that it replaced")
        self._adopt(Layout(delimiter, header, 0))
        return True

    def _adopt(self, layout: Layout, line: int = 0) -> None:
        if len(layout.header) > MAX_COLUMNS:
            raise self.report.refusal(
                line or None, f"the table has more than the limit of {MAX_COLUMNS} columns"
            )
        header = self._renamed(layout.header, line)
        names = _names(header)
        if max(map(len, names)) > MAX_NAME_LENGTH:
            raise self.report.refusal(
                line or layout.body - 1, f"a column's name is over {MAX_NAME_LENGTH} characters"
            )
        memory = self._memory if self._memory and self._memory["delimiter"] == layout.delimiter else {}
        if not line and (layout.body or not self._memory):
            self._check_flags([*names, *memory.get("kinds", ())])
        for name in names:
            if name not in self._columns:
                kinds, hint = memory.get("kinds", {}).get(name), memory.get("hints", {}).get(name)
                self._columns[name] = Column(name, kinds, hint, self._options, self.report)
        columns = [self._columns[name] for name in names]
        blank = [index for index, cell in enumerate(header) if not cell]
        optional = frozenset(blank if any(header) else blank[1:][-1:])  # a trailing separator makes no column
        pairs: list[dict[str, str]] = [column.pairs for column in columns]
        self._sections.append(_Section(line, layout, columns, pairs, optional, extent(header)))
        self._layout = self._layout or layout
        for cell, name in zip(header, names, strict=True):
            if cell and layout.body and not cell.endswith(name):
                self.report.note(None, f"a second column named {show(cell)} becomes {show(name)}", cell)

    def _renamed(self, header: list[str], line: int) -> list[str]:
        if not (given := list(self._options.names)):
            return header
        if line or not (extent(header) or len(header) - 1) <= len(given) <= len(header):
            fault = f"the table has {len(header)} columns" if not line else "here the header changes"
            raise self.report.refusal(None, f"--names has {len(given)} names, but {fault}")
        return given + header[len(given) :]

    def _check_flags(self, names: list[str]) -> None:
        for flag, columns in (
            ("--text", self._options.text_columns),
            ("--number", self._options.number_columns),
        ):
            for wanted in columns:
                if wanted.casefold() not in map(str.casefold, names):
                    known = ", ".join(map(show, list(dict.fromkeys(names))[:30]))
                    raise self.report.refusal(
                        None, f"{flag} {show(wanted)} is not among the columns: {known}"
                    )

    def _section(self, row: Row) -> _Section:
        if row.number >= self._sections[-1].line:
            return self._sections[-1]
        return self._sections[bisect(self._sections, row.number, key=attrgetter("line")) - 1]

    def _places_of_values(self, section: _Section, row: Row) -> list[int]:
        """Where the last record above this row had values."""
        if not self._previous or self._previous.number > row.number:
            return [index for index, column in enumerate(section.columns) if column.fixed and column.kinds]
        pairs = enumerate(zip(section.columns, self._previous.fields, strict=False))
        return [index for index, (column, cell) in pairs if is_value(cell) and not column.is_named_text]

    def _is_heading(self, row: Row, section: _Section) -> bool:
        """Whether a row of words is a new header, or its units. Both passes must agree, so the first decides."""
        if self.is_second_pass or row.number in self._headings:
            return row.number in self._headings
        if any(map(is_value, row.fields)):
            return False
        places = self._places_of_values(section, row)
        if places and replaces(row, section.layout.header):
            self._adopt(section.layout._replace(header=row.fields), row.number)
            self.report.note(row.number, "a new header, which names the rows below it", once="new header")
        elif section.line and row.number - 1 in self._headings and are_units(row):
            self.report.note(row.number, f"passed over a row of units: {show(', '.join(row.fields))}")
        else:
            words = {cell.lower() for index in places for cell in row.fields[index : index + 1] if cell}
            words -= MISSING | FAILED | {marker.lower() for marker in self._options.missing}
            if len(words) == len(places) > 1 and could_be_names(row) and not has_values(row):
                advice = (
                    "move new names and their rows to a file of their own, or name markers with --missing"
                )
                raise self.report.refusal(row.number, f"words stand where all the values belong; {advice}")
            return False
        self._headings.add(row.number)
        return True

    def _sign_of_a_join(self, row: Row, section: _Section) -> str | None:
        """A row that is torn in its first cell, and the next, have the right number of cells between them."""
        if _TORN.search("\n".join(row.fields)):
            return "NUL bytes stand inside a cell"
        if self.is_second_pass or is_value(first := row.fields[0]) or not _DATE_IN_DATE.match(first):
            return None
        return "one date runs into another" if 0 in self._places_of_values(section, row) else None

    def _is_record(self, row: Row) -> bool:
        section = self._section(row)
        (line, cells), layout, header = row, section.layout, section.layout.header
        if is_blank(row):
            return False
        if sign := self._sign_of_a_join(row, section):
            advice = "as where a power cut has joined two rows; correct or remove the line"
            raise self.report.refusal(line, f"{sign}, {advice}")
        if cells == header and line not in self._headings:
            self.report.note(line, "passed over the header, here and wherever it is repeated", once="header")
            return False
        if layout.surround and digest(row) in layout.surround:
            first = show(next(filter(None, cells)))
            self.report.note(
                line, f"passed over {first}, and any other repeated title or units", once="title"
            )
            return False
        is_short = len(cells) < (section.named or len(header) - 1)
        if cells[0].startswith("```") or (is_short and cells[0].startswith(REMARKS)):
            self.report.note(line, f"passed over {show(cells[0])}, and any remark like it", once="remark")
            return False
        if self._is_heading(row, section):
            return False
        if (len(cells) > len(header) and any(cells[len(header) :])) or (is_short and len(cells) == 1):
            advice = "a cell that holds the separator needs quotes; or check --delimiter and --header-line"
            counts = f"the table has {len(header)} columns but this row has {extent(cells)}"
            if len(cells) == 1:
                counts += f", {show(cells[0])}"
                advice = "correct or remove the line, or check --delimiter and --header-line"
            raise self.report.refusal(line, f"{counts}; {advice}")
        if is_short and not self._options.short_rows:
            self.report.note(
                line, "this row is short, so its last columns are null, as in any like it", "short"
            )
        cells += [""] * (len(header) - len(cells))
        return True

    def is_footer(self, last: Row) -> bool:
        """A sum under the table: its label stands where a value belongs, or it leaves cells empty."""
        if not _is_total(last):
            return False
        section = self._section(last)
        first = section.columns[0]
        if first.name.casefold() in map(str.casefold, self._options.text_columns):
            return False
        if all(last.fields[: section.named]) and not first.holds_values():
            return False
        self.report.note(last.number, f"passed over a row of totals; --text {show(first.name)} keeps it")
        return True

    def learn(self, record: Row) -> None:
        if _is_total(record):
            self.report.note(record.number, "this looks like a row of totals, and is a record", once="total")
        for column, cell in zip(self._section(record).columns, record.fields, strict=False):
            column.learn(record.number, cell)

    def settle(self) -> tuple[int, InputError] | None:
        if not self._layout:
            return None
        columns = list(self._columns.values())
        for column in columns:
            column.settle()
        resolve(columns, self._layout.delimiter)
        doubts = [(c.doubt[0], question(c, c.doubt[1])) for c in columns if c.doubt]
        if self._layout.delimiter == "," and not self._options.decimal:
            advice = "could be a number or a list; pass --decimal , or --decimal . (which leaves it text)"
            doubts += [
                (c.comma[0], f"{show(c.comma[1])} in column {show(c.name)} {advice}")
                for c in columns
                if c.comma and c.kinds
            ]
        if not doubts:
            return None
        line, message = min(doubts)
        return line, self.report.refusal(line, message)

    def encode(self, record: Row) -> bytes:
        section = self._section(record)
        pairs: Iterator[str] = map(getitem, section.pairs, record.fields)
        if section.optional:
            pairs = (pair for at, pair in enumerate(pairs) if record.fields[at] or at not in section.optional)
        return ("{" + ",".join(pairs) + "}").encode()

    def memory(self) -> dict[str, Any] | None:
        if not self._layout:
            return self._memory
        _, layout, columns, *_ = self._sections[-1]
        kinds = {column.name: sorted(column.kinds) for column in columns if column.fixed}
        extras = {
            "hints": {column.name: column.hint for column in columns if column.hint},
            "surround": sorted(layout.surround),
        }
        memory = {"delimiter": layout.delimiter, "header": layout.header, "kinds": kinds}
        return memory | {key: value for key, value in extras.items() if value}


def _is_total(row: Row) -> bool:
    return bool(_TOTAL.fullmatch(row.fields[0])) and all(is_value(cell) for cell in row.fields[1:] if cell)


def _names(header: list[str]) -> list[str]:
    """Distinct in any letter case, since Spark does not tell cases apart."""
    written = {cell.casefold() for cell in header}
    taken: set[str] = set()
    names = []
    for index, cell in enumerate(header, 1):
        name = (cell.removeprefix("# ") if index == 1 else cell) or f"column_{index}"
        while name.casefold() in taken or (name != cell and name.casefold() in written):
            name += f"_{index}"
        taken.add(name.casefold())
        names.append(name)
    return names
