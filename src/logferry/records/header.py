"""Finding a table's separator and header in its first lines."""

import re
from contextlib import suppress
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from logferry.errors import InputError
from logferry.records.cells import MISSING, is_value
from logferry.records.lines import Line
from logferry.records.options import Options
from logferry.records.reader import Row
from logferry.records.report import Report, show
from logferry.records.rows import Rows, extent, is_blank

REMARKS = ("#", "//", "```")
TOA5 = re.compile(
    r'"?TOA5"?,'
)  # Campbell's loggers write a line about themselves, the names, and two of units
_DELIMITERS = "\t;,|"
_SEP_LINE = re.compile(r'"?sep=([^"\r\n\0])"?[,;\t]*+\s*', re.I)
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|[°%µ].*|deg ?[CF]?|[a-z]{1,3}/[a-z]{1,3}\S?|[hk]?Pa|mbar|[mk]?[VW]|mA|mm|kg"
    r"|Smp|Avg|Tot|Min|Max|Std"  # how a logger has summed up each interval
)
_NO_UNIT = "-"
_MAX_HEADER_ROWS = 5  # a longer run of words is a table of words
_CLOCK = re.compile(r"\d\d?:[0-5]\d(:[0-5]\d([.,]\d+)?)?( ?[ap]m)?", re.I)
_NAME_IT = "name the header with --header-line (0 if there is none)"


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    body: int  # the first line that may hold a record
    surround: frozenset[str] = frozenset()  # digests of the titles and units, which a restart writes again


def digest(row: Row) -> str:
    return blake2b("\0".join(row.fields).rstrip("\0").encode(), digest_size=8).hexdigest()


def parse(lines: list[Line], delimiter: str, report: Report) -> list[Row]:
    """The rows that are not blank. Errors are for later: a title need not be well-formed CSV."""
    found = []
    rows = Rows(delimiter, report)
    for line in lines:
        try:
            row = rows.feed(line)
        except InputError:
            row, rows = Row(line.number, [line.text.strip()]), Rows(delimiter, report)
        if row and not is_blank(row):
            found.append(row)
    return found


def find_layout(
    lines: list[Line], options: Options, report: Report, *, more: bool, known: list[str] | None = None
) -> Layout | None:
    """None if there is no table, or if `more` lines may come and these do not show it yet.

    `known` is the header of the file before this one.
    """
    if lines and options.header_line is None and TOA5.match(lines[0].text):
        top = parse(lines[:4], ",", report)
        if len(top) < 4:
            return None
        return Layout(",", top[1].fields, top[3].number + 1, frozenset(map(digest, top)))
    declared = _SEP_LINE.fullmatch(lines[0].text) if lines and not options.header_line else None
    lines = lines[1:] if declared else lines
    given = options.delimiter or (declared[1] if declared else None)
    tables = {mark: _first_table(parse(lines, mark, report)) for mark in given or _DELIMITERS}
    named = options.header_line is not None
    starts = {mark: 0 if named else _header_index(rows) for mark, rows in tables.items()}
    scores = {
        mark: _score(rows, start)
        for mark, rows in tables.items()
        if (start := starts[mark]) is not None and rows and len(rows[start].fields) > 1
    }
    delimiter = max(scores, key=scores.__getitem__) if scores else given or _lone_delimiter(tables)
    rows = tables[delimiter]
    if not rows:
        return None
    if options.header_line == 0:
        width = max(len(row.fields) for row in rows)
        return Layout(delimiter, [""] * width, rows[0].number)
    start = starts[delimiter] if scores or named else _lone_header_index(rows, more)
    if start is None or (more and start == len(rows) - 1):
        return None
    above, header, below = rows[:start], rows[start], rows[start + 1 :]
    if named and header.number != options.header_line:
        raise report.refusal(options.header_line, "the line that --header-line names is empty")
    if more and _may_be_only_units(below, named=named):
        return None
    if more and not named and header.fields != known and _may_be_more_header(below):
        return None
    body = _body(header, below, report, named=named)
    if not named and above and (joined := _joined(above[-1], header)):
        report.note(header.number, "the names stand on this line and the one above it, and are joined")
        _check(above[:-1], Row(above[-1].number, joined), [], report)
        passed = (row for row in rows if row.number < body and _is_only_words(row))
        return Layout(delimiter, joined, body, frozenset(map(digest, passed)))
    if not named:
        _check(above, header, [row for row in below if row.number >= body], report)
    if not given and len(header.fields) == 1 and re.search(r"\W", header.fields[0]):
        report.note(header.number, "read as a single column; if there are more, pass --delimiter")
    passed = (row for row in above + below if row.number < body and _is_only_words(row))
    return Layout(delimiter, header.fields, body, frozenset(map(digest, passed)))


