"""What a node that stays up does by itself: it signs checkpoints, checks provisional entries, and makes room."""

import logging
import threading
import time
from contextlib import suppress

from logferry.errors import LogferryError
from logferry.node import ops
from logferry.node.home.folder import Home
from logferry.node.ops.checkpoints import checkpoint_if_due
from logferry.node.ops.retain import make_room
from logferry.replica.provisional import check_pages

_LOOK_SECONDS = 2.0

logger = logging.getLogger("logferry")


class Upkeep:
    def __init__(self, home: Home, checkpoint_every: float) -> None:
        self._home = home
        self._every = checkpoint_every
        self._complaint = ""
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="logferry-upkeep", daemon=True)
        self._lock = threading.Lock()
        # The topics whose files have lines that are not signed yet. A checkpoint would say that all is there.
        self.unread: set[str] = set()

    def start(self) -> None:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while not self._stop.wait(min(_LOOK_SECONDS, self._every or _LOOK_SECONDS)):
            make_room(self._home)
            self.checkpoint()
            self._check_provisional()
            with suppress(LogferryError):  # the other chores tell of a home that cannot be used
                ops.access.redate_rotations(self._home)

    def _check_provisional(self) -> None:
        until = time.monotonic() + _LOOK_SECONDS  # half of one core at most, so that links come first
        try:
            for _ in check_pages(self._home.reading, self._home.writing):
                if self._stop.is_set() or time.monotonic() > until:
                    return
        except LogferryError as error:
            logger.warning("provisional entries could not be checked: %s", error)

    def checkpoint(self) -> None:
        """If one is due."""
        try:
            if self._every and not self.unread:
                checkpoint_if_due(self._home, self._every)
            self._complaint = ""
        except LogferryError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                logger.warning("a checkpoint is due, and will be tried again: %s", error)
