"""`logferry append`."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from logferry import records
from logferry.cli.options import home_option, input_options, json_option, topic_argument
from logferry.cli.output import dispensable, plural, progress, report, warn, write_line
from logferry.errors import HomeError, InputError, UsageError
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.ops.log import Log, append_payloads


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
    if (from_start or finished) and not new:
        raise UsageError("--from-start and --finished go with --new")
    if len(file) > 1 and not new:
        from logferry.cli.advice import command_with

        raise UsageError(f"a plain append takes one file; this takes several: {command_with('--new')}")
    with (
        closing(Home(home)) as opened,
        _advising(given),
        dispensable(sys.stdout) if dry_run else nullcontext(),
    ):
        log, path = Log(opened, topic), next(iter(paths), None)
        if new:
            from logferry.node.ops.growth import append_growth, preview_growth

            growth = (opened, topic, paths, options, from_start, finished)
            show = partial(_show, as_json=as_json)
            count = preview_growth(*growth, show) if dry_run else append_growth(*growth, batch)[1]
        elif dry_run:
            count = _preview(path, options, as_json)
        elif path:
            count = _append_file(log, path, options, batch)
        else:
            count = (_append_redirected if _is_redirected() else _append_pipe)(opened, topic, options, batch)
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


def _append_file(log: Log, file: Path, options: records.Options, batch: bool) -> int:
    count = 0

    def note(done: int, total: int) -> None:
        nonlocal count
        count = done
        update(done, total)

    with progress("appending") as update:
        log.append_file(file, batch=batch, progress=note, **asdict(options))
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


def _preview(file: Path | None, options: records.Options, as_json: bool) -> int:
    if file is None and not _is_redirected():
        return sum(_show(batch, as_json) for batch in records.read_pipe(sys.stdin.buffer, options, warn))
    with (
        records.read_file(file, options)
        if file
        else records.read_redirected(sys.stdin.buffer, options) as source
    ):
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
