"""A fleet's devices, from one CSV file. The rules are in docs/reference/rosters.md."""

import logging
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from logferry.errors import InputError
from logferry.formats.ssb.ids import feed_key
from logferry.records import moments
from logferry.records.cells import DATES, FAILED, MISSING
from logferry.records.header import REMARKS, parse
from logferry.records.limits import MAX_NAME_LENGTH
from logferry.records.lines import BOM, Line
from logferry.records.reader import Row
from logferry.records.report import Report, show
from logferry.records.rows import Rows, extent, is_blank

MAX_ROSTER_BYTES = 16 << 20  # over 100,000 devices

_COLUMNS = ("key", "name", "from", "until")
_HEADER_LINES = 100
_AS_TEXT = re.compile(r"'(.*)|=\"(.*)\"")  # the two ways to tell a spreadsheet that a cell is text
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+?\d+|[\d.,]+0{12}", re.I)
_SERIAL_DATE = re.compile(r"\d{5}([.,]\d+)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.I)
_NEAR_MISSES = {
    "from": re.compile(r"(?<![a-z])(valid)?(from|since|start)(date)?(?![a-z])"),
    "until": re.compile(
        r"(?<![a-z])(valid)?(untill?|till?|end)(date)?(?![a-z])|^(valid.?)?to$|expir|retire|decommission"
    ),
}
_FOREVER = 2**63


class Device(NamedTuple):
    """One row: a key that serves under a name from `from_us` up to, but not including, `until_us`."""

    key: bytes
    name: str
    from_us: int | None = None
    until_us: int | None = None

    @property
    def period(self) -> tuple[int, int]:
        start, end = self.from_us, self.until_us
        return -_FOREVER if start is None else start, _FOREVER if end is None else end


class Roster(NamedTuple):
    """In the file's order. A key that has moved has a row for each period, and these never overlap."""

    devices: tuple[Device, ...]

    def names(self) -> dict[bytes, str]:
        """Each key's latest name."""
        return {device.key: device.name for device in sorted(self.devices, key=lambda row: row.period)}

    def periods(self) -> dict[bytes, list[tuple[int, int]]]:
        """Each key's times in service, in order."""
        periods: dict[bytes, list[tuple[int, int]]] = {}
        for device in sorted(self.devices, key=lambda row: row.period):
            periods.setdefault(device.key, []).append(device.period)
        return periods


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]


def read_roster(path: str | os.PathLike[str]) -> Roster:
    report = Report(path, partial(logging.getLogger("logferry").warning, "%s"))
    rows = list(_rows(_lines(Path(os.path.expanduser(path)), report), report))
    if not rows:
        raise report.refusal(None, "lists no device")
    order = _date_order(rows, report)
    numbered = [(row.line, _device(row, order, report)) for row in rows]
    _refuse_overlaps(numbered, report)
    return Roster(tuple(device for _, device in numbered))


def _lines(path: Path, report: Report) -> list[Line]:
    with report.reading(), path.open("rb") as file:
        data = file.read(MAX_ROSTER_BYTES + 1)
    if len(data) > MAX_ROSTER_BYTES:
        raise report.refusal(None, f"is larger than a roster's limit of {MAX_ROSTER_BYTES >> 20} MiB")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise report.refusal(None, "is a workbook; save it as CSV UTF-8")
    lines = []
    for number, raw in enumerate(data.splitlines(keepends=True), 1):
        try:
            lines.append(Line(number, raw.decode().removeprefix(BOM), 0))
        except UnicodeDecodeError as error:
            cause = f"byte 0x{raw[error.start]:02x} is not UTF-8; save the roster as CSV UTF-8"
            raise report.refusal(number, cause) from None
    return lines


def _titles(row: Row) -> list[str]:
    return [cell.lstrip("# ").casefold() for cell in row.fields]


def _header(lines: list[Line], report: Report) -> tuple[str, Row]:
    """The separator, and the first row that it splits into the columns that a roster needs."""
    found = [
        (mark, row)
        for mark in ",;\t| "
        for row in parse(lines[:_HEADER_LINES], mark, report)
        if {"key", "name"} <= set(_titles(row)) and (mark != " " or set(_titles(row)) <= set(_COLUMNS))
    ]
    if not found:
        raise report.refusal(
            None, "has no header with the columns key and name; begin it with the line key,name"
        )
    mark, header = found[0]
    for column in _COLUMNS:
        if _titles(header).count(column) > 1:
            raise report.refusal(header.number, f"two columns are named {column}; rename one")
    return mark, header


def _note_near_misses(titles: list[str], line: int, report: Report) -> None:
    """A column of dates that is passed over would leave a retired key in service."""
    for column, pattern in _NEAR_MISSES.items():
        if column not in titles and (near := next(filter(pattern.search, titles), None)):
            report.note(
                line, f"the column {show(near)} is not read; if it is meant as {column}, name it that"
            )


