"""The whole commands that would get past a refusal, found by trying its flags on the start of the file."""

import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

from logferry.errors import InputError, UsageError
from logferry.records import Options, read_file

_SAMPLE_BYTES = 1 << 16
_MAX_FLAGS, _MAX_COMMANDS = 4, 3
_FILE = re.compile(r"(.+?)(?:, line \d+)?: ")


def command_with(*flags: str) -> str:
    return f"`{shlex.join(['logferry', *sys.argv[1:], *flags])}`"


def commands_for(refusal: str, given: dict[str, Any]) -> str | None:
    """Several are a choice that only the user can make."""
    if "--from-start once" in refusal:
        return f"This takes it as a new file: {command_with('--from-start')}"
    if refusal.endswith("pass --short-rows") and "went in" not in refusal:
        return f"This reads it: {command_with('--short-rows')}"
    named = _FILE.match(refusal)
    if not (named and any(_choices(refusal)) and (path := Path(named[1])).is_file()) or "went in" in refusal:
        return None
    options = {field.name: given[field.name] for field in fields(Options)}
    try:
        with tempfile.TemporaryDirectory() as folder, path.open("rb") as file:
            data = file.read(_SAMPLE_BYTES)
            if file.read(1):
                data = data[: data.rfind(b"\n") + 1 + data.startswith(b"\xff\xfe")]
            (sample := Path(folder, path.name)).write_bytes(data)
            ways = list(islice(_ways(sample, refusal, options, []), _MAX_COMMANDS))
    except OSError:
        return None
    lead = "This reads it:" if len(ways) == 1 else "Each of these reads it, in its own way:"
    return f"{lead} " + " or ".join(command_with(*way) for way in ways) if ways else None


def _ways(sample: Path, refusal: str, options: dict[str, Any], flags: list[str]) -> Iterator[list[str]]:
    for flag, value in _choices(refusal):
        if flag in flags or len(flags) >= 2 * _MAX_FLAGS:
            continue
        tried, way = options | {flag[2:].replace("-", "_"): value}, [*flags, flag, str(value)]
        try:
            with read_file(sample, Options.of(tried)) as records:
                if records.total:
                    yield way
        except InputError as error:
            yield from _ways(sample, str(error), tried, way)
        except UsageError:
            continue


def _choices(refusal: str) -> Iterator[tuple[str, object]]:
    yield from re.findall(r"(?:pass|or) (--decimal|--date-order) ([.,]|[dmy]{3})", refusal)
    if re.search(r"pass --format( jsonl|$)", refusal):
        yield from (("--format", form) for form in ("jsonl", "csv", "lines"))
    if "with --encoding" in refusal:
        yield "--encoding", "utf-16" if re.search(r"0xf[ef]|NUL", refusal) else "cp1252"
    if "could be the header" in refusal:
        yield from (
            ("--header-line", n) for n in sorted({int(n) for n in re.findall(r"line (\d+)", refusal)})
        )
    if "with no header above it" in refusal:
        yield "--header-line", 0
