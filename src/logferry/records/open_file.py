"""An open file, read by offset, as far as it reached when it was opened."""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Protocol

from logferry.errors import InputError
from logferry.records.lines import CHUNK_BYTES, Splitter
from logferry.records.report import Report


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def spool(stream: Stream, stack: ExitStack, *, named: bool = False) -> IO[bytes]:
    """A copy that can be read twice. One without a name is gone even if the process is killed."""
    import tempfile  # slow to import, and rarely needed

    create = tempfile.NamedTemporaryFile if named else tempfile.TemporaryFile
    copy: IO[bytes] = stack.enter_context(create(prefix="logferry-"))
    while chunk := stream.read(CHUNK_BYTES):
        try:
            copy.write(chunk)
            copy.flush()
        except OSError as error:
            where = f"{tempfile.gettempdir()} ({error.strerror}); TMPDIR picks another folder"
            raise InputError(f"the input cannot be copied to {where}") from error
    return copy


class OpenFile:
    def __init__(self, path: Path, file: IO[bytes], report: Report) -> None:
        self.path = path
        self.report = report
        self.file = file
        self.descriptor = file.fileno()
        self.stat = os.fstat(self.descriptor)
        self.size = self.stat.st_size
        self._checksums: dict[int, int] = {}

    def read(self, start: int, end: int) -> bytes:
        with self.report.reading():
            return os.pread(self.descriptor, end - start, start)

    def splitter(self, encoding: str) -> Splitter:
        return Splitter(encoding, self.read(0, 1), self.report)

    def chunks(self) -> Iterator[bytes]:
        """The same bytes on every pass: a chunk that has changed is refused before any of it is used."""
        for offset in range(0, self.size, CHUNK_BYTES):
            end = min(offset + CHUNK_BYTES, self.size)
            chunk = self.read(offset, end)
            checksum = zlib.crc32(chunk)
            if len(chunk) < end - offset or self._checksums.setdefault(offset, checksum) != checksum:
                raise self.changed()
            yield chunk

    def changed(self) -> InputError:
        return self.report.refusal(None, "changed while it was being read; try again")
