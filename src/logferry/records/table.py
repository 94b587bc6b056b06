"""CSV rows into JSON objects."""

import re
from collections.abc import Iterator
from itertools import chain
from operator import getitem
from typing import Any

from logferry.errors import InputError
from logferry.records.cells import is_value
from logferry.records.columns import Column, question, resolve
from logferry.records.header import REMARKS, Layout, digest, find_layout, has_values, parse
from logferry.records.limits import MAX_COLUMNS, MAX_NAME_LENGTH
from logferry.records.lines import Line, Lines
from logferry.records.options import Options
from logferry.records.reader import Reader, Row
from logferry.records.report import Report, show
from logferry.records.rows import Rows, extent, is_blank

_SAMPLE_LINES = 100
_SAMPLE_BYTES = 2**20
_TORN = re.compile("\0[^\0\n]")  # at a cell's end they are a C string's padding
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.I)


class Table(Reader):
    def __init__(
        self, options: Options, report: Report, memory: dict[str, Any] | None, resumed: bool
    ) -> None:
        """`memory` is of this file if `resumed`, and otherwise of the file that it replaced."""
        super().__init__(report)
        self._options = options
        self._memory = memory
        self._layout: Layout | None = None
        self._columns: list[Column] = []
        self._named = 0
        self._folded: set[str] = set()
        self._other_header: int | None = None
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
                self.done = line
                if self._is_record(row, self._layout):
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
            self.waiting = "no row stands below a header yet (--header-line names the header)"
        elif not growing and sample and '"' in sample[0].text:
            raise self.report.refusal(sample[0].number, "no header; is a quote left open?")
        elif not growing and named > 1:
            raise self.report.refusal(None, f"--header-line is {named}, but the file ends before that")
        return []

    def _try_layout(self, sample: list[Line], *, more: bool) -> bool:
        if not self._layout and not self._continues(sample):
            layout = find_layout(sample, self._options, self.report, more=more)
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

    def _adopt(self, layout: Layout) -> None:
        if len(layout.header) > MAX_COLUMNS:
            raise self.report.refusal(None, f"the table has more than the limit of {MAX_COLUMNS} columns")
        names = _names(layout.header)
        if max(map(len, names)) > MAX_NAME_LENGTH:
            raise self.report.refusal(
                layout.body - 1, f"a column's name is over {MAX_NAME_LENGTH} characters"
            )
        for wanted in self._options.text_columns:
            if wanted.casefold() not in map(str.casefold, names):
                known = ", ".join(map(show, names[:30]))
                raise self.report.refusal(None, f"--text {show(wanted)} is not among the columns: {known}")
        same_dialect = self._memory and self._memory["delimiter"] == layout.delimiter
        kinds = self._memory["kinds"] if self._memory and same_dialect else {}
        self._columns = [Column(name, kinds.get(name), self._options, self.report) for name in names]
        self._layout, self._pairs = layout, [column.pairs for column in self._columns]
        self._named = extent(layout.header)
        self._folded = {cell.casefold() for cell in layout.header if cell}
        for cell, name in zip(layout.header, names, strict=True):
            if cell and layout.body and not cell.endswith(name):
                self.report.note(None, f"a second column named {show(cell)} becomes {show(name)}", cell)

    def _is_record(self, row: Row, layout: Layout) -> bool:
        (line, cells), header = row, layout.header
        if is_blank(row):
            return False
        if _TORN.search("\n".join(cells)):
            advice = "as where a power cut has joined two rows; correct or remove the line"
            raise self.report.refusal(line, f"NUL bytes stand inside a cell, {advice}")
        if cells == header:
            self.report.note(line, "passed over the header, here and wherever it is repeated", once="header")
            return False
        if layout.surround and digest(row) in layout.surround:
            first = show(next(filter(None, cells)))
            self.report.note(
                line, f"passed over {first}, and any other repeated title or units", once="title"
            )
            return False
        is_short = len(cells) < (self._named or len(header) - 1)
        if cells[0].startswith("```") or (is_short and cells[0].startswith(REMARKS)):
            self.report.note(line, f"passed over {show(cells[0])}, and any remark like it", once="remark")
            return False
        if (len(cells) > len(header) and any(cells[len(header) :])) or (is_short and len(cells) == 1):
            advice = "a cell that holds the separator needs quotes; or check --delimiter and --header-line"
            counts = f"the table has {len(header)} columns but this row has {extent(cells)}"
            if len(cells) == 1:
                counts += f", {show(cells[0])}"
                advice = "correct or remove the line, or check --delimiter and --header-line"
            raise self.report.refusal(line, f"{counts}; {advice}")
        if is_short:
            self.report.note(
                line, "this row is short, so its last columns are null, as in any like it", "short"
            )
        cells += [""] * (len(header) - len(cells))
        return True

    def is_footer(self, last: Row) -> bool:
        """A sum under the table: its label stands where a value belongs, or it leaves cells empty."""
        first = self._columns[0]
        if not _is_total(last) or first.name.casefold() in map(str.casefold, self._options.text_columns):
            return False
        if all(last.fields[: self._named]) and not first.holds_values():
            return False
        self.report.note(last.number, f"passed over a row of totals; --text {show(first.name)} keeps it")
        return True

    def _is_other_header(self, row: Row) -> bool:
        """Mostly the header's names, where values belong: the rows below it would get the wrong names."""
        shared = len(self._folded.intersection(map(str.casefold, row.fields)))
        if shared < 2 or 2 * shared <= len(self._folded) or has_values(row):
            return False
        return any(column.holds_values() or (column.fixed and column.kinds) for column in self._columns)

    def learn(self, record: Row) -> None:
        if self._other_header or self._is_other_header(record):
            self._other_header = self._other_header or record.number
            return
        if _is_total(record):
            self.report.note(record.number, "this looks like a row of totals, and is a record", once="total")
        for column, cell in zip(self._columns, record.fields, strict=False):
            column.learn(record.number, cell)

    def settle(self) -> tuple[int, InputError] | None:
        if not self._layout:
            return None
        for column in self._columns:
            column.settle()
        resolve(self._columns, self._layout.delimiter)
        doubts = [(c.doubt[0], question(c, c.doubt[1])) for c in self._columns if c.doubt]
        if self._layout.delimiter == "," and not self._options.decimal:
            advice = "could be a number or a list; pass --decimal , or --decimal . (which leaves it text)"
            doubts += [
                (c.comma[0], f"{show(c.comma[1])} in column {show(c.name)} {advice}")
                for c in self._columns
                if c.comma and c.kinds
            ]
        if self._other_header:
            advice = "move it and the rows below it to a file of their own"
            doubts.append((self._other_header, f"this is another header, unlike the first; {advice}"))
        if not doubts:
            return None
        line, message = min(doubts)
        return line, self.report.refusal(line, message)

    def encode(self, record: Row) -> bytes:
        assert self._layout
        if all(self._layout.header):
            return ("{" + ",".join(map(getitem, self._pairs, record.fields)) + "}").encode()
        pairs = [
            column.pairs[cell]
            for column, name, cell in zip(self._columns, self._layout.header, record.fields, strict=False)
            if name or cell or not self._named  # a trailing separator makes no column
        ]
        return ("{" + ",".join(pairs) + "}").encode()

    def memory(self) -> dict[str, Any] | None:
        if not self._layout:
            return self._memory
        kinds = {column.name: sorted(column.kinds) for column in self._columns if column.fixed}
        memory = {"delimiter": self._layout.delimiter, "header": self._layout.header, "kinds": kinds}
        return memory | {"surround": sorted(self._layout.surround)} if self._layout.surround else memory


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
