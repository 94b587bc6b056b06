"""Users' files, pipes and Python values as payloads. The rules are in docs/guide/append.md.

Start at `files.py`; `growth.py` reads a file that grows.
"""

from logferry.records.files import Records, read_file, read_redirected
from logferry.records.growth import find_former, find_rotated, read_growth
from logferry.records.options import Options
from logferry.records.pipe import read_pipe
from logferry.records.values import encode_record

__all__ = [
    "Options",
    "Records",
    "encode_record",
    "find_former",
    "find_rotated",
    "read_file",
    "read_growth",
    "read_pipe",
    "read_redirected",
]
