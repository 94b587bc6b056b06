"""Whether saved clocks can be believed. After a crash, a copy or a restore, peers may know more than the home.

A clean stop leaves a file, and notes in the database when the file system made it. No copy keeps that time.
"""

from contextlib import suppress
from pathlib import Path

from logferry.node.home import Home

_NAME = "ssb-stopped"


def note_start(home: Home) -> None:
    with home.writing() as store:
        if store.bookmark(_NAME) != _stamp(home.path / _NAME):
            store.ssb_peers.forget_clocks()
        store.set_bookmark(_NAME, b"running")


def note_clean_stop(home: Home) -> None:
    with suppress(OSError), home.writing() as store:  # without it, the next start only sends more
        (home.path / _NAME).touch()
        store.set_bookmark(_NAME, _stamp(home.path / _NAME))


def _stamp(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        status = path.stat()
        return b"%d %d" % (status.st_ino, status.st_ctime_ns)
    return b""
