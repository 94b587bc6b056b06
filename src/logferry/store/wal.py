"""Giving back the room that a failed transaction took in SQLite's write-ahead log.

SQLite itself does so only after a checkpoint, which needs room too, so one large append could keep a disk full.
"""

import os
import struct
from pathlib import Path

_HEADER = struct.Struct(">8xI4x8s8x")  # the page size, and the salt of the frames that count
_FRAME = struct.Struct(">4xI8s8x")  # not 0 in the last frame of a commit; the salt


def cut_after_last_commit(path: Path) -> None:
    """The caller must hold the write lock, and have written nothing under it."""
    with path.open("r+b", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) <= _HEADER.size:
            return
        page_bytes, salt = _HEADER.unpack(file.read(_HEADER.size))
        end, step = _HEADER.size, _FRAME.size + page_bytes
        for start in range(_HEADER.size, size - step + 1, step):
            is_commit, frame_salt = _FRAME.unpack(os.pread(file.fileno(), _FRAME.size, start))
            if is_commit and frame_salt == salt:
                end = start + step
        file.truncate(end)
