"""SSB feeds, with their follow graph. A feed is a foreign log with id 0, no topic and no payloads."""

from collections.abc import Callable, Iterator, Sequence

from logferry.formats.bamboo import LogKey
from logferry.formats.foreign import ForeignName
from logferry.formats.scopes import Follow, Scope
from logferry.formats.ssb.format import SSB
from logferry.formats.ssb.graph import Stance, contact_of
from logferry.formats.ssb.messages import Message
from logferry.store.database import Database
from logferry.store.entries import Entries
from logferry.store.foreign import Conflict, ForeignLog, ForeignLogs

_GRAPH = "ssb_graph"


def feed_name(author: bytes) -> ForeignName:
    return ForeignName(SSB, author, 0, "")


class Feeds(ForeignLogs[Message]):
    def __init__(self, db: Database, entries: Entries, reserve: Callable[..., int]) -> None:
        super().__init__(db, entries, reserve, SSB)

    def feed(self, author: bytes) -> ForeignLog | None:
        return self.get(LogKey(author, 0))

    def messages(self, log: ForeignLog, first: int = 1) -> Iterator[Message]:
        """Streamed, up to any fork."""
        while page := self._entries.page(log.id, first, log.served_height):
            yield from (self.decode(stored.encoded) for stored in page)
            first = page[-1].seq + 1

    def extend(self, log: ForeignLog, new: Sequence[tuple[Message, bytes]], received_us: int) -> None:
        super().extend(log, new, received_us)
        self._note_contacts(log, (message for message, _ in new))

    def add_proof(self, log: ForeignLog, proof: Conflict[Message], received_us: int) -> bool:
        """What the withheld messages said of other feeds no longer counts."""
        if is_new := super().add_proof(log, proof, received_us):
            self.index_contacts(log)
        return is_new

    def index_contacts(self, log: ForeignLog) -> None:
        self._db.execute("DELETE FROM ssb_contacts WHERE author = ?", (log.name.author,))
        self._note_contacts(log, self.messages(log))
        self._count_change()

    def follow(self, author: bytes, hops: int = 0) -> None:
        """Replicate this feed, and those within `hops` follows of it."""
        self.interests.follow(Follow(Scope(None, author)))
        self._db.execute("INSERT OR REPLACE INTO ssb_roots VALUES (?, ?)", (author, hops))
        self._count_change()

    def unfollow(self, author: bytes) -> bool:
        self._db.execute("DELETE FROM ssb_roots WHERE author = ?", (author,))
        self._count_change()
        return self.interests.unfollow(Scope(None, author))

    def roots(self) -> dict[bytes, int]:
        """The feeds that the user follows, each with its hops."""
        return dict(self._db.execute("SELECT author, hops FROM ssb_roots"))

    def edges(self, author: bytes) -> list[tuple[bytes, Stance]]:
        rows = self._db.execute("SELECT target, stance FROM ssb_contacts WHERE author = ?", (author,))
        return [(target, Stance(stance)) for target, stance in rows]

    def blocks(self) -> set[tuple[bytes, bytes]]:
        """Each author with a feed that it blocks."""
        return set(self._db.execute("SELECT author, target FROM ssb_contacts WHERE stance = -1"))

    def graph_revision(self) -> int:
        """Rises whenever `roots` or `edges` may have changed."""
        row = self._db.execute("SELECT value FROM counters WHERE name = ?", (_GRAPH,)).fetchone()
        return int(row[0]) if row else 0

    def _note_contacts(self, log: ForeignLog, new: Iterator[Message]) -> None:
        stances = dict(filter(None, (contact_of(message.content) for message in new)))
        rows = [(log.name.author, target, int(stance)) for target, stance in stances.items()]
        for start in range(0, len(rows), 128):  # each statement gives up the GIL
            chunk = rows[start : start + 128]
            self._db.execute(
                f"INSERT OR REPLACE INTO ssb_contacts VALUES {', '.join(['(?, ?, ?)'] * len(chunk))}",
                [value for row in chunk for value in row],
            )
        if rows:
            self._count_change()

    def _count_change(self) -> None:
        query = "INSERT INTO counters VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET value = value + 1"
        self._db.execute(query, (_GRAPH,))
