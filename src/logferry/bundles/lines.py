"""What the readers of JSON lines share."""

import codecs
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from logferry.bundles import frames
from logferry.errors import InputError


def read(path: Path, file: BufferedReader, limit: int) -> Iterator[tuple[str, bytes | None, int]]:
    """Each line that is not blank: where it is, its text unless that is too long, and the offset of its end."""
    _refuse_other_files(path, file.peek())
    is_blank = True
    for number, (line, end) in enumerate(_split(file, limit), 1):
        if (text := None if len(line) > limit else _trimmed(line)) != b"":
            is_blank = False
            yield f"line {number}", text, end
    if is_blank:
        raise InputError(f"{path} is empty; nothing was stored")


def _split(file: BufferedReader, limit: int) -> Iterator[tuple[bytes, int]]:
    """Each line, with the offset of its end. Of one that is too long, only enough to show that."""
    text, end = TextIOWrapper(file, "latin-1", newline=""), 0  # any line ends, and one character a byte
    try:
        while line := text.readline(limit + 1):
            end, rest = end + len(line), line
            while len(rest) > limit and not rest.endswith(("\n", "\r")):
                end += len(rest := text.readline(limit + 1))
            yield line.encode("latin-1"), end
    finally:
        if not file.closed:
            text.detach()


def _trimmed(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def _refuse_other_files(path: Path, start: bytes) -> None:
    if start.startswith(frames.FRAME_START):
        raise InputError(f"{path} is a bundle, which needs no --format; nothing was stored")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is in UTF-16; save it as UTF-8. Nothing was stored")
    if start.startswith((b"\x1f\x8b\x08", b"PK\3\4")):
        raise InputError(f"{path} is compressed; unpack it first. Nothing was stored")
    if (text := _trimmed(start)).startswith(b"["):
        raise InputError(f"{path} is a JSON array, where one object a line is needed; nothing was stored")
    if text.startswith((b"{\n", b"{\r")):
        raise InputError(
            f"{path} spreads an object over several lines; `jq -c .` puts each on one. Nothing was stored"
        )
