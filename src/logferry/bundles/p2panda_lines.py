"""Reading p2panda's records from JSON lines, each with a hex `entry` and `operation`."""

from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path

import orjson

from logferry.bundles import lines
from logferry.bundles.cargo import ForeignCargo
from logferry.bundles.tally import Tally
from logferry.formats.p2panda.format import P2PANDA
from logferry.formats.varu64 import Malformed

MAX_LINE_CHARS = 16 << 20  # the largest record takes 2 MiB, and a line may have other keys


def read_lines(
    path: Path, file: BufferedReader, tally: Tally, on_read: Callable[[int], None]
) -> Iterator[ForeignCargo]:
    for where, text, end in lines.read(path, file, MAX_LINE_CHARS):
        on_read(end)
        try:
            if text is None:
                raise Malformed(f"it is longer than {MAX_LINE_CHARS >> 20} MiB")
            yield ForeignCargo.decode(P2PANDA, *_parts(text.decode(errors="replace")), where)
        except Malformed as error:
            tally.refuse(f"{where}: {error}")


def _parts(line: str) -> tuple[bytes, bytes]:
    try:
        row = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise Malformed(f"it is not one JSON object ({error.msg})") from None
    if not isinstance(row, dict):
        raise Malformed("it is not a JSON object; the file must have one object a line")
    return _from_hex(row, "entry"), _from_hex(row, "operation")


def _from_hex(row: dict[str, object], key: str) -> bytes:
    if not isinstance(text := row.get(key), str):
        raise Malformed(f"it has no `{key}` that is text")
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise Malformed(f"its `{key}` is not hex") from None
