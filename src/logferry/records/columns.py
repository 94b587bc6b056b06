"""A column's type: the readings that all of its cells allow."""

import re
import zlib

import orjson

from logferry.records.cells import ALL, DATES, FAILED, MISSING, NUMBERS, Readings, readings, year_first
from logferry.records.options import Options
from logferry.records.report import Report, show

_NO_VALUE = MISSING | FAILED
_ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|zip|zipcode|postcode|phone)$)|[a-z0-9]I[dD]$")
_DATE_NAME = re.compile(r"(^|[ _])(date|time|datetime|timestamp|datum|day|when)($|[ _])", re.I)
_PADDED_NAME = re.compile(  # of measures that loggers pad to one width
    r"(?i:dir(ection)?|bearing|heading|course|azimuth|deg(rees)?|(?<![a-z])(wd|hour|minute|second))(?![a-z])"
)
_SERIAL_DATE = re.compile(r"[345]\d{4}([.,]\d+)?")  # 1982 to 2064
_PADDED = re.compile(r"[+-]?0\d+([.,]\d+)?")
_SHORT_PADDED = re.compile(r"0\d\d?", re.A)  # an hour or a bearing, unless its column holds codes
_MEASURE = re.compile(r"([+-]?)0*(\d[\d.,]*(?:[eE][+-]?\d+)?) ?((?:[^\W\d]|[%°])[^\s]{0,9})?")
_WORD = re.compile(r"[+-]?[^\d.+-]")  # how ERR and E04 begin, and no code or measure does

_MAX_REMEMBERED = 512  # cells of one column

_Cell = tuple[int, str]  # with its line


