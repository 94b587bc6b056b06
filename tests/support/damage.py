"""Spoiling the pages of a home's database, which nobody has open."""

from collections import defaultdict
from contextlib import closing

import apsw

PAGE_BYTES = 4096


def pages_of(home):
    """The numbers of the pages of each table and index, by its name and their kind: leaf, internal or overflow."""
    pages = defaultdict(list)
    with closing(apsw.Connection(str(home / "logferry.db"))) as db:
        for name, kind, number in db.execute("SELECT name, pagetype, pageno FROM dbstat"):
            pages[name, kind].append(number)
    return dict(pages)


def spoil(home, *numbers, data=bytes(PAGE_BYTES)):
    with (home / "logferry.db").open("r+b") as file:
        for number in numbers:
            file.seek((number - 1) * PAGE_BYTES)
            file.write(data)
