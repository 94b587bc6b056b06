"""Users' files, pipes and Python values as payloads. The rules are in docs/reference/inputs.md.

Start at `files.py`. Files that grow are read by `sources`.
"""

from logferry.records.files import Records, read_file, read_redirected
from logferry.records.options import Options
from logferry.records.pipe import read_pipe
from logferry.records.values import encode_record

__all__ = ["Options", "Records", "encode_record", "read_file", "read_pipe", "read_redirected"]