class Column:
    """`kinds` narrows as cells are seen; empty, it means text.

    Once values have been signed the column is `fixed`, and a cell that does not fit no longer changes it.
    """

    def __init__(
        self, name: str, remembered: list[str] | None, hint: str | None, options: Options, report: Report
    ) -> None:
        self.name = name
        self.key = orjson.dumps(name).decode() + ":"
        self._is_named_number = name.casefold() in map(str.casefold, options.number_columns)
        if self._is_named_number and NUMBERS.isdisjoint(remembered or ()):
            remembered, hint = list(NUMBERS), None
        self.fixed = remembered is not None
        self.kinds = ALL if remembered is None else frozenset(remembered)
        # In a column of numbers, their unit. In one with no type yet, a checksum of its only word.
        self.hint = hint
        self._markers = {marker.lower() for marker in options.missing}
        self._is_year_first = options.date_order == "ymd"
        for family, chosen in ((NUMBERS, options.decimal), (DATES, options.date_order)):
            if chosen and self.kinds & family:
                self.kinds = self.kinds - family | {chosen}
        is_id = bool(_ID_NAME.search(name)) and not self._is_named_number
        self.is_named_text = is_id or name.casefold() in map(str.casefold, options.text_columns)
        if self.is_named_text:
            self.kinds, self.fixed = frozenset(), True
        self.doubt: _Cell | None = None  # the first cell on which the kinds left disagree
        self.comma: _Cell | None = None  # the first with a decimal comma
        self._report = report
        self._values, self._words = 0, int(bool(hint) and not self.fixed)
        self._fitting: set[str] = set()  # cells that would teach nothing more, while `kinds` stays as it is
        self.pairs = _Pairs(self)
        self._stray: _Cell | None = None
        self._word: _Cell | None = None
        self._has_other_words = False
        self._short_padded: _Cell | None = None
        self._widths: set[int] = set()  # of the values, apart from those
        self._missing: _Cell | None = None
        self._failed: _Cell | None = None
        self._padded: _Cell | None = None
        self._late_value: _Cell | None = None  # the first since the column was fixed as text

    def learn(self, line: int, cell: str) -> None:
        if cell in self._fitting:
            self._values += 1
        elif cell and not self.is_named_text and cell.lower() not in self._markers:
            self._learn(line, cell)

    def readings(self, cell: str) -> Readings:
        if self._is_named_number and (measure := _MEASURE.fullmatch(cell)):
            sign, digits, unit = measure.groups()
            self.hint = self.hint or unit
            return readings(sign + digits) if unit in (None, self.hint) else {}
        if _SHORT_PADDED.fullmatch(cell) and self.kinds:
            return readings(str(int(cell)))
        return readings(year_first(cell) if self._is_year_first else cell)

    def _learn(self, line: int, cell: str) -> None:
        found = self.readings(cell)
        if not found and cell.lower() in _NO_VALUE:
            self._missing = self._missing or (line, cell)
            if cell.lower() in FAILED:
                self._failed = self._failed or (line, cell)
            return
        if found and not (self.fixed or self._values):
            self._check_first(line, cell)
        if found:
            self._values += 1
        else:
            self._words += 1
        if not self.kinds:
            self._late_value = self._late_value or ((line, cell) if found else None)
            return
        if not self.fixed and self._is_word(line, cell, found):
            return
        if self.kinds.isdisjoint(found):
            self._stray = self._stray or (line, cell)
            return
        if len(self._fitting) >= _MAX_REMEMBERED or not self.kinds.issubset(found):
            self.kinds = self.kinds.intersection(found)
            self._fitting.clear()
        self._fitting.add(cell)
        if not self.comma and "," in cell and self.kinds == {","}:
            self.comma = (line, cell)
        if len(self.kinds) > 1 and not self.doubt and len({found[kind] for kind in self.kinds}) > 1:
            self.doubt = (line, cell)

    def _is_word(self, line: int, cell: str, found: Readings) -> bool:
        """Keep what `_choose_type` needs to know of the cell."""
        if found and _PADDED.fullmatch(cell):
            self._padded = self._padded or (line, cell)
        if _SHORT_PADDED.fullmatch(cell):
            self._short_padded = self._short_padded or (line, cell)
        elif found:
            self._widths.add(len(cell))
        elif _WORD.match(cell):
            self._word = self._word or (line, cell)
            checksum = f"{zlib.crc32(cell.encode()):x}"
            self.hint = self.hint or checksum
            self._has_other_words |= checksum != self.hint
            return True
        return False

    def _check_first(self, line: int, cell: str) -> None:
        if _DATE_NAME.search(self.name) and _SERIAL_DATE.fullmatch(cell):
            self._note((line, cell), "stays a number; if it is a spreadsheet's date, save it as a date")

    def holds_values(self) -> bool:
        return (self.fixed or self._values > 0) and bool(self.kinds) and not self._stray

    def settle(self) -> None:
        self._fitting.clear()
        self.pairs.clear()
        flag = f"--text {show(self.name)}"
        if not self.fixed:
            self._choose_type(flag)
        if self.kinds and self.fixed and (odd := self._stray or self._word):
            advice = f"--missing {show(odd[1])} makes it null"
            self._note(odd, f"does not fit its column, and is kept as text, as is any like it; {advice}")
        if self._late_value and self._values >= self._words:
            cause = (
                f"is kept as text, as the column began with text; --number {show(self.name)} makes numbers"
            )
            self._note(self._late_value, f"{cause}, and {flag} says that text is right")
        if self._padded and self.kinds:
            self._note(self._padded, f"is read as a number, without its leading zeros; {flag} keeps them")
        if self._missing and not (self.fixed or self.hint):
            self._note(self._missing, f"is read as null, as the column has no value yet; {flag} keeps it")
        elif self._failed and self.kinds and self.fixed:
            self._note(self._failed, f"is read as null, as is any like it; {flag} keeps it")
        if len(self.kinds) < 2:
            self.doubt = None

    def _choose_type(self, flag: str) -> None:
        """One word, however often it comes, may be a sensor's way to say that it has no reading."""
        is_measure = _PADDED_NAME.search(self.name)
        if self._short_padded and self._widths != {len(self._short_padded[1])} and not is_measure:
            self._stray = self._stray or self._short_padded
        if self._stray or (self._has_other_words and self._words > 2 * self._values):
            self.kinds = frozenset()
        self.fixed = bool(self._values) or not self.kinds
        self.hint = None if self.fixed else self.hint
        if self._stray:
            measure = _MEASURE.fullmatch(self._stray[1])
            if (self._widths and self._values >= self._words) or (measure and measure[3]):
                advice = f"--number {show(self.name)} makes numbers, and {flag} says that text is right"
                self._note(self._stray, f"makes the whole column text; {advice}")

    def _note(self, cell: _Cell, message: str) -> None:
        text = f"{show(cell[1])} in column {show(self.name)} {message}"
        self._report.note(cell[0], text, once=(self.name, message[:20]))

    def encode(self, cell: str) -> str:
        if not cell or cell.lower() in self._markers:
            return "null"
        if self.kinds and (self.fixed or not self.hint):
            found = self.readings(cell)
            for kind in self.kinds:
                if kind in found:
                    return found[kind]
            if cell.lower() in _NO_VALUE:
                return "null"
        return orjson.dumps(cell).decode()


class _Pairs(dict[str, str]):
    """A column's key with each cell's JSON. Readings repeat, so most are looked up."""

    def __init__(self, column: Column) -> None:
        self._column = column

    def __missing__(self, cell: str) -> str:
        pair = self._column.key + self._column.encode(cell)
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        if len(pair) <= 100:
            self[cell] = pair
        return pair


def resolve(columns: list[Column], delimiter: str) -> None:
    """Settle doubts by how the file's other columns write their numbers and dates."""
    proven = {kind for column in columns if len(column.kinds) == 1 for kind in column.kinds}
    for column in columns:
        if not column.doubt:
            continue
        choice = column.kinds & proven
        if delimiter == ";":  # which suggests decimal commas, whatever a version such as 1.2 seems to prove
            choice -= {"."} if "," in column.doubt[1] else set()
        # Where semicolons separate, 1.234 is as likely to be a thousand and more.
        if len(choice) != 1 and "." in column.doubt[1] and delimiter != ";":
            choice = column.kinds & {"."}
        if len(choice) == 1:
            column.kinds, column.doubt = choice, None


def question(column: Column, cell: str) -> str:
    found = column.readings(cell)
    choices = " or ".join(sorted({found[kind].strip('"') for kind in column.kinds}))
    flag = "--decimal" if column.kinds & NUMBERS else "--date-order"
    flags = " or ".join(f"{flag} {kind}" for kind in sorted(column.kinds, reverse=flag == "--decimal"))
    name = show(column.name)
    return f"{show(cell)} in column {name} could be {choices}; pass {flags} (or --text {name})"
