"""Every way in which one CSV cell can be read, whatever its column holds."""

import math
import re
from datetime import date, timedelta
from functools import lru_cache

# A reading's name, and the JSON that the cell becomes under it.
Readings = dict[str, str]

NUMBERS = frozenset({".", ","})  # by decimal mark
DATES = frozenset({"dmy", "mdy", "ymd"})
ALL = NUMBERS | DATES | {"boolean"}

MISSING = frozenset(
    {"na", "n/a", "#n/a", "nan", "-nan", "null", "none", "\\n", "-", "--", "---", "--.-", "?"}
)
# These say more than "no value", so the user hears when one becomes null.
FAILED = frozenset(
    {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
    | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
)

_LONGEST_VALUE = 80
# The minus sign, and the full-width forms of + , - . / the digits and the colon.
_TYPOGRAPHY = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(ord("+"), ord(":") + 1)}
# Data loggers pad readings to one width. With a fraction, 09.5 is a number, where 007 is a code.
_CODE = re.compile(
    r"[+-]?0(?!\d+[.,]\d+$)\d[\d.,]*|[+-]?\d{16,}|\+\d{7,}|\d{2,}[eE]\d+|0[eE]\d+|(\d{1,3}\.){3}\d{1,3}", re.A
)
_NUMBER = {
    mark: re.compile(
        rf"([+-]?)(\d*|[1-9]\d{{0,2}}([{group}'\u2019\xa0\u202f])\d{{3}}(?:\3\d{{3}})*)"
        rf"(?:[{mark}](\d*))?([eE][+-]?\d+)?",
        re.A,
    )
    for mark, group in (".,", ",.")
}

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})([-/. ])(\d\d?|[a-z]{3,9})(?:\2|, )(\d{1,4})(.*)", re.A | re.I)
_USUAL_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?Z?", re.A)
_TIME = re.compile(
    r"(?:T|,? +)(\d\d?):([0-5]?\d)(?::(60|[0-5]?\d)([.,]\d+)?)?"
    r"[ \u202f]?([ap]m)? ?(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?",
    re.A | re.I,
)


_SHORT_YEAR = re.compile(r"\d\d([-/. ])[a-z]{3,9}\1\d\d?(?!\d)", re.A | re.I)


def year_first(cell: str) -> str:
    """`24-Jan-25` as `2024-Jan-25`."""
    return ("20" if cell < "69" else "19") + cell if _SHORT_YEAR.match(cell) else cell


def is_value(cell: str) -> bool:
    """Whether the cell is unlikely to be a column's name."""
    return bool(readings(cell) or _CODE.fullmatch(cell))


def readings(cell: str) -> Readings:
    """Empty for a cell that can only be text."""
    return _readings(cell) if len(cell) <= _LONGEST_VALUE else {}


@lru_cache(maxsize=8192)
def _readings(cell: str) -> Readings:
    if _USUAL_MOMENT.fullmatch(cell) and _readings(cell[:10]):  # each is new, so the cache is no help
        return dict.fromkeys(DATES, f'"{cell[:10]}T{cell[11:]}"')
    if cell.lower() in ("true", "false"):
        return {"boolean": cell.lower()}
    cell = cell.translate(_TYPOGRAPHY)
    numbers = {} if _CODE.fullmatch(cell) else {mark: n for mark in NUMBERS if (n := _number(cell, mark))}
    return numbers or _dates(cell)


def _number(cell: str, mark: str) -> str | None:
    """The same digits in JSON's spelling, with no float in between to round them."""
    if not (match := _NUMBER[mark].fullmatch(cell)):
        return None
    sign, whole, group, fraction, exponent = match.groups()
    if not (whole or fraction):
        return None
    text = sign.strip("+") + (whole.replace(group or " ", "").lstrip("0") or "0")
    text += ("" if fraction is None else "." + (fraction or "0")) + (exponent or "")
    return text if math.isfinite(float(text)) else None


def _dates(cell: str) -> Readings:
    if not (match := _DATE.fullmatch(cell)):
        return {}
    first, separator, second, third, rest = match.groups()
    if (time := _time(rest) if rest else "") is None:
        return {}
    if len(first) == 4 and first.isdigit() and (separator != " " or second.isalpha()):
        # 2024.1.5 is more often a version than a date.
        is_version = separator == "." and len(second + third) < 4
        days = dict.fromkeys(DATES, None if is_version else _day(first, second, third))
    elif first.isalpha() or second.isalpha():
        month, day = (first, second) if first.isalpha() else (second, first)
        days = dict.fromkeys(DATES, _day(third, month, day))
    elif separator == " " or (len(third) == 2 and separator != "/" and len(first + second) < 4):
        return {}
    else:
        days = {"dmy": _day(third, second, first), "mdy": _day(third, first, second)}
        if len(third) == 2 and any(days.values()):
            days["ymd"] = _day(first, second, third)
    later = timedelta(days=time.startswith("T24"))  # loggers end a day at 24:00
    time = time.replace("T24", "T00")
    return {order: f'"{day + later}{time}"' for order, day in days.items() if day}


def _day(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if year < "69" else 1900  # as strptime has it
    try:
        found = date(century + int(year), _MONTHS.get(month.lower()) or int(month), int(day))
    except ValueError:
        return None
    return found if 1600 <= found.year < 2400 else None  # beyond these, a part number


def _time(text: str) -> str | None:
    if not (match := _TIME.fullmatch(text)):
        return None
    hours, minute, second, fraction, half, zone = match.groups("")
    hour = int(hours)
    if hour > (12 if half else 23 if (minute + second + fraction).strip("0.,") else 24):
        return None
    if half:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    if zone.isalpha() or zone in ("+00", "+0000", "+00:00"):
        zone = "Z"
    elif zone:
        zone = f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}"
    return f"T{hour:02}:{minute:0>2}:{second:0>2}{fraction.replace(',', '.')}{zone}"
