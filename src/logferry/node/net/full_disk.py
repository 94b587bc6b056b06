"""A full disk fails every link and every timer alike. Each part of a node says so once a minute."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from logferry.store.failures import DISK_FULL, StorageFailure

_PAUSE_SECONDS = 60.0


class _FullDiskFilter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._said_at: dict[
            tuple[str, int], float
        ] = {}  # by who says it, or a full lake could hide a full home

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING or DISK_FULL not in record.getMessage():
            return True
        speaker = record.pathname, record.lineno
        if time.monotonic() < self._said_at.get(speaker, -inf) + _PAUSE_SECONDS:
            return False
        self._said_at[speaker] = time.monotonic()
        return True


_FILTER = _FullDiskFilter()


@contextmanager
def surviving_full_disk() -> Iterator[None]:
    """For the start of serving, which a full disk must not stop. From then on, the log is spared."""
    logger = logging.getLogger("logferry")
    logger.addFilter(_FILTER)
    try:
        yield
    except StorageFailure as error:
        if DISK_FULL not in str(error):
            raise
        logger.warning("%s", error)
