"""A stream, passed on as it arrives."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from logferry.errors import InputError
from logferry.records.files import make_reader
from logferry.records.lines import CHUNK_BYTES, START, Splitter
from logferry.records.open_file import spool
from logferry.records.options import Options
from logferry.records.reader import Reader, Row
from logferry.records.report import Report


def read_pipe(
    stream: BinaryIO, options: Options, on_note: Callable[[str], None]
) -> Iterator[list[bytes | Path]]:
    """Batches of whole records. The records before a bad line come out before its error does.

    The file of a `raw` payload lasts until the next batch is asked for.
    """
    report = Report("standard input", on_note)
    form = options.choose_format("jsonl")
    assert form
    if form == "raw":
        with ExitStack() as stack:
            with report.reading():
                copy = spool(stream, stack, named=True)
            yield [Path(copy.name)]
        return
    chunks = _chunks(stream, report)
    first = next(chunks, None) or b""
    lines = Splitter(options.encoding, first[:1], report).lines(chain([first], chunks), START, growing=False)
    reader = make_reader(form, options, report)
    for batch in _batches(reader.scan(lines, growing=False)):
        yield from _encode(reader, batch)


def _chunks(stream: BinaryIO, report: Report) -> Iterator[bytes | None]:
    read = getattr(stream, "read1", stream.read)  # an unbuffered stream's read never waits to fill up
    with report.reading():
        while chunk := read(CHUNK_BYTES):
            yield chunk
            yield None


def _batches(records: Iterator[Row | None]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    try:
        for record in records:
            if record:
                batch.append(record)
            else:
                yield batch
                batch = []
    except InputError:
        yield batch
        raise
    yield batch


def _encode(reader: Reader, batch: list[Row]) -> Iterator[list[bytes | Path]]:
    for record in batch:
        reader.learn(record)
    doubt = reader.settle()
    if sound := [record for record in batch if not doubt or record.number < doubt[0]]:
        yield [reader.encode(record) for record in sound]
    if doubt:
        raise doubt[1]
