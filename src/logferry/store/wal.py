"""SQLite's write-ahead log, for the two jobs that SQLite does not do. Nobody may write to it meanwhile."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_HEADER = struct.Struct(
    ">I4xI4x8sII"
)  # the magic, the page size, the salt of the frames that count, a checksum
_FRAME = struct.Struct(">II8sII")  # the page; not 0 in the last frame of a commit; the salt; a checksum


def cut_after_last_commit(path: Path) -> None:
    """Give back the room that a failed transaction took.

    SQLite itself does so only after a checkpoint, which needs room too, so one large append could keep a disk full.
    """
    if path.stat().st_size > _HEADER.size:
        os.truncate(path, max((end for _, end in _commits(path, False)), default=_HEADER.size))


def committed_pages(path: Path) -> dict[int, int]:
    """The offset of each page's newest copy."""
    return {page: offset for pages, _ in _commits(path, True) for page, offset in pages.items()}


def _commits(path: Path, verifies: bool) -> Iterator[tuple[dict[int, int], int]]:
    """The pages of each, and where it ends."""
    with suppress(FileNotFoundError, struct.error), path.open("rb") as file:
        magic, page_bytes, salt, *sums = _HEADER.unpack(file.read(_HEADER.size))
        pages, pair = {}, struct.Struct(">II" if magic & 1 else "<II")
        while len(frame := file.read(_FRAME.size + min(page_bytes, 1 << 16))) == _FRAME.size + page_bytes:
            page, is_commit, frame_salt, *claimed = _FRAME.unpack_from(frame)
            low, high = sums if verifies else claimed
            for one, other in pair.iter_unpack(frame[:8] + frame[_FRAME.size :]) if verifies else ():
                low = (low + one + high) & 0xFFFF_FFFF
                high = (high + other + low) & 0xFFFF_FFFF
            if frame_salt != salt or (sums := [low, high]) != claimed:
                return
            pages[page] = file.tell() - page_bytes
            if is_commit:
                yield pages, file.tell()
                pages = {}
