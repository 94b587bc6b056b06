"""JSON is checked, and never encoded again: that could change a number."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice

import orjson

from logferry.records.limits import MAX_DEPTH, MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE
from logferry.records.lines import Line, Lines
from logferry.records.reader import Reader, Row
from logferry.records.report import Report, show

OVER_LINES = "each record needs one line, as `jq -c` writes it"

_STRING = r'"(?>[^"\\]++|\\.)*+"?'  # an unclosed one matches too, or a search would be quadratic
_STRUCTURE = re.compile(_STRING + r"|[\[\]{},]")
_PADDING = re.compile(f"({_STRING})|\\s+")
_NOT_FINITE = re.compile(f"({_STRING})|(?<![\\w.-])(?:NaN|-?Infinity)\\b")
_PIECE = re.compile(f'(?>[^"]{{1,256}}+|{_STRING}){{1,256}}+(?>[^",]++|{_STRING})*+')  # up to a comma
_NO_BRACKET = re.compile(_STRING + r'|[^"\[\]{}]++')
_LIST_OF_OBJECTS = re.compile(r"\[\s*+\{.*\}\s*+\]", re.S)
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}
_SHORT = 65536  # characters that are parsed at once
_SPACE = " \t\r\n"
_UNPACK = "`jq -c '.[]'` turns an array into one record a line"


class JsonLines(Reader):
    def check(self, line: Line) -> str:
        text = self._finite(line.text.strip(_SPACE), line.number)
        if self.is_second_pass:
            return text
        try:
            _validate(text)
        except orjson.JSONDecodeError as error:
            raise self.report.refusal(line.number, _explain(text, error)) from None
        if _is_too_deep(text):
            raise self.report.refusal(line.number, f"the record is {TOO_DEEP}")
        if _LIST_OF_OBJECTS.fullmatch(text):
            self.report.note(line.number, f"an array on a line is one record; {_UNPACK}", once="array")
        return text

    def _finite(self, text: str, number: int | None) -> str:
        if (finite := made_finite(text)) != text:
            self.report.note(number, "JSON has no NaN or Infinity, so each becomes null", once="nan")
        return finite


class JsonFile(JsonLines):
    """A whole file, which may also be one array of records or one object over many lines."""

    def __init__(self, report: Report, size: int, *, named_json: bool) -> None:
        super().__init__(report)
        self._size = size
        self._named_json = named_json

    def scan(self, lines: Lines, *, growing: bool) -> Iterator[Row | None]:
        filled = (line for line in lines if line and line.text.strip())
        opening = list(islice(filled, 2))
        if opening and self._is_document([line.text.strip() for line in opening]):
            return self._document(chain(opening, filled))
        return super().scan(chain(opening, filled), growing=growing)

    def _is_document(self, opening: list[str]) -> bool:
        try:
            _validate(self._finite(opening[0], None))
        except orjson.JSONDecodeError:
            # Two lines that open objects are JSON Lines, the first of them broken.
            return opening[0][0] == "[" or (opening[0][0] == "{" and opening[-1][0] != "{")
        is_array = opening[0][0] == "[" if self._named_json else bool(_LIST_OF_OBJECTS.fullmatch(opening[0]))
        return is_array and len(opening) == 1

    def _join(self, lines: Iterable[Line]) -> str:
        if self._size > MAX_RECORD_BYTES:
            raise self.report.refusal(None, f"the JSON document is {TOO_LARGE}; {_UNPACK}")
        text = bytearray()
        number = 1
        for line in lines:
            text += b"\n" * (line.number - number) + line.text.rstrip("\r\n").encode()
            number = line.number
        return text.decode()

    def _document(self, lines: Iterable[Line]) -> Iterator[Row]:
        text = self._finite(self._join(lines), None)
        is_array = text.lstrip().startswith("[")
        try:
            _validate(text)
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
                yield Row(number, ["".join(_PADDING.sub(r"\1", piece) for piece in _pieces(item))])


def made_finite(text: str) -> str:
    """Python writes NaN and Infinity, which no reader of JSON need take."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return "".join(_NOT_FINITE.sub(lambda found: found[1] or "null", piece) for piece in _pieces(text))


def _explain(text: str, error: orjson.JSONDecodeError) -> str:
    if _is_too_deep(text):
        return f"the record is {TOO_DEEP}"
    if text in ("[", "{"):
        advice = f"; {OVER_LINES}"
    else:
        advice = (
            "" if text.startswith(("{", "[", "]", "}", '"')) else "; for other kinds of input pass --format"
        )
    return f"{show(text)} is not JSON ({error.msg}, at column {error.colno}){advice}"


def _pieces(text: str) -> Iterable[str]:
    """Cut before commas, and never within a string."""
    return [text] if len(text) <= _SHORT else (piece[0] for piece in _PIECE.finditer(text))


def _validate(text: str) -> None:
    """Parsed whole, a text of small items takes thirty times its size. So each piece is made a document."""
    if len(text) <= _SHORT:
        orjson.loads(text)
        return
    opened, at = "", 0
    for piece in _pieces(text):
        before = opened.replace("{", '{"":') + "0" if at else ""
        opened += _NO_BRACKET.sub("", piece)
        for _ in range(MAX_DEPTH):
            opened = opened.replace("{}", "").replace("[]", "")
        after = ',"":0' if opened.endswith("{") else ",0"
        after += opened[::-1].replace("{", "}").replace("[", "]")
        try:
            orjson.loads(before + piece + (after if at + len(piece) < len(text) else ""))
        except orjson.JSONDecodeError as error:
            place = at + min(max(error.pos - len(before), 0), len(piece))
            raise orjson.JSONDecodeError(error.msg, text, place) from None
        at += len(piece)


def _structure(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each bracket, comma and string, with the depth after it."""
    depth = 0
    for token in _STRUCTURE.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        yield token, depth


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    brackets = chain.from_iterable(_NO_BRACKET.sub("", piece) for piece in _pieces(text))
    return any(map(MAX_DEPTH.__lt__, accumulate(map(_STEPS.__getitem__, brackets))))


def _items(array: str) -> Iterator[tuple[int, int]]:
    start = array.index("[") + 1
    for token, depth in _structure(array):
        if depth == 0 or (depth == 1 and token[0] == ","):
            yield start, token.start()
            start = token.end()
