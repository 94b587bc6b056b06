"""Copying a database and its payload files, as they were at one moment."""

import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import apsw

from logferry.store import failures
from logferry.store.database import HomeDatabase
from logferry.store.files import sync_to_disk
from logferry.store.presence import Presence, among
from logferry.store.repairs import KEPT
from logferry.store.store import Store

_PAGES_A_STEP = 1024
_IS_WHOLE = f"""(source = x'{KEPT.hex()}' OR EXISTS (
    SELECT 1 FROM entries WHERE log = files.log AND seq = files.seq AND {among(Presence.FILE)}))"""


def whole_files(store: Store, after: int) -> list[tuple[int, int]]:
    """The next ids and lengths. A whole file never changes, and its id is never used again."""
    query = f"SELECT id, length FROM files WHERE id > ? AND {_IS_WHOLE} ORDER BY id LIMIT 1024"
    return store.connection.execute(query, (after,)).fetchall()


def copy_file(home: Path, target: Path, file_id: int, length: int) -> bool:
    """False if it is gone, or not of that length."""
    source, copy = (folder / "payloads" / str(file_id) for folder in (home, target))
    if not copy.exists():
        try:
            shutil.copyfile(source, copy)
        except FileNotFoundError:
            return False
        sync_to_disk(copy)
    return copy.stat().st_size == length


def copy_database(store: Store, target: Path, on_step: Callable[[int], None]) -> None:
    """The snapshot that `store` has open. `on_step` hears how many bytes are done."""
    [(page_bytes,)] = store.connection.execute("PRAGMA page_size")
    try:
        with closing(HomeDatabase(target)) as copy, copy.backup("main", store.connection, "main") as backup:
            while not backup.step(_PAGES_A_STEP):
                on_step((backup.page_count - backup.remaining) * page_bytes)
            on_step(backup.page_count * page_bytes)
    except apsw.Error as error:
        if failures.is_full(error, target):
            raise failures.StorageFailure(failures.DISK_FULL) from error
        raise


def drop_unfinished(store: Store) -> None:
    """In the copy: forget the payloads that were still coming, and remove those that were dropped meanwhile."""
    store.connection.execute(f"DELETE FROM files WHERE NOT {_IS_WHOLE}")
    store.files.sweep()
