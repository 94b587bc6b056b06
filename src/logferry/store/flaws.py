"""Looking for bad pages in a home's database."""

from collections.abc import Iterator

import apsw

from logferry.formats.registry import format_named
from logferry.formats.varu64 import Malformed
from logferry.store.database import Database

_ENDING_IN_ZERO = """SELECT log, format, entry, data FROM payloads CROSS JOIN entries USING (arrival)
    CROSS JOIN logs ON logs.id = log WHERE length(data) > 4000 AND substr(data, -1) = x'00'"""


def first_flaw(db: Database, is_thorough: bool) -> str | None:
    """In its pages, and if thorough in its indexes."""
    try:
        [(found,), *_] = db.execute(f"PRAGMA {'integrity' if is_thorough else 'quick'}_check(1)")
        if found != "ok":
            return " ".join(found.split())
        return "the last page of a payload is blank" if any(logs_with_blank_pages(db)) else None
    except (apsw.CorruptError, apsw.NotADBError, UnicodeDecodeError) as error:
        return str(error)


def logs_with_blank_pages(db: Database) -> Iterator[int]:
    """SQLite cannot tell when the last page of a long row has been zeroed."""
    for log, format, encoded, payload in db.execute(_ENDING_IN_ZERO):
        try:
            if not format_named(format).decode(encoded).matches(payload):
                yield log
        except (KeyError, TypeError, Malformed):
            pass  # `check` names these
