"""JSON as JavaScript reads and writes it, since that is what SSB signs."""

import json
import re
from decimal import Decimal
from math import isfinite
from typing import Any, NoReturn

import orjson

from logferry.errors import InputError
from logferry.formats.varu64 import Malformed

MAX_DEPTH = 100  # its indentation alone makes a message too long from depth 64
MAX_EXACT_INTEGER = 2**53

_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_LAST_INDEX = 2**32 - 2
_SURROGATE = re.compile("[\ud800-\udfff]")


class Invalid(InputError, Malformed):
    """Not a valid message. `rule` is one word, such as "json", "fields" or "size"."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(rule, detail)
        self.rule = rule
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def parse(text: bytes) -> Any:
    """Accepts what `JSON.parse` does, if it is UTF-8."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass  # it also refuses lone surrogates and numbers that overflow
    try:
        return json.loads(text.decode(), parse_int=_integer, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise Invalid("json", f"it is not JSON: {error}") from None


def stringify(value: Any) -> tuple[bytes, bytes]:
    """The UTF-8 of `JSON.stringify(value, null, 2)`, then of `JSON.stringify(value)`."""
    if _is_plain(value, MAX_DEPTH):
        try:
            # orjson's results keep the whole of their working buffers, so the one that is kept is copied.
            return orjson.dumps(value, option=orjson.OPT_INDENT_2), bytes(memoryview(orjson.dumps(value)))
        except orjson.JSONEncodeError:
            pass  # a lone surrogate
    return _write(value, "\n", MAX_DEPTH).encode(), _write(value, "", MAX_DEPTH).encode()


def units(text: str) -> int:
    """Its length in JavaScript."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 16 else float(digits)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no JSON value")


def _is_plain(value: Any, depth: int) -> bool:
    """Whether orjson writes it as JavaScript does: no key may sort as an index, and no number need an exponent."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if key.isdigit() or not (type(item) is str or (depth and _is_plain(item, depth - 1))):
                return False
        return True
    if kind is int:
        return bool(-MAX_EXACT_INTEGER <= value <= MAX_EXACT_INTEGER)
    if kind is list:
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    if kind is float:
        return abs(value) >= 1e-4 and isfinite(value) and not value.is_integer()
    return kind is str or kind is bool or value is None


def _write(value: Any, margin: str, depth: int) -> str:
    """`margin` starts each line at this level; it is empty for the compact form."""
    if not isinstance(value, dict | list):
        return _scalar(value)
    if depth < 0:
        raise Invalid("size", f"it nests over {MAX_DEPTH} deep")
    inner, colon = (margin + "  ", ": ") if margin else ("", ":")
    if isinstance(value, dict):
        opening, closing = "{}"
        items = [
            _scalar(key) + colon + _write(value[key], inner, depth - 1) for key in sorted(value, key=_rank)
        ]
    else:
        opening, closing = "[]"
        items = [_write(item, inner, depth - 1) for item in value]
    return opening + (inner + f",{inner}".join(items) + margin if items else "") + closing


def _rank(key: str) -> int:
    return min(int(key), _LAST_INDEX + 1) if _INDEX.fullmatch(key) else _LAST_INDEX + 1


def _scalar(value: Any) -> str:
    if isinstance(value, str):
        return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):x}", json.dumps(value, ensure_ascii=False))
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, int | float):
        raise Invalid("json", f"it holds {type(value).__name__}, which is no JSON value")
    return _number(float(value))


def _number(number: float) -> str:
    if not isfinite(number):
        return "null"
    if number == 0:
        return "0"
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number)), "f").removesuffix(".0")
    digits, _, exponent = repr(number).partition("e")
    return f"{digits}e{int(exponent):+d}"