def could_be_names(row: Row) -> bool:
    cells = [cell.lower() for cell in row.fields if cell]
    return len(cells) > 1 and len(cells) < 2 * len(set(cells) - MISSING) and not has_values(row)


def replaces(row: Row, header: list[str]) -> bool:
    """Whether the row is a new header, as new firmware writes: it begins as the old one, or has most of its names."""
    names = {cell.casefold() for cell in header if cell}
    shared = len(names.intersection(map(str.casefold, row.fields)))
    is_alike = row.fields[0] == header[0] != "" or (shared > 1 and 2 * shared > len(names))
    return is_alike and row.fields != header and could_be_names(row)


def _first_table(rows: list[Row]) -> list[Row]:
    """The rows above a second header, which must have no say in finding the first."""
    headers: list[Row] = []
    for index, (before, row) in enumerate(pairwise(rows), 1):
        if could_be_names(before):
            headers.append(before)
        for header in headers:
            data = (other for other in rows[:index] if other.number > header.number and has_values(other))
            if replaces(row, header.fields) and (first := next(data, None)):
                is_label = len(header.fields) == 2 and header.fields[1] not in row.fields
                if is_value(first.fields[0]) or not is_label:  # as in a title such as `Date,Monday`
                    return rows[:index]
    return rows


def _joined(upper: Row, header: Row) -> list[str] | None:
    """Names that only the line above them tells apart."""
    if len(upper.fields) != len(header.fields) or upper.number + 1 < header.number or has_values(upper):
        return None
    joined = [" ".join(filter(None, pair)) for pair in zip(upper.fields, header.fields, strict=True)]
    is_repeated = len(set(filter(None, header.fields))) < _filled(header)
    return joined if is_repeated and _filled(upper) > 1 and len(set(joined)) == len(joined) else None


def _first_data(above: list[Row], header: Row) -> Row | None:
    """Titles are labels with their values. Data begins with a value, repeats its label, or has many values."""
    for row, following in pairwise([*above, header]):
        if _filled(row) < 2 or not has_values(row) or row.fields[0].startswith(REMARKS):
            continue
        leads = has_values(Row(row.number, row.fields[:1]))
        if following is header and leads and row.number + 1 == header.number:
            return row
        is_run = len(row.fields) == len(following.fields) and has_values(following)
        if is_run and (leads or row.fields[0] == following.fields[0] or sum(map(is_value, row.fields)) > 1):
            return row
    return None


def _is_only_words(row: Row) -> bool:
    return not has_values(row) and any(cell and cell.lower() not in MISSING for cell in row.fields)


def _may_be_only_units(below: list[Row], *, named: bool) -> bool:
    """A logger writes up to two rows under its header well before its first reading."""
    if not named and len(below) == 1 and are_units(below[0]):
        return True
    has_unit = any(_UNIT.fullmatch(cell) or cell == "TS" for cell in below[0].fields)  # TS: a timestamp's
    return has_unit and len(below) <= 2 and not any(map(has_values, below))


def _may_be_more_header(below: list[Row]) -> bool:
    """Only the first reading tells titles from names, and a logger writes those long before it."""
    is_short = len(below) < _MAX_HEADER_ROWS
    return is_short and any(map(could_be_names, below)) and not any(map(has_values, below))


def _filled(row: Row) -> int:
    return sum(map(bool, row.fields))


def has_values(row: Row) -> bool:
    values = [cell for cell in row.fields if is_value(cell)]
    with suppress(ValueError):  # a run of years is a header
        years = [int(cell) for cell in values]
        if len(years) > 1 and 1900 <= years[0] <= 2100 and all(b == a + 1 for a, b in pairwise(years)):
            return False
    # Several times of day may be the names of a day's intervals.
    return bool(values) or sum(bool(_CLOCK.fullmatch(cell)) for cell in row.fields) == 1


