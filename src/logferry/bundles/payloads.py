"""A stored payload, a piece at a time."""

from collections.abc import Iterator

from logferry.bundles.records import PIECE_BYTES
from logferry.errors import HomeError
from logferry.store.entries import Stored
from logferry.store.files import read_piece


def pieces(row: Stored, start: int = 0) -> Iterator[tuple[int, bytes]]:
    """Offsets and bytes: nothing for a payload that is not held whole, and one piece for an empty one."""
    if row.payload is None:
        return
    for offset in range(start, max(1, row.size), PIECE_BYTES):
        if isinstance(row.payload, bytes):
            yield offset, row.payload[offset : offset + PIECE_BYTES]
        elif piece := read_piece(row.payload, offset, min(PIECE_BYTES, row.size - offset)):
            yield offset, piece
        else:
            raise HomeError(f"the payload file {row.payload} is gone; if it was just forgotten, try again")
