"""Reading p2panda's records from JSON lines, each with a hex `entry` and `operation`."""

import codecs
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import orjson

from logferry.errors import InputError
from logferry.formats.p2panda import records
from logferry.formats.p2panda.records import Record
from logferry.formats.varu64 import Malformed
from logferry.lake.bundles import frames
from logferry.lake.bundles.p2panda_import import Found
from logferry.lake.bundles.tally import Tally

MAX_LINE_BYTES = 16 << 20  # the largest record takes 2 MiB, and a line may have other keys


def read_lines(path: Path, file: BinaryIO, tally: Tally, on_read: Callable[[int], None]) -> Iterator[Found]:
    done = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        if number == 1:
            _refuse_other_files(path, line)
        is_too_long = len(line) == MAX_LINE_BYTES and not line.endswith(b"\n")
        done += len(line)
        while is_too_long and (rest := file.readline(MAX_LINE_BYTES)) and not rest.endswith(b"\n"):
            done += len(rest)
        on_read(done)
        try:
            if is_too_long:
                raise Malformed(f"it is longer than {MAX_LINE_BYTES >> 20} MiB")
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield Found(f"line {number}", _record(line))
        except Malformed as error:
            tally.refuse(f"line {number}: {error}")


def _refuse_other_files(path: Path, start: bytes) -> None:
    if start.startswith(frames.FRAME_START):
        raise InputError(f"{path} is a bundle, which needs no --format; nothing was stored")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is in UTF-16; save it as UTF-8. Nothing was stored")


def _record(line: bytes) -> Record:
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
