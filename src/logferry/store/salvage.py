"""Copying what can be read of a damaged database into a sound one, which then takes its place in one commit.

It finds the tables by itself. What a table has lost is looked for in its indexes, and `schema.py` gives each
table that nothing else could restore an index that holds all of it.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw

from logferry.store import failures, remnants, schema
from logferry.store.batches import Batches
from logferry.store.database import DATABASE_NAME, Database, HomeDatabase
from logferry.store.files import sync_to_disk
from logferry.store.flaws import logs_with_blank_pages
from logferry.store.own import Own, Side
from logferry.store.pages import HEADER_BYTES, MAGIC, PAGE_BYTES, Pages, Tree
from logferry.store.presence import Presence, among
from logferry.store.sources import note_all_lost

KEPT_NAME = f"{DATABASE_NAME}.damaged"

_COUNTED = {"usage", "seniority", "batch_totals", "sqlite_sequence"}  # as the other tables are filled
# What an index does not hold of a row. `check` works these out, or marks the row as damaged.
_BLANKS: dict[str, dict[str, Any]] = {
    "entries": {"size": 0, "presence": Presence.ABSENT, "received_us": 0, "entry": b""},
    "files": {"length": -1},
    "logs": {},
}
_RECOUNT_LOGS = f"""UPDATE logs SET unseen = coalesce(
    (SELECT min(first) FROM skipped WHERE log = id),
    (SELECT min(seq) FROM entries WHERE log = id AND {among(Presence.UNSEEN)})),
    branches = (SELECT count(*) FROM logs AS other WHERE logs.branch = 0 AND other.branch > 0
        AND (other.author, other.log_id, other.format) = (logs.author, logs.log_id, logs.format))"""
_LAST_ARRIVAL = """SELECT max(arrival) FROM entries UNION SELECT max(arrival) FROM forks
    UNION SELECT max(arrival) FROM tombstones UNION SELECT max(changed) FROM logs"""


class Salvage:
    """The caller has the turn to write to `damaged`, from here until `put_in_place`."""

    def __init__(self, damaged: HomeDatabase, folder: Path) -> None:
        self._damaged, self._folder = damaged, folder
        self._path = (damaged.home / DATABASE_NAME).resolve()
        self._pages = Pages(damaged.cover.descriptor, Path(f"{self._path}-wal"))
        self._seen = self._data_version()
        self.version, self._roots = _layout_of(self._pages, damaged.home)
        self.lost: set[str] = set()  # the tables that may lack rows, or parts of them
        self.unnamed = 0  # entries that were left out, as their logs' names are gone
        self._may_lack_logs = False

    def copy(self) -> None:
        """Into a new database in `folder`, of the same version."""
        with closing(HomeDatabase.open(self._folder)) as db, db.writing():
            schema.upgrade(db, self.version)
            query = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name != 'logs'"
            for (table,) in db.execute(query).fetchall():
                if table not in _COUNTED:
                    self._copy_table(db, table)
            db.execute("COMMIT")

    def tidy(self, db: Database) -> list[int]:
        """Make the copy's tables agree, once it is upgraded. Returns the logs that must be checked."""
        remnants.note(db)
        self._drop_strays(db)
        db.execute(f"""UPDATE entries SET presence = CASE
            WHEN arrival IN (SELECT arrival FROM payloads) THEN {Presence.INLINE:d}
            WHEN (log, seq) IN (SELECT log, seq FROM files) THEN {Presence.FILE:d}
            WHEN seq <= (SELECT dropped FROM logs WHERE id = log) THEN {Presence.DROPPED:d}
            ELSE presence END WHERE entry = x''""")
        db.execute("DELETE FROM payloads WHERE arrival NOT IN (SELECT arrival FROM entries)")
        for (file,) in db.execute("SELECT id FROM files WHERE length < 0").fetchall():
            path = self._damaged.home / "payloads" / str(file)
            db.execute(
                "UPDATE files SET length = ? WHERE id = ?",
                (path.stat().st_size if path.exists() else 0, file),
            )
        db.execute(f"""UPDATE usage SET bytes = (
            SELECT total(length(entry) + size * ({among(Presence.INLINE)})) FROM entries
            WHERE log IN (SELECT id FROM logs WHERE author = usage.author)) + bytes""")
        if "logs" in self.lost:
            db.execute(_RECOUNT_LOGS)
        if self.lost & {"batches", "entries"} or self.version == 1:
            Batches(db).note_all(self._damaged.home / "payloads")
        last = max(arrival or 0 for (arrival,) in db.execute(_LAST_ARRIVAL))
        db.execute("UPDATE counters SET value = max(value, ?) WHERE name = 'arrival'", (last,))
        for revision in ("interests", "access", "ssb_graph") if "counters" in self.lost else ():
            db.execute("INSERT OR REPLACE INTO counters VALUES (?, ?)", (revision, int(time.time())))
        if "counters" in self.lost and db.execute("SELECT 1 FROM allowed").fetchall():
            db.execute("INSERT OR REPLACE INTO counters VALUES ('restricted', 1)")
        if (
            self._may_lack_logs
            or self.lost & {"unrecovered", "bookmarks"}
            or {"logs", "entries"} <= self.lost
        ):
            Own(db).set_unrecovered(Side)  # nothing shows any more how far the key has signed
            note_all_lost(db)
        suspects = f"""SELECT id FROM logs WHERE {bool(self.lost & {"logs", "forks", "files", "damage"})}
            OR held != (SELECT count(*) FROM entries WHERE log = id) OR id IN (SELECT log FROM entries WHERE entry = x''
            OR size AND {among(Presence.INLINE)} AND arrival NOT IN (SELECT arrival FROM payloads))"""
        return sorted({*(log for (log,) in db.execute(suspects)), *logs_with_blank_pages(db)})

    def put_in_place(self, sound: Database) -> None:
        """Other connections see the change as any other commit."""
        if self._data_version() != self._seen:
            raise failures.StorageFailure(f"another program has written to {self._path} meanwhile")
        if self.unnamed:
            with open(kept := self._path.with_name(KEPT_NAME), "wb", opener=_private) as file:
                file.writelines(self._pages[number] for number in range(1, self._pages.count + 1))
            sync_to_disk(kept)
        if self._seen is None:
            self._mend_header()
        with closing(HomeDatabase(self._damaged.home)) as db:  # which has nothing of the old header in mind
            db.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)  # or it refuses a file that is cut short
            db.pragma("user_version")
            db.cover.keep_index()
            with db.backup("main", sound, "main") as backup:
                backup.step()
            with suppress(apsw.Error):
                db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _data_version(self) -> Any:
        """None if SQLite cannot even read the file's header."""
        with suppress(apsw.CorruptError, apsw.NotADBError):
            return self._damaged.pragma("data_version")

    def _mend_header(self) -> None:
        """Only so far that SQLite will write to the file. After a crash it is still damaged, and is salvaged anew."""
        header = bytearray(MAGIC + PAGE_BYTES.to_bytes(2) + bytes([2, 2, 0, 64, 32, 32])).ljust(
            HEADER_BYTES, b"\0"
        )
        # A new number for the schema, its format, a largest root, UTF-8, the version, incremental vacuum, our mark.
        numbers = {40: int.from_bytes(os.urandom(3)), 44: 4, 52: 3, 56: 1, 60: self.version, 64: 1}
        for at, number in (numbers | {68: schema.APPLICATION_ID}).items():
            header[at : at + 4] = number.to_bytes(4)
        with self._path.open("r+b") as file:
            file.write(header)
        sync_to_disk(self._path)

    def _copy_table(self, db: Database, table: str) -> None:
        info = db.execute("SELECT name, pk, type FROM pragma_table_info(?)", (table,)).fetchall()
        keyed = _columns(db, table)  # of a table without row ids, in the order of its records
        keys = [(name, kind) for name, is_key, kind in info if is_key]
        row_id = keys[0][0] if not keyed and len(keys) == 1 and keys[0][1] == "INTEGER" else "rowid"
        columns, is_whole = keyed or [name for name, *_ in info], True
        for number, values in (tree := Tree(self._pages, self._roots[table], has_row_ids=not keyed)):
            row = dict(zip(columns, values, strict=False)) | ({} if keyed else {row_id: number})
            is_whole &= len(values) <= len(columns) and _insert(db, table, row, "REPLACE")
        if not (is_whole and tree.is_whole) and not self._restore(db, table, set(columns), row_id):
            self.lost.add(table)

    def _restore(self, db: Database, table: str, columns: set[str], row_id: str) -> bool:
        """From its indexes. True if one of them has given back every row."""
        partly: dict[int, dict[str, Any]] = defaultdict(dict)
        is_restored = False
        query = (
            "SELECT name, partial FROM pragma_index_list(?) WHERE name IN (SELECT name FROM sqlite_schema)"
        )
        for index, is_partial in db.execute(query, (table,)).fetchall():
            names = [name or row_id for name in _columns(db, index)]
            for _, values in (tree := Tree(self._pages, self._roots[index], has_row_ids=False)):
                row = dict(zip(names, values, strict=False))
                if columns <= row.keys():
                    _insert(db, table, row, "REPLACE")
                elif table in _BLANKS and not _has_row(db, table, row.get(row_id)):
                    partly[row[row_id]] |= row
            is_restored |= tree.is_whole and not is_partial and columns <= set(names)
            self._may_lack_logs |= table == "logs" and not (tree.is_whole or is_partial)
        for row in partly.values():
            _insert(db, table, _BLANKS[table] | row, "IGNORE")
        return is_restored

    def _drop_strays(self, db: Database) -> None:
        """Row ids are used again, so nothing may point to a log or a peer that is gone."""
        query = """SELECT t.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
            WHERE t.type = 'table' AND c.name = ? AND c.type = 'INTEGER'"""
        for (table,) in db.execute(query, ("log",)).fetchall():
            count = db.change(f"DELETE FROM {table} WHERE log NOT IN (SELECT id FROM logs)", ())
            self.unnamed += count * (table == "entries")
        self._may_lack_logs |= self.unnamed > 0
        if "skipped" in self.lost:  # or it would acknowledge what never came
            db.execute("DELETE FROM skipped")
            db.execute("INSERT INTO skipped SELECT id, 1, pruned FROM logs WHERE pruned > 0")
        # A missing row may read as "the peer has it all". So all goes, and the next link tells it again.
        of_peers = ["peers", *(table for (table,) in db.execute(query, ("peer",)).fetchall())]
        for table in of_peers if self.lost.intersection(of_peers) else ():
            db.execute(f"DELETE FROM {table}")


