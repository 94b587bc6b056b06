"""`logferry append`."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from logferry import records
from logferry.cli.options import home_option, input_options, json_option, topic_argument
from logferry.cli.output import dispensable, plural, progress, report, warn, write_line
from logferry.errors import HomeError, InputError, UsageError
from logferry.node import ops
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.ops.log import Log, append_payloads, append_records, check_growth_flags


@click.command()
@topic_argument
@click.argument(
    "file", type=Path, nargs=-1, help="Without it, standard input. With --new, several, or a pattern."
)
@click.option("--new", is_flag=True, help="Take only what the file has gained since last time.")
@click.option("--from-start", is_flag=True, help="With --new: this is a new file, so take all of it.")
@click.option("--finished", is_flag=True, help="With --new: take a last line that has no line end.")
@click.option("--batch", is_flag=True, help="Sign many records in each entry, compressed.")
@click.option("--dry-run", is_flag=True, help="Show the records, and append nothing.")
@input_options
@home_option
@json_option
def append(
    topic: str,
    file: tuple[Path, ...],
    new: bool,
    from_start: bool,
    finished: bool,
    batch: bool,
    dry_run: bool,
    home: Path,
    as_json: bool,
    **given: Any,
) -> None:
    """Sign records from a file (all or none) or from a pipe (as they arrive)."""
    options, paths = records.Options(**given), [typed_path(path) for path in file if path != Path("-")]
    if new and not paths:
        raise UsageError("--new needs a file, to remember how far it has been read")
    check_growth_flags(new, from_start, finished)
    if len(file) > 1 and not new:
        from logferry.cli.advice import command_with

        raise UsageError(f"a plain append takes one file; this takes several: {command_with('--new')}")
    with (
        closing(Home(home)) as opened,
        _advising(given),
        dispensable(sys.stdout) if dry_run else nullcontext(),
    ):
        topic, show = Log(opened, topic).topic, partial(_show, as_json=as_json)
        if new:
            files = ops.growth.Growing(paths, options, from_start, finished)
            if dry_run:
                count = ops.growth.preview_growth(opened, topic, files, show)
            else:
                _, count = ops.growth.append_growth(opened, topic, files, batch)
        elif paths or stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
            with _read(paths, options) as source:
                count = _preview(source, as_json) if dry_run else _append(opened, topic, source, batch)
        elif dry_run:
            count = sum(map(show, records.read_pipe(sys.stdin.buffer, options, warn)))
        else:
            count = _append_pipe(opened, topic, options, batch)
        if dry_run:
            warn(f"would append {plural(count, 'record')} to {topic}; nothing was appended")
    if not dry_run:
        with dispensable(sys.stdout, OSError):  # exit code 1 would invite a retry, which doubles the records
            report(as_json, {"appended": count}, f"appended {plural(count, 'record')} to {topic}")


@contextmanager
def _advising(options: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        from logferry.cli.advice import commands_for

        if advice := commands_for(str(error), options):
            raise InputError(f"{error}. {advice}") from error
        raise


def _read(paths: list[Path], options: records.Options) -> records.Records:
    return (
        records.read_file(paths[0], options) if paths else records.read_redirected(sys.stdin.buffer, options)
    )


def _append(home: Home, topic: str, source: records.Records, batch: bool) -> int:
    with progress("appending") as update:
        append_records(home, topic, source, batch, update)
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


def _preview(source: records.Records, as_json: bool) -> int:
    count = _show(source, as_json)
    for note in source.notes:
        warn(note)
    return count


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