def _rows(lines: list[Line], report: Report) -> Iterator[_Row]:
    mark, header = _header(lines, report)
    titles = _titles(header)
    _note_near_misses(titles, header.number, report)
    for row in _records(lines[header.number - 1 :], mark, report):
        cells = dict.fromkeys(_COLUMNS, "") | dict(zip(titles, row.fields, strict=False))
        if is_blank(row) or _titles(row) == titles or _is_remark(row, cells["key"]):
            continue
        if extent(row.fields) > len(titles):
            counts = f"the header has {len(titles)} columns but this row has {extent(row.fields)}"
            raise report.refusal(row.number, f"{counts}; a cell that holds {show(mark)} needs quotes")
        for title, cell in zip(titles, row.fields, strict=False):
            if not title and moments.spellings(cell):
                advice = "if it is meant as from or until, name its column that"
                report.note(row.number, f"the date {show(cell)} is not read; {advice}", once="unnamed")
        if any(cells[column] for column in _COLUMNS):
            dates = {column: "" for column in ("from", "until") if cells[column].lower() in MISSING}
            yield _Row(row.number, cells | dates)


def _records(lines: list[Line], mark: str, report: Report) -> Iterator[Row]:
    rows = Rows(mark, report)
    try:
        yield from filter(None, map(rows.feed, lines))
    except InputError as error:
        raise InputError(str(error).removesuffix("; or check --delimiter")) from None
    if rows.opened:
        raise report.refusal(rows.opened, "a quote opens here and never closes")


def _is_remark(row: Row, key: str) -> bool:
    """Never a row that may be a device, such as one named #12."""
    first = row.fields[0]
    if _key(key) or key.lower() in FAILED | {"#n/a"} or set(key) == {"#"}:
        return False
    stands_alone = len(row.fields) == 1 or (extent(row.fields) == 1 and first.startswith("# "))
    return bool(_TOTAL.fullmatch(first)) or (first.startswith(REMARKS) and (first == key or stands_alone))


def _key(cell: str) -> bytes | None:
    if quoted := _AS_TEXT.fullmatch(cell):
        cell = quoted[1] or quoted[2] or ""
    return bytes.fromhex(cell) if re.fullmatch(r"[0-9a-fA-F]{64}", cell) else feed_key(cell)


def _why_no_key(cell: str) -> str:
    if not cell:
        return "the key is empty"
    if _ROUNDED.fullmatch(cell) or cell.startswith("#"):
        return f"a spreadsheet has turned the key into {show(cell)}; format the column as text and paste it again"
    if re.fullmatch(r"[0-9a-fA-F]+", cell):
        return f"the key {show(cell)} has {len(cell)} hex digits, where `logferry id` prints 64"
    return f"{show(cell)} is not a key: that is 64 hex digits, as `logferry id` prints it, or an SSB feed id"


def _date_order(rows: list[_Row], report: Report) -> str:
    """One order of day, month and year must fit all the file's dates, and leave each just one meaning."""
    dated = [(row.line, cell) for row in rows for column in ("from", "until") if (cell := row.cells[column])]
    orders = set(DATES)
    for line, cell in dated:
        fitting = moments.spellings(cell)
        if not fitting and _SERIAL_DATE.fullmatch(cell):
            raise report.refusal(line, f"{show(cell)} is a spreadsheet's count of days; format it as a date")
        if not fitting:
            raise report.refusal(
                line, f"{show(cell)} is not a date; write it as 2026-03-17, or leave it empty"
            )
        if orders.isdisjoint(fitting):
            raise report.refusal(
                line, f"{show(cell)} has day and month in another order than the dates above"
            )
        orders.intersection_update(fitting)
    for line, cell in dated:
        if len(choices := sorted({moments.spellings(cell)[order] for order in orders})) > 1:
            raise report.refusal(line, f"{show(cell)} could be {' or '.join(choices)}; write one of those")
    return min(orders)


def _device(row: _Row, order: str, report: Report) -> Device:
    name = row.cells["name"]
    if not (key := _key(row.cells["key"])):
        raise report.refusal(row.line, _why_no_key(row.cells["key"]))
    if not name or len(name) > MAX_NAME_LENGTH:
        raise report.refusal(row.line, f"the name must have 1 to {MAX_NAME_LENGTH:,} characters")
    # Spreadsheets and data frames save a bare date as its midnight.
    start, end = (moments.spellings(row.cells[column]).get(order, "") for column in ("from", "until"))
    end = re.sub(r"T00:00:00(\.0+)?$", "", end)
    device = Device(
        key, name, moments.start_of(start) if start else None, moments.end_of(end) if end else None
    )
    if device.period[0] >= device.period[1]:
        raise report.refusal(row.line, f"until, {end}, is not after from, {start}")
    return device


def _refuse_overlaps(numbered: list[tuple[int, Device]], report: Report) -> None:
    in_order = sorted(numbered, key=lambda pair: (pair[1].key, pair[1].period))
    for (one, earlier), (other, later) in pairwise(in_order):
        if earlier.key == later.key and later.period[0] < earlier.period[1]:
            raise report.refusal(
                max(one, other),
                f"the key {later.key.hex()[:12]} is on line {min(one, other)} too, for an overlapping time; "
                "remove one row, or end one with until (which includes its day) before the other's from",
            )
