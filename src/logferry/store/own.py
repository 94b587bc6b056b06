"""What a node remembers of itself and of its mesh, from one run to the next."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from logferry.store.database import Database

T = TypeVar("T")


class Side(StrEnum):
    """Each travels on links of its own, so the peers of one know nothing of the other."""

    NATIVE = "native"  # with p2panda's logs
    SSB = "ssb"


class Member(NamedTuple):
    id: str
    address: str
    is_up: bool
    last_contact: float | None  # Unix time
    gossips: bool


class Cell(Generic[T]):
    """One column of the table `own`, which has one row."""

    def __init__(self, db: Database, column: str) -> None:
        self._db, self._column = db, column

    def get(self) -> T:
        value: T = self._db.execute(f"SELECT {self._column} FROM own").fetchone()[0]
        return value

    def set(self, value: T) -> None:
        self._db.execute(f"UPDATE own SET {self._column} = ?", (value,))


class Own:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.address: Cell[str | None] = Cell(db, "address")  # where it last served
        self.gossip_generation: Cell[int] = Cell(db, "gossip_generation")
        self.checkpoint_time: Cell[float | None] = Cell(db, "checkpoint_time")  # when the interval began
        self.receipt_serial: Cell[int] = Cell(db, "receipt_serial")  # of the last that it wrote
        self.ssb_stop: Cell[bytes | None] = Cell(db, "ssb_stop")  # the mark of a clean stop

    def unrecovered(self) -> set[Side]:
        """Where the key may have signed what this home lacks."""
        return {Side(side) for (side,) in self._db.execute("SELECT side FROM unrecovered")}

    def set_unrecovered(self, sides: Iterable[Side]) -> None:
        self._db.execute("DELETE FROM unrecovered")
        self._db.executemany("INSERT INTO unrecovered VALUES (?)", [(str(side),) for side in sides])

    def generation(self, topic: str) -> int | None:
        """The one that this copy of the home chose after a fork."""
        row = self._db.execute("SELECT generation FROM own_generations WHERE topic = ?", (topic,)).fetchone()
        return row[0] if row else None

    def set_generation(self, topic: str, generation: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO own_generations VALUES (?, ?)", (topic, generation))

    def forget_generations(self) -> None:
        self._db.execute("DELETE FROM own_generations")

    def members(self) -> list[Member]:
        return [
            Member(key, address, bool(is_up), contact, bool(gossips))
            for key, address, is_up, contact, gossips in self._db.execute("SELECT * FROM members")
        ]

    def set_members(self, members: Iterable[Member]) -> None:
        self._db.execute("DELETE FROM members")
        self._db.executemany("INSERT INTO members VALUES (?, ?, ?, ?, ?)", members)
