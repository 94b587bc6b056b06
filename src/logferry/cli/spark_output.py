"""Printing the result of a query."""

import math
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from logferry.cli.output import print_table, printable, warn
from logferry.errors import InputError

MAX_TABLE_ROWS = 1000

_NEEDS_QUOTES = re.compile('[,"\r\n]')
_FORMULA_STARTS = ("=", "+", "-", "@")
# Where the list separator is a semicolon, a spreadsheet starts a new cell at each one, quoted or not.
_INNER_FORMULA = re.compile(r'([;\t\n])(?=[ "]{0,99}(?:[=@]|[+-](?![0-9.]{0,99}(?:[;\t\n]|$))))')


def as_table(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    rows = list(islice(_rows(batches), MAX_TABLE_ROWS + 1))
    print_table(schema.names, ([_cell(_readable(value)) for value in row] for row in rows[:MAX_TABLE_ROWS]))
    if len(rows) > MAX_TABLE_ROWS:
        warn(
            f"only the first {MAX_TABLE_ROWS:,} rows are shown; --format json, csv or parquet gives them all"
        )


def as_json(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    names = schema.names
    for row in _rows(batches):
        print(printable(_json(dict(zip(names, row, strict=True)))))


def as_csv(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """A null is nothing at all, and empty text is two quotes."""
    print(",".join(_quoted(_inert(name)) for name in schema.names))
    for row in _rows(batches):
        cells = (None if v is None else _inert(v) if isinstance(v, str | bytes) else _escaped(v) for v in row)
        print(",".join("" if cell is None else _quoted(cell) for cell in cells))


def _quoted(cell: str) -> str:
    return cell if cell and not _NEEDS_QUOTES.search(cell) else '"' + cell.replace('"', '""') + '"'


def as_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> int:
    # The draft is renamed, which would put a file in the place of a link, a pipe or a device.
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"cannot write {path}: it is not a plain file")
    target = Path(os.path.realpath(path))
    draft, rows = target.with_name(f".{target.name}.{os.getpid()}.draft"), 0
    try:
        with draft.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for batch in batches:
                writer.write_batch(batch)
                rows += len(batch)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"Parquet cannot hold a column of the result; cast it to a string: {error}"
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    return rows


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        try:
            columns = [column.to_pylist(maps_as_pydicts="lossy") for column in batch.columns]
        except (ValueError, OverflowError, TypeError) as error:
            hint = "select it with hex() or cast it to a string, or use --format parquet"
            raise InputError(f"a value in the result cannot be printed ({error}); {hint}") from error
        yield from zip(*columns, strict=True)


def _inert(value: str | bytes) -> str:
    """A spreadsheet runs a cell that looks like a formula, unless an apostrophe comes first."""
    text = _cell(value)
    shown = _INNER_FORMULA.sub(r"\1'", "\n".join(map(printable, text.split("\n"))))
    return f"'{shown}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith("\t") else shown


def _escaped(value: Any) -> str:
    """A struct or a list is JSON, whose strings may hold a semicolon too."""
    return _INNER_FORMULA.sub(r"\1'", printable(_cell(value)))


def _readable(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _cell(value: Any) -> str:
    if value is None:
        return ""
    plain = _plain(value)
    return plain if isinstance(plain, str) else orjson.dumps(plain).decode()


def _json(value: Any) -> str:
    return orjson.dumps(_plain(value)).decode()


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {_cell(key): _plain(member) for key, member in value.items()}
        case list():
            return [_plain(member) for member in value]
        case bytes():
            return b64encode(value).decode()
        case Decimal():
            return orjson.Fragment(format(value, "f"))
        case date() | time():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return str(Decimal(value))  # JSON has no number for these, and null would hide them
        case None | str() | int() | float():
            return value
    return str(value)
