"""`logferry append`."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from logferry import records
from logferry.cli.options import home_option, json_option, topic_argument
from logferry.cli.output import dispensable, plural, progress, report, warn, write_line
from logferry.errors import HomeError, InputError, UsageError
from logferry.node.home.folder import Home
from logferry.node.ops.log import Log, append_payloads, preview_file


@click.command()
@topic_argument
@click.argument("file", type=Path, required=False, help="Without it, standard input.")
@click.option("--format", "file_format", metavar="jsonl|csv|lines|raw", help="[default: by the extension]")
@click.option("--new", is_flag=True, help="Take only what the file has gained since last time.")
@click.option("--from-start", is_flag=True, help="With --new: this is a new file, so take all of it.")
@click.option("--finished", is_flag=True, help="With --new: take a last line that has no line end.")
@click.option("--batch", is_flag=True, help="Sign many records in each entry, compressed.")
@click.option("--dry-run", is_flag=True, help="Show the records, and append nothing.")
@click.option(
    "--encoding", default="utf-8-sig", show_default=True, metavar="NAME", help="The text's encoding."
)
@click.option("--delimiter", metavar="CHAR", help="CSV: the separator, or 'tab'.")
@click.option("--decimal", metavar=".|,", help="CSV: the decimal mark.")
@click.option("--header-line", type=int, metavar="N", help="CSV: the header's line; 0 for none.")
@click.option("--text", multiple=True, metavar="COLUMN", help="CSV: keep a column as text.")
@click.option("--date-order", metavar="dmy|mdy|ymd", help="CSV: how to read 01/02/2024.")
@click.option(
    "--number", "number_columns", multiple=True, metavar="COLUMN", help="CSV: read a column as numbers."
)
@click.option("--missing", multiple=True, metavar="MARKER", help="CSV: a cell that means no value.")
@click.option("--names", metavar="A,B,C", help="CSV: the columns' names.")
@home_option
@json_option
def append(
    topic: str,
    file: Path | None,
    file_format: str | None,
    new: bool,
    from_start: bool,
    finished: bool,
    batch: bool,
    dry_run: bool,
    encoding: str,
    delimiter: str | None,
    decimal: str | None,
    header_line: int | None,
    text: tuple[str, ...],
    date_order: str | None,
    number_columns: tuple[str, ...],
    missing: tuple[str, ...],
    names: str | None,
    home: Path,
    as_json: bool,
) -> None:
    """Sign records from a file (all or none) or from a pipe (as they arrive)."""
    options = records.Options(
        format=cast(Any, file_format and file_format.lower()),
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header_line=header_line,
        text_columns=text,
        date_order=cast(Any, date_order and date_order.lower()),
        number_columns=number_columns,
        missing=missing,
        names=names or (),
    )
    file = None if file == Path("-") else file
    if new and file is None:
        raise UsageError("--new needs a file, to remember how far it has been read")
    growth = {"new": new, "from_start": from_start, "finished": finished}
    with closing(Home(home)) as opened:
        log = Log(opened, topic)
        if dry_run:
            with dispensable(sys.stdout):
                _preview(opened, topic, file, options, growth, as_json)
            return
        if file is None and _is_redirected():
            count = _append_redirected(opened, topic, options, batch)
        elif file is None:
            count = _append_pipe(opened, topic, options, batch)
        else:
            count = _append_file(log, file, options, growth, batch)
    with dispensable(sys.stdout, OSError):  # exit code 1 would invite a retry, which doubles the records
        report(as_json, {"appended": count}, f"appended {plural(count, 'record')} to {topic}")


def _append_file(log: Log, file: Path, options: records.Options, growth: dict[str, bool], batch: bool) -> int:
    count = 0

    def note(done: int, total: int) -> None:
        nonlocal count
        count = done
        update(done, total)

    with progress("appending") as update:
        log.append_file(file, batch=batch, progress=note, **(asdict(options) | growth))
    return count


def _is_redirected() -> bool:
    return stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)


def _append_redirected(home: Home, topic: str, options: records.Options, batch: bool) -> int:
    with records.read_redirected(sys.stdin.buffer, options) as source:
        append_payloads(home, topic, source, batch)
    for note in source.notes:
        warn(note)
    return source.total


def _append_pipe(home: Home, topic: str, options: records.Options, batch: bool) -> int:
    from logferry.cli import signals  # a file needs none of it: a kill leaves all or none

    count = 0
    with signals.deferred() as stop:
        pipe = signals.StoppablePipe(sys.stdin.fileno(), stop)
        try:
            for arrived in records.read_pipe(cast(BinaryIO, pipe), options, warn):
                append_payloads(home, topic, arrived, batch)
                count += len(arrived)
        except (InputError, HomeError) as error:
            raise type(error)(f"{error} ({plural(count, 'record')} before it went in)") from error
        except signals.Stopped:
            rest = ", and an unfinished one was left out" if pipe.is_within_line else ""
            warn(f"interrupted; {plural(count, 'record')} went in{rest}")
            raise
    return count


def _preview(
    home: Home,
    topic: str,
    file: Path | None,
    options: records.Options,
    growth: dict[str, bool],
    as_json: bool,
) -> None:
    if file is None and not _is_redirected():
        count = sum(_show(batch, as_json) for batch in records.read_pipe(sys.stdin.buffer, options, warn))
    else:
        stdin = sys.stdin.buffer
        source = (
            preview_file(home, topic, file, options, **growth)
            if file
            else records.read_redirected(stdin, options)
        )
        with source:
            count = _show(source, as_json)
        for note in source.notes:
            warn(note)
    warn(f"would append {plural(count, 'record')} to {topic}; nothing was appended")


def _show(payloads: Iterable[bytes | Path], as_json: bool) -> int:
    count = 0
    for payload in payloads:
        count += 1
        if isinstance(payload, Path):
            size = payload.stat().st_size
            report(as_json, {"size": size}, f"one payload of {plural(size, 'byte')}")
        else:
            write_line(payload)
    sys.stdout.flush()
    return count
