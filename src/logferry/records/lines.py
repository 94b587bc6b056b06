"""Bytes into numbered lines of text that know where they end."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from logferry.records.limits import MAX_RECORD_BYTES, TOO_LARGE
from logferry.records.report import Report

CHUNK_BYTES = 256 * 1024
BOM = "\ufeff"


class Line(NamedTuple):
    number: int
    text: str  # with its line end
    end: int  # offset of the next line's first byte


START = Line(0, "", 0)

# None is a pause: no more input is at hand, so pass on what is whole before asking again.
Lines = Iterable[Line | None]


class Splitter:
    """Splits before decoding, so that offsets are exact and a bad byte has a line number."""

    def __init__(self, encoding: str, first_byte: bytes, report: Report) -> None:
        name = codecs.lookup(encoding).name.removesuffix("-sig")
        if name in ("utf-16", "utf-32"):  # only the first line carries the byte order
            name += "-be" if first_byte == BOM.encode(name + "-be")[:1] else "-le"
        self._encoding = name
        self._report = report
        self._ends = ("\r".encode(name), "\n".encode(name))
        self._width = len(self._ends[1])
        self.unfinished = False

    def split(self, data: bytes) -> list[bytes]:
        if self._ends == (b"\r", b"\n"):
            return data.splitlines(keepends=True)
        cr, lf = map(re.escape, self._ends)
        end = b"%b%b|%b|%b" % (cr, lf, cr, lf)
        # Possessive, or the search keeps a way back for every character of a long line.
        return re.findall(b"(?s)(?>(?!%b).{%d})*+(?:%b)|.+" % (end, self._width, end), data)

    def loosely(self, raw: bytes) -> str:
        return raw.decode(self._encoding, "replace").removeprefix(BOM)

    def lines(self, chunks: Iterable[bytes | None], after: Line, *, growing: bool) -> Iterator[Line | None]:
        """In a growing file, a last line with no line end is left, and `unfinished` says so."""
        number, text, end = after
        for raw in self._pieces(chunks):
            if raw is None:
                yield None
                continue
            end += len(raw)
            if self._width == 1 and raw[0] == 0:
                self._report.note(number + 1, "passed over NUL bytes, as a power cut leaves", once="nul")
                if not (raw := raw.lstrip(b"\0")):
                    continue
            if growing and not self._is_ended(raw) and len(raw) <= MAX_RECORD_BYTES:
                self.unfinished = True
                return
            if not (raw == self._ends[1] and text.endswith("\r")):  # a CRLF that came in two parts
                number += 1
            try:
                text = self._decode(raw, number)
            except ValueError as error:
                yield None
                raise self._report.refusal(number, str(error)) from None
            yield Line(number, text, end)

    def _is_ended(self, raw: bytes) -> bool:
        return raw.endswith(self._ends) and len(raw) % self._width == 0

    def _pieces(self, chunks: Iterable[bytes | None]) -> Iterator[bytes | None]:
        rest = bytearray()
        for chunk in chunks:
            if chunk is None:
                yield None
                continue
            rest += chunk
            if any(end in rest[-len(chunk) - self._width :] for end in self._ends):
                pieces = self.split(bytes(rest))
                rest = bytearray(b"" if self._is_ended(pieces[-1]) else pieces.pop())
                yield from pieces
            if self._width == 1 and rest.startswith(b"\0"):  # a hole can be longer than any line
                yield bytes(hole := len(rest) - len(rest.lstrip(b"\0")))
                del rest[:hole]
            if len(rest) > MAX_RECORD_BYTES:
                break
        if rest:
            yield bytes(rest)

    def _decode(self, raw: bytes, number: int) -> str:
        if len(raw) > MAX_RECORD_BYTES:
            raise ValueError(f"the line is {TOO_LARGE}; --format raw takes a whole file as one payload")
        advice = "name the file's encoding with --encoding, such as cp1252 or utf-16"
        try:
            text = raw.decode(self._encoding)
        except UnicodeDecodeError as error:
            raise ValueError(f"byte 0x{raw[error.start]:02x} is not {self._encoding}; {advice}") from None
        if number == 1 and "\0" in text:
            raise ValueError(f"NUL bytes are not text; {advice}, or pass --format raw")
        return text.removeprefix(BOM)  # on any line: joined files each bring their own