def _layout_of(pages: Pages, home: Path) -> tuple[int, dict[str, int]]:
    """The home's version, and the first page of each table and index.

    If SQLite's own list of those is damaged, what is left of it shows which history the file has had.
    """
    rows = (row for _, row in Tree(pages, 1, has_row_ids=True))
    found = {row[1]: row[3] for row in rows if len(row) == 5 and row[0] in ("table", "index")}
    said = int.from_bytes(pages[1][60:64]) if pages[1].startswith(MAGIC) else None
    layouts = [(version, roots) for version, roots in _layouts() if said in (None, version)]
    for version, roots in layouts:
        if roots.keys() <= found.keys() and (said or roots.keys() == found.keys()):
            return version, found
    for version, roots in layouts:
        if found and found.items() <= roots.items():
            return version, roots
    raise failures.StorageFailure(
        f"too little of {home} is left. Keep this home, and go on in a backup, or in a new home from "
        f"`logferry init --key {home / 'key'}`, after `logferry recover`"
    )


def _layouts() -> Iterator[tuple[int, dict[str, int]]]:
    """Of a home of each version, never vacuumed, or last vacuumed at each."""
    for version in range(schema.VERSION, 0, -1):
        for vacuumed_at in range(version + 1):
            with closing(Database()) as db:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                schema.upgrade(db, vacuumed_at)
                db.execute("VACUUM")
                schema.upgrade(db, version)
                yield version, dict(db.execute("SELECT name, rootpage FROM sqlite_schema WHERE rootpage"))


def _columns(db: Database, index: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_index_xinfo(?)", (index,))]


def _has_row(db: Database, table: str, row_id: object) -> bool:
    return type(row_id) is not int or bool(
        db.execute(f"SELECT 1 FROM {table} WHERE rowid = {row_id}").fetchall()
    )


def _insert(db: Database, table: str, row: dict[str, Any], on_conflict: str) -> bool:
    if table == "counters" and row.get("name") in ("strangers", "files"):  # the triggers count these
        return True
    marks = ", ".join("?" * len(row))
    with suppress(apsw.ConstraintError, apsw.MismatchError):
        db.execute(
            f"INSERT OR {on_conflict} INTO {table} ({', '.join(row)}) VALUES ({marks})", tuple(row.values())
        )
        return True
    return False


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
