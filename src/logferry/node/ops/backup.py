"""A copy of a home that others are using. It is a home itself, and signs nothing until it has recovered."""

import fcntl
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from logferry.errors import HomeError, InputError
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.home.results import Progress
from logferry.store import Store, copies
from logferry.store.failures import DISK_FULL, RUN_CHECK, StorageFailure, cause_of
from logferry.store.files import sync_to_disk
from logferry.store.own import Side

logger = logging.getLogger("logferry")


@dataclass(frozen=True, kw_only=True)
class BackupResult:
    """What `Node.backup` copied."""

    entries: int
    size: int
    """Bytes of the database and the payload files."""


def backup(home: Home, destination: str | os.PathLike[str], progress: Progress | None) -> BackupResult:
    target = Path(os.path.realpath(typed_path(destination)))
    try:
        if target.is_relative_to(home.path.resolve()):
            raise InputError(f"{destination} is inside the home; a backup belongs elsewhere")
        if target.exists() and (not target.is_dir() or os.path.ismount(target) or any(target.iterdir())):
            raise InputError(f"{destination} exists, so it stays as it is; name a new folder")
        with _unfinished(target) as folder:
            result = _Copy(home, folder, progress).run()
    except OSError as error:
        raise InputError(f"cannot write the backup {destination}: {cause_of(error)}") from error
    except StorageFailure as error:
        if not str(error).endswith(DISK_FULL) or f" {home.path}:" in str(error):
            raise
        raise InputError(f"cannot write the backup {destination}: {DISK_FULL}") from error
    if (target / "key").stat().st_mode & 0o077:
        logger.warning("the file system of %s has no modes, so any user can read the key there", destination)
    return result


@contextmanager
def _unfinished(target: Path) -> Iterator[Path]:
    """A folder that gets its name when it is whole. What a killed run has left is cleared."""
    folder = target.with_name(f".{target.name}.unfinished")
    target.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another backup to {target} is running") from None
        try:
            (folder / "key").unlink(missing_ok=True)
            for left in folder.iterdir():
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            yield folder
            sync_to_disk(folder)
            folder.rename(target)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    sync_to_disk(target.parent)


class _Copy:
    def __init__(self, home: Home, folder: Path, progress: Progress | None) -> None:
        self._home, self._folder, self._progress = home, folder, progress
        self._file_bytes = 0
        with home.reading() as store:
            self._total = store.retention.size()

    def run(self) -> BackupResult:
        home, folder = self._home, self._folder
        (folder / "payloads").mkdir()
        # Writers wait only for the files that came during the second pass.
        for _ in range(2):
            self._copy_files(home.reading, self._show)
        with ExitStack() as stack:
            with nullcontext() if self._is_frozen() else home.writing():
                store = stack.enter_context(home.reading())
                stack.enter_context(store.connection.unchanged())
                if lacking := self._copy_files(lambda: nullcontext(store), lambda _: None):
                    raise HomeError(f"the payload file {lacking} of {home.path} is damaged; {RUN_CHECK}")
            copies.copy_database(store, folder, self._show)
        with closing(Store(folder)) as copy:
            with copy.transaction():
                copies.drop_unfinished(copy)
                copy.own.set_unrecovered(Side)
            result = BackupResult(entries=copy.entries.count_after(0), size=copy.retention.size())
        sync_to_disk(folder / "payloads")
        home.copy_secrets(folder)
        return result

    def _is_frozen(self) -> bool:
        """On a full disk the lock cannot be had. A file that vanishes all the same fails the backup."""
        with self._home.borrow() as store:
            return store.is_read_only

    def _copy_files(
        self, reading: Callable[[], AbstractContextManager[Store]], show: Callable[[int], None]
    ) -> int | None:
        """Returns one that could not be copied."""
        last, lacking, self._file_bytes = 0, None, 0
        while True:
            with reading() as store:
                if not (files := copies.whole_files(store, last)):
                    return lacking
            for last, length in files:
                if not copies.copy_file(self._home.path, self._folder, last, length):
                    lacking = last
                self._file_bytes += length
                show(0)

    def _show(self, database_bytes: int) -> None:
        if self._progress:
            done = self._file_bytes + database_bytes
            self._progress(done, max(done, self._total))