def _header_index(rows: list[Row]) -> int | None:
    """The row of names above the first full row of values, in a table of several columns."""
    last = sorted(_filled(row) for row in rows[-5:] if len(row.fields) > 1)
    if not last:
        return None
    usual = last[len(last) // 2]
    data = next((i for i, row in enumerate(rows) if _filled(row) >= usual and has_values(row)), len(rows))
    candidates = [
        index
        for index, row in enumerate(rows[:data])
        if len(row.fields) >= max(usual, 2) and 2 * _filled(row) >= usual and not has_values(row)
    ]
    candidates = [index for index in candidates if _filled(rows[index]) > 1] or candidates
    if not candidates or data == len(rows) or data - candidates[0] > _MAX_HEADER_ROWS:
        return next(iter(candidates), None)
    names = [index for index in candidates if not are_units(rows[index])] or candidates
    return max(names, key=lambda i: (len(rows[i].fields) == len(rows[data].fields), _filled(rows[i])))


def _score(rows: list[Row], start: int) -> tuple[int, int, int]:
    """The right separator leaves fewest rows unexplained or uneven, and most values whole."""
    table = rows[start:]
    width = len(table[0].fields)
    fitting = [row.fields for row in table if extent(row.fields) <= width and len(row.fields) > 1]
    even = sum(len(cells) == width for cells in fitting)
    faults = 2 * len(rows) - len(fitting) - even
    return -faults, sum(is_value(cell) for cells in fitting for cell in cells), width


def _lone_delimiter(tables: dict[str, list[Row]]) -> str:
    """With no header of several columns: a separator that the rows use, so that errors can be exact."""
    lone = tables[";"]
    if lone and not is_value(lone[0].fields[0]) and all(is_value(row.fields[0]) for row in lone[1:]):
        return ";"  # one column, whose commas are decimal
    return max(",;\t", key=lambda mark: sum(len(row.fields) > 1 for row in tables[mark]))


def _lone_header_index(rows: list[Row], more: bool) -> int | None:
    plain = [index for index, row in enumerate(rows) if not row.fields[0].startswith(REMARKS)]
    if more and not any(has_values(rows[index]) for index in plain):
        return None  # so far these may all be titles
    data = next((place for place, index in enumerate(plain[:5]) if has_values(rows[index])), 0)
    if data and all(is_value(rows[index].fields[0]) for index in plain[data:]):
        words = [index for index in plain[:data] if rows[index].fields[0].lower() not in MISSING]
        return next((index for index in reversed(words) if not are_units(rows[index])), plain[0])
    return next(iter(plain), None)


def are_units(row: Row) -> bool:
    cells = [cell for cell in row.fields if cell not in ("", _NO_UNIT)]
    is_one_empty_reading = not cells and all(row.fields)
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return not (has_values(row) or is_one_empty_reading) and 2 * units >= len(cells)


def _body(header: Row, below: list[Row], report: Report, *, named: bool) -> int:
    """Pass over rows under the header that describe its columns, as data loggers write them."""
    body = header.number + 1 + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in header.fields)
    data = next((index for index, row in enumerate(below[:4]) if has_values(row)), 1)
    for row, following in pairwise(below[: data + 1]):
        labels = _labelled(row, below[data:])
        cells = set(filter(None, row.fields))
        only_units = cells == {_NO_UNIT} or all(map(_UNIT.fullmatch, cells))
        if row.fields == header.fields or not (labels > 1 or (are_units(row) and (labels or only_units))):
            break
        if not named and not are_units(row):
            raise report.refusal(row.number, f"this or line {header.number} could be the header; {_NAME_IT}")
        report.note(row.number, f"passed over a row of units: {show(', '.join(row.fields))}")
        body = following.number
    return body


def _labelled(row: Row, below: list[Row]) -> int:
    """How many words of this row stand above a column of values."""

    def held(other: Row, index: int) -> list[str]:
        return [cell for cell in other.fields[index : index + 1] if cell and cell.lower() not in MISSING]

    columns = (
        [cell for other in below[:3] for cell in held(other, index)]
        for index in range(len(row.fields))
        if held(row, index)
    )
    return sum(bool(cells) and all(map(is_value, cells)) for cells in columns)


def _rivals(title: Row, header: Row, below: list[Row]) -> bool:
    """Whether the line right above the header could be the header, over a first row of words."""
    if len(header.fields) == 1:
        return " " not in title.fields[0]
    is_as_wide = extent(title.fields) == extent(header.fields) and not has_values(title)
    return _filled(title) > 1 and _labelled(header, below[:1]) < (2 if is_as_wide else 1)


def _check(above: list[Row], header: Row, below: list[Row], report: Report) -> None:
    """Refuse a header that is only a guess."""
    if has_values(header):
        raise report.refusal(header.number, f"this looks like data, with no header above it; {_NAME_IT}")
    for index, (before, row) in enumerate(pairwise([header, *below])):
        is_full = len(set(row.fields)) == _filled(row) >= _filled(header) and not has_values(row)
        needed = 1 if row.number > before.number + 1 else 2
        if is_full and row.fields != header.fields and _labelled(row, below[index + 1 :]) >= needed:
            raise report.refusal(row.number, f"this or line {header.number} could be the header; {_NAME_IT}")
    if not above:
        return
    if data := _first_data(above, header):
        raise report.refusal(
            header.number, f"this looks like a header, but line {data.number} above it like data; {_NAME_IT}"
        )
    title = above[-1]
    stands_apart = title.number + 1 < header.number or title.fields[0].startswith(REMARKS)
    if not stands_apart and _rivals(title, header, below):
        raise report.refusal(header.number, f"this or line {title.number} could be the header; {_NAME_IT}")
    first = show(next(filter(None, above[0].fields)))
    report.note(header.number, f"taken as the header; passed over what is above it, from {first} on")
