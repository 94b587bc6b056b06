"""The list of peers that a serving node keeps in its home: for `peers`, and to rejoin after a restart."""

import fcntl
import os
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from logferry.store import Store

_LOCK = Path("listeners", "serving")


def hold_lock(home: Path) -> BinaryIO:
    """While it is open, the list counts as current."""
    (home / _LOCK).parent.mkdir(exist_ok=True)
    lock = (home / _LOCK).open("ab")
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def read_peers(store: Store) -> list[dict[str, Any]]:
    is_current = _is_locked(store.home / _LOCK)
    return [
        {
            "id": peer.id,
            "address": peer.address,
            "state": "up" if peer.is_up and is_current else "down",
            "last_contact": peer.last_contact and f"{datetime.fromtimestamp(peer.last_contact, UTC):%FT%TZ}",
        }
        for peer in sorted(store.own.members(), key=lambda peer: peer.id)
    ]


def _is_locked(path: Path) -> bool:
    try:
        with ExitStack() as stack:
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)  # one reader at a time, or each would see the other's lock
            fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
