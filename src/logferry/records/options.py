"""The flags that settle how a file is read."""

import codecs
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args

from logferry.errors import UsageError

Format = Literal["jsonl", "csv", "lines", "raw"]

EXTENSIONS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "lines",
    ".log": "lines",
}
_MARK = re.compile('[^"\r\n\0\ud800-\udfff]')  # a byte that is not UTF-8 arrives as a surrogate
# These spell characters as escapes, so they can yield line ends within a line, or half a surrogate pair.
_ESCAPES = ("utf-7", "unicode-escape", "raw-unicode-escape", "punycode", "idna")


@dataclass(frozen=True)
class Options:
    format: Format | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    text_columns: Sequence[str] = ()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    number_columns: Sequence[str] = ()
    missing: Sequence[str] = ()
    names: Sequence[str] = ()
    short_rows: bool = False

    def __post_init__(self) -> None:
        if self.names and isinstance(self.names, str):
            object.__setattr__(self, "names", [name.strip() for name in self.names.split(",")])
        for option in ("text_columns", "number_columns", "missing", "names"):
            given = getattr(self, option) or ()
            words = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
            if not all(isinstance(word, str) for word in words):
                raise UsageError(f"{option} takes strings, not {words!r}")
            object.__setattr__(self, option, words)
        if str(self.delimiter).lower() in ("tab", "\\t"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        if self.format not in (None, *get_args(Format)):
            raise UsageError(f"--format takes jsonl, csv, lines or raw, not {self.format!r}")
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str) and _MARK.fullmatch(self.delimiter)
        ):
            raise UsageError(f"--delimiter takes one character, or the word tab, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise UsageError(f"--date-order takes dmy, mdy or ymd, not {self.date_order!r}")
        if self.header_line is not None and not (isinstance(self.header_line, int) and self.header_line >= 0):
            raise UsageError("--header-line takes a whole number, from 1; 0 says that there is no header")
        try:
            "\n".encode(self.encoding)
        except (LookupError, ValueError, TypeError):
            raise UsageError(f"--encoding {self.encoding!r} is unknown; try cp1252 or utf-16") from None
        if codecs.lookup(self.encoding).name in _ESCAPES:
            raise UsageError(f"--encoding {self.encoding!r} is not one for files; try cp1252 or utf-16")

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise UsageError(f"{unknown[0]!r} is no option; there are {', '.join(known)}")
        if not isinstance(given.get("short_rows", False), bool):
            raise UsageError("short_rows takes true or false")
        return cls(**given)

    def choose_format(self, default: Format | None) -> Format | None:
        """The format to read, given the one that the input suggests."""
        chosen = self.format or default
        csv_flags = {
            "--delimiter": self.delimiter,
            "--decimal": self.decimal,
            "--header-line": self.header_line,
            "--text": self.text_columns or None,
            "--date-order": self.date_order,
            "--number": self.number_columns or None,
            "--missing": self.missing or None,
            "--names": self.names or None,
            "--short-rows": self.short_rows or None,
        }
        for flag, value in csv_flags.items():
            if value is not None and chosen not in (None, "csv"):
                raise UsageError(f"{flag} is for CSV, but this is read as {chosen}; pass --format csv")
        return chosen
