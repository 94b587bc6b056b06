"""JSON is checked, and never encoded again: that could change a number."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import orjson

from logferry.records.limits import MAX_DEPTH, MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE
from logferry.records.lines import Line, Lines
from logferry.records.reader import Reader, Row
from logferry.records.report import Report, show

_STRING = r'"(?:[^"\\]++|\\.)*+"?'  # an unclosed one matches too, or a search would be quadratic
_STRUCTURE = re.compile(_STRING + r"|[\[\]{},]")
_PADDING = re.compile(f"({_STRING})|\\s+")
_SPACE = " \t\r\n"
_UNPACK = "`jq -c '.[]'` turns an array into one record a line"


class JsonLines(Reader):
    def check(self, line: Line) -> str:
        text = line.text.strip(_SPACE)
        if self.is_second_pass:
            return text
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise self.report.refusal(line.number, _explain(text, error)) from None
        if _is_too_deep(text):
            raise self.report.refusal(line.number, f"the record is {TOO_DEEP}")
        if _is_list_of_objects(value):
            self.report.note(line.number, f"an array on a line is one record; {_UNPACK}", once="array")
        return text


class JsonFile(JsonLines):
    """A whole file, which may also be one array of records or one object over many lines."""

    def __init__(self, report: Report, *, named_json: bool) -> None:
        super().__init__(report)
        self._named_json = named_json

    def scan(self, lines: Lines, *, growing: bool) -> Iterator[Row | None]:
        filled = (line for line in lines if line and line.text.strip())
        opening = list(islice(filled, 2))
        if opening and self._is_document([line.text.strip() for line in opening]):
            return self._document(chain(opening, filled))
        return super().scan(chain(opening, filled), growing=growing)

    def _is_document(self, opening: list[str]) -> bool:
        try:
            value = orjson.loads(opening[0])
        except orjson.JSONDecodeError:
            # Two lines that open objects are JSON Lines, the first of them broken.
            return opening[0][0] == "[" or (opening[0][0] == "{" and opening[-1][0] != "{")
        is_array = isinstance(value, list) if self._named_json else _is_list_of_objects(value)
        return is_array and len(opening) == 1

    def _join(self, lines: Iterable[Line]) -> str:
        text = bytearray()
        number = 1
        for line in lines:
            if line.end > MAX_RECORD_BYTES:
                raise self.report.refusal(line.number, f"the JSON document is {TOO_LARGE}; {_UNPACK}")
            text += b"\n" * (line.number - number) + line.text.rstrip("\r\n").encode()
            number = line.number
        return text.decode()

    def _document(self, lines: Iterable[Line]) -> Iterator[Row]:
        text = self._join(lines)
        try:
            is_array = isinstance(orjson.loads(text), list)
        except orjson.JSONDecodeError as error:
            line = text.split("\n", error.lineno)[error.lineno - 1]
            raise self.report.refusal(error.lineno, _explain(line.strip(), error)) from None
        if is_array:
            self.report.note(None, "holds one JSON array; each of its items is a record")
        number, counted = 1, 0
        for start, end in _items(text) if is_array else [(0, len(text))]:
            item = text[start:end].lstrip()
            number += text.count("\n", counted, counted := end - len(item))
            if _is_too_deep(item):
                raise self.report.refusal(number, f"the record is {TOO_DEEP}")
            if item:
                yield Row(number, [_PADDING.sub(r"\1", item)])


def _explain(text: str, error: orjson.JSONDecodeError) -> str:
    if _is_too_deep(text):
        return f"the record is {TOO_DEEP}"
    if text in ("[", "{"):
        advice = "; each record needs one line, as `jq -c` writes it"
    elif re.search(r"[:,\[]\s*-?(NaN|Infinity)\b", text):
        advice = "; JSON has no NaN or Infinity, so write null"
    else:
        advice = (
            "" if text.startswith(("{", "[", "]", "}", '"')) else "; for other kinds of input pass --format"
        )
    return f"{show(text)} is not JSON ({error.msg}, at column {error.colno}){advice}"


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _structure(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each bracket, comma and string, with the depth after it."""
    depth = 0
    for token in _STRUCTURE.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        yield token, depth


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    return any(depth > MAX_DEPTH for _, depth in _structure(text))


def _items(array: str) -> Iterator[tuple[int, int]]:
    start = array.index("[") + 1
    for token, depth in _structure(array):
        if depth == 0 or (depth == 1 and token[0] == ","):
            yield start, token.start()
            start = token.end()
