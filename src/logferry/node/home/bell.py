"""How a process that has written to a home wakes the others that use it.

A listener holds a lock on an empty file that names its loopback UDP port. A socket file or a named pipe
would do as well, but would trip the tools that copy and back up a home.
"""

import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 2.0  # a ring can be missed: the writer may die first, or live in another container

_FOLDER = "listeners"
_LOOPBACK = "127.0.0.1"


class Bell:
    def __init__(self, home: Path) -> None:
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind((_LOOPBACK, 0))
        self.socket.setblocking(False)
        (home / _FOLDER).mkdir(exist_ok=True)
        self._path = home / _FOLDER / f"{self.socket.getsockname()[1]}.{os.urandom(4).hex()}"
        unlocked = self._path.with_name(f"new.{self._path.name}")
        self._lock = unlocked.open("wb")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        unlocked.rename(self._path)

    def clear(self) -> None:
        with suppress(BlockingIOError):
            while True:
                self.socket.recv(1)

    def wait(self, seconds: float = POLL_SECONDS) -> None:
        self.socket.settimeout(seconds)
        with suppress(TimeoutError):
            self.socket.recv(1)
        self.socket.setblocking(False)
        self.clear()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._lock.close()
        self.socket.close()


def ring(home: Path) -> None:
    """Never fails: the write is committed already, and listeners also poll."""
    folder = f"{home}/{_FOLDER}"
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.partition(".")[0].isdigit()]
        # All are found before any is woken, since one in this process would compete with us.
        if ports := [int(name.partition(".")[0]) for name in names if _is_held(f"{folder}/{name}")]:
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                for port in ports:
                    with suppress(OSError):
                        sender.sendto(b"\0", socket.MSG_DONTWAIT, (_LOOPBACK, port))


def _is_held(path: str) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        os.unlink(path)  # its owner has died, or this home is a copy
    return False
