"""The SSB peers that a home remembers: pubs to dial, and the clocks that keep a reconnect short."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from logferry.store.database import Database

MAX_CLOCKS = 1000

_ITEM = struct.Struct(">32sI")


class SavedClock(NamedTuple):
    clock: dict[bytes, int]
    full_us: int  # when the peer last heard our whole clock


class Pub(NamedTuple):
    key: bytes
    address: str
    network: bytes


class SsbPeers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def clock(self, peer: bytes) -> SavedClock | None:
        row = self._db.execute("SELECT clock, full_us FROM ssb_clocks WHERE peer = ?", (peer,)).fetchone()
        return SavedClock(dict(_ITEM.iter_unpack(row[0])), row[1]) if row else None

    def save_clock(self, peer: bytes, clock: Mapping[bytes, int], full_us: int) -> None:
        """The oldest makes room, since anyone can come with a new key."""
        packed = b"".join(_ITEM.pack(*item) for item in clock.items())
        self._db.execute("INSERT OR REPLACE INTO ssb_clocks VALUES (?, ?, ?)", (peer, packed, full_us))
        self._db.execute(
            """DELETE FROM ssb_clocks WHERE rowid IN
            (SELECT rowid FROM ssb_clocks ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
            (MAX_CLOCKS,),
        )

    def forget_clocks(self) -> None:
        self._db.execute("DELETE FROM ssb_clocks")

    def pubs(self) -> list[Pub]:
        return [Pub(*row) for row in self._db.execute("SELECT key, address, network FROM ssb_pubs")]

    def add_pub(self, pub: Pub) -> None:
        self._db.execute("INSERT OR REPLACE INTO ssb_pubs VALUES (?, ?, ?)", pub)

    def remove_pub(self, key: bytes) -> bool:
        return self._db.change("DELETE FROM ssb_pubs WHERE key = ?", (key,)) > 0
