"""Reading p2panda's records from JSON lines, each with a hex `entry` and `operation`."""

import codecs
from collections.abc import Callable, Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path

import orjson

from logferry.errors import InputError
from logferry.formats.p2panda import records
from logferry.formats.p2panda.records import Record
from logferry.formats.varu64 import Malformed
from logferry.lake.bundles import frames
from logferry.lake.bundles.p2panda_import import Found
from logferry.lake.bundles.tally import Tally

MAX_LINE_CHARS = 16 << 20  # the largest record takes 2 MiB, and a line may have other keys


def read_lines(
    path: Path, file: BufferedReader, tally: Tally, on_read: Callable[[int], None]
) -> Iterator[Found]:
    done, is_blank = 0, True
    for number, line in enumerate(_lines(path, file), 1):
        on_read(done := done + len(line))
        if not (text := line.removeprefix("\ufeff").strip()):
            continue
        if is_blank and text.startswith("["):
            raise InputError(f"{path} is a JSON array, where one object a line is needed; nothing was stored")
        is_blank = False
        try:
            if len(line) > MAX_LINE_CHARS:
                raise Malformed(f"it is longer than {MAX_LINE_CHARS >> 20} MiB")
            yield Found(f"line {number}", _record(text))
        except Malformed as error:
            tally.refuse(f"line {number}: {error}")
    if is_blank:
        raise InputError(f"{path} is empty; nothing was stored")


def _lines(path: Path, file: BufferedReader) -> Iterator[str]:
    """Of a line that is too long, only enough to show that."""
    _refuse_other_files(path, file.peek())
    with TextIOWrapper(file, "utf-8", errors="replace") as text:
        while line := text.readline(MAX_LINE_CHARS + 1):
            yield line
            while line and not line.endswith("\n"):
                line = text.readline(MAX_LINE_CHARS)


def _refuse_other_files(path: Path, start: bytes) -> None:
    if start.startswith(frames.FRAME_START):
        raise InputError(f"{path} is a bundle, which needs no --format; nothing was stored")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is in UTF-16; save it as UTF-8. Nothing was stored")


def _record(line: str) -> Record:
    try:
        row = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise Malformed(f"it is not one JSON object ({error.msg})") from None
    if not isinstance(row, dict):
        raise Malformed("it is not a JSON object; the file must have one object a line")
    return records.decode(_from_hex(row, "entry"), _from_hex(row, "operation"))


def _from_hex(row: dict[str, object], key: str) -> bytes:
    if not isinstance(text := row.get(key), str):
        raise Malformed(f"it has no `{key}` that is text")
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise Malformed(f"its `{key}` is not hex") from None
