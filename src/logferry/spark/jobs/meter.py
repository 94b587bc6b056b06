"""Progress from executors, through small files: the one channel that every kind of cluster has."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pyspark import TaskContext

from logferry.errors import LakeError
from logferry.lake.folder import Folder

_EVERY_SECONDS = 1.0
_SHARES = {"read": 0.15, "verify": 0.85}  # of the time that a row takes


class Meter:
    """Counts the rows that one task has been through."""

    def __init__(self, folder: Folder | None, stage: str) -> None:
        task = TaskContext.get()
        self._folder = folder
        self._name = f"{stage}-{task.partitionId() if task else 0}"
        self._rows = 0
        self._due = time.monotonic() + _EVERY_SECONDS

    def add(self, rows: int) -> None:
        self._rows += rows
        if time.monotonic() >= self._due:
            self.post()

    def post(self) -> None:
        self._due = time.monotonic() + _EVERY_SECONDS
        if self._folder:
            self._folder.write(self._name, b"%d" % self._rows)


@contextmanager
def watched(
    tables: Folder, progress: Callable[[int, int], None] | None, total: int
) -> Iterator[Folder | None]:
    """Yields the folder for the tasks' meters."""
    if progress is None:
        yield None
        return
    run, finished = f"work/{secrets.token_hex(8)}", threading.Event()
    counts: dict[str, tuple[str, float]] = {}

    def watch() -> None:
        while not finished.wait(_EVERY_SECONDS):
            with suppress(LakeError):
                for name, file in tables.files(run).items():
                    share = _SHARES.get(name.rpartition("/")[2].partition("-")[0])
                    if share and counts.get(name, ("", 0))[0] != file.stamp:
                        counts[name] = (file.stamp, share * int(tables.read(name) or 0))
            progress(min(total, int(sum(rows for _, rows in counts.values()))), total)

    watcher = threading.Thread(target=watch, name="logferry-progress", daemon=True)
    watcher.start()
    try:
        yield tables.child(run)
    finally:
        finished.set()
        watcher.join()
        with suppress(LakeError):
            tables.remove_all(run)
    progress(total, total)
