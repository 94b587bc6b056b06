"""Lines into rows of cells, a line at a time, so that a pipe never has to wait."""

import csv
import re

from logferry.records.limits import MAX_COLUMNS, MAX_RECORD_BYTES, MAX_ROW_LINES, TOO_LARGE
from logferry.records.lines import Line
from logferry.records.reader import Row
from logferry.records.report import Report


class Rows:
    def __init__(self, delimiter: str, report: Report) -> None:
        self.opened: int | None = None  # the line of a row whose quote is still open
        self._delimiter = delimiter
        self._report = report
        self._held = bytearray()
        # The csv module cannot pause inside a row. It also either drops a stray quote silently or, when
        # strict, refuses padding. So this pattern says where a row ends and whether it is well formed.
        mark = re.escape(delimiter)
        pad = "" if delimiter == " " else " *+"
        quote = f'{pad}"(?>[^"]++|"")*+'
        cell = f'(?:{quote}"{pad}|(?!{pad}")[^{mark}]*+)'
        self._shape = re.compile(f"(?>{cell}{mark})*+(?:{cell}|(?P<open>{quote}))")
        self._widest = re.compile(f"(?>{cell}{mark}{'+' * (delimiter == ' ')}){{{MAX_COLUMNS}}}+")
        self._filled = re.compile(f'[^{mark}"\\s]')
        if csv.field_size_limit() < MAX_RECORD_BYTES:
            csv.field_size_limit(MAX_RECORD_BYTES)

    def feed(self, line: Line) -> Row | None:
        """The row that this line ends, if it ends one."""
        number = self.opened or line.number
        text = line.text.rstrip("\r\n")
        if self.opened or '"' in text:
            shape = self._shape.fullmatch('"' + text if self.opened else text)
            if not shape:
                where = f" on line {line.number}" if self.opened else ""
                advice = 'a quote inside a quoted cell is written twice (""); or check --delimiter'
                raise self._report.refusal(number, f"text follows a closing quote{where}; {advice}")
            self._held += line.text.encode()
            if len(self._held) > MAX_RECORD_BYTES:
                raise self._report.refusal(number, f"the row is {TOO_LARGE}; is a quote left open?")
            if line.number - number >= MAX_ROW_LINES:
                raise self._report.refusal(
                    number, f"the row has over {MAX_ROW_LINES:,} lines; is a quote left open?"
                )
            if shape["open"]:
                self.opened = number
                return None
            text, self._held, self.opened = self._held.decode(), bytearray(), None
        if self._delimiter == " ":
            text = text.strip()
        # Spreadsheets can pad a row far past the limit. One filled cell there is enough to refuse it.
        is_too_wide = False
        if len(text) > MAX_COLUMNS and (widest := self._widest.match(text)):
            is_too_wide, text = bool(self._filled.search(text, widest.end())), text[: widest.end() - 1]
        if '"' in text or self._delimiter == " " or not text:
            cells = next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
        else:
            cells = text.split(self._delimiter)
        cells += ["…"] * is_too_wide
        return Row(number, list(map(str.strip, cells)))


def is_blank(row: Row) -> bool:
    """Empty, or only a rule of dashes. One or two dashes mark a missing value."""
    return not any(cell.strip("-") for cell in row.fields) and max(map(len, row.fields), default=0) not in (
        1,
        2,
    )


def extent(cells: list[str]) -> int:
    """How many cells there are up to the last that holds anything."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell), 0)
