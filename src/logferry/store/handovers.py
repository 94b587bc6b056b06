"""The handovers that a home has given and taken. `replica/handovers.py` says what they mean."""

from collections.abc import Iterable
from typing import NamedTuple

from logferry.store.database import Database


class LastHandover(NamedTuple):
    """The last handover from one node to another, with its place among its author's statements."""

    generation: int
    seq: int
    topics: frozenset[str]


class Handovers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def note(self, peer: bytes, is_given: bool, handover: LastHandover) -> None:
        """Unless a later one is known."""
        query = """INSERT INTO handovers VALUES (?, ?, ?, ?) ON CONFLICT (is_given, peer) DO UPDATE
            SET generation = excluded.generation, seq = excluded.seq
            WHERE (excluded.generation, excluded.seq) > (generation, seq)"""
        if self._db.change(query, (is_given, peer, *handover[:2])):
            self._db.execute("DELETE FROM handed_topics WHERE is_given = ? AND peer = ?", (is_given, peer))
            rows = [(is_given, peer, topic) for topic in handover.topics]
            self._db.executemany("INSERT INTO handed_topics VALUES (?, ?, ?)", rows)

    def given(self) -> dict[bytes, LastHandover]:
        """This node's own, by hub."""
        rows = self._db.execute("SELECT peer, generation, seq FROM handovers WHERE is_given = 1").fetchall()
        query = "SELECT topic FROM handed_topics WHERE is_given = 1 AND peer = ?"
        return {
            hub: LastHandover(
                generation, seq, frozenset(topic for (topic,) in self._db.execute(query, (hub,)))
            )
            for hub, generation, seq in rows
        }

    def owed(self) -> dict[str, bytes]:
        """The topics that this node must keep, each with a node that counts on that."""
        return dict(self._db.execute("SELECT topic, peer FROM handed_topics WHERE is_given = 0"))

    def in_effect(self) -> set[tuple[bytes, str]]:
        """Each hub with a topic in which this node's handover to it has ever taken effect."""
        return set(self._db.execute("SELECT * FROM effective_handovers"))

    def put_in_effect(self, hub: bytes, topics: Iterable[str]) -> None:
        query = "INSERT OR IGNORE INTO effective_handovers VALUES (?, ?)"
        self._db.executemany(query, [(hub, topic) for topic in topics])
