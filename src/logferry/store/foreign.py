"""The logs of one foreign format. Each is held whole from its first entry, so it has one height."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from logferry.formats.bamboo import LogKey
from logferry.formats.foreign import ForeignName
from logferry.formats.interface import E, LogFormat
from logferry.formats.scopes import Scope
from logferry.store.database import Database
from logferry.store.entries import Entries
from logferry.store.interests import Interests
from logferry.store.logs import MAX_SEQ, LogState, matching, signed, unsigned
from logferry.store.presence import Presence

_BY_TOPIC = "logs INDEXED BY foreign_logs WHERE format != 'bamboo' AND format = ? AND topic = ?"


@dataclass(slots=True)
class ForeignLog(LogState):
    """Its `head` is the hash of entry `height`, also beyond a fork."""

    name: ForeignName


class Conflict(NamedTuple, Generic[E]):
    """A fork's proof. Its payloads are kept for formats that send no entry without one."""

    position: int
    first: E
    second: E
    first_payload: bytes = b""
    second_payload: bytes = b""


class ForeignLogs(Generic[E]):
    """Only `replica` may call `create`, `extend` and `add_proof`."""

    def __init__(
        self, db: Database, entries: Entries, reserve: Callable[..., int], format: LogFormat[E]
    ) -> None:
        self.format, self.decode = format, format.decode
        self.interests = Interests(db, format.name)
        self._db, self._entries, self._reserve_arrivals = db, entries, reserve

    def get(self, key: LogKey) -> ForeignLog | None:
        source = "logs WHERE format = ? AND author = ? AND log_id = ?"
        return next(self._select(source, key.author, signed(key.log_id)), None)

    def by_id(self, log: int) -> ForeignLog:
        return next(self._select("logs WHERE format = ? AND id = ?", log))

    def within(self, scope: Scope) -> Iterator[ForeignLog]:
        """Streamed, in the order of topic, author and log id."""
        condition, values = matching(scope)
        source = f"logs WHERE format != 'bamboo' AND format = ? AND {condition}"
        return self._select(f"{source} ORDER BY topic, author, log_id < 0, log_id", *values)

    def of_topic(self, topic: str) -> Iterator[ForeignLog]:
        """In the order of their keys."""
        return self._select(f"{_BY_TOPIC} ORDER BY author, log_id < 0, log_id", topic)

    def topics_of(self, author: bytes) -> list[str]:
        query = "SELECT DISTINCT +topic FROM logs WHERE +format = ? AND author = ?"
        return sorted(topic for (topic,) in self._db.execute(query, (self.format.name, author)))

    def forked_after(self, arrival: int) -> Iterator[ForeignLog]:
        """The logs that have gained a proof since then."""
        source = "logs WHERE +format = ? AND id IN (SELECT log FROM forks NOT INDEXED WHERE arrival > ?)"
        return self._select(source, arrival)

    def changed_after(self, topic: str, arrival: int) -> Iterator[ForeignLog]:
        return self._select(f"{_BY_TOPIC} AND changed > ?", topic, arrival)

    def has_fork(self, topic: str) -> bool:
        query = "SELECT 1 FROM forks CROSS JOIN logs ON logs.id = log WHERE format = ? AND topic = ? LIMIT 1"
        return bool(self._db.execute(query, (self.format.name, topic)).fetchall())

    def next_log_id(self, author: bytes) -> int:
        query = "SELECT log_id FROM logs WHERE +format = ? AND author = ? ORDER BY log_id DESC LIMIT 1"
        rows = self._db.execute(query, (self.format.name, author)).fetchall()
        return max(0, int(rows[0][0]) + 1) if rows else 0

    def entry(self, log: ForeignLog, seq: int) -> E | None:
        encoded = self._entries.encoded(log.id, seq) if seq <= log.height else None
        return None if encoded is None else self.decode(encoded)

    def proof(self, log: ForeignLog) -> Conflict[E] | None:
        """The one with the lowest position."""
        if log.fork is None:
            return None
        first, second, *payloads = self._db.execute(
            "SELECT first, second, first_payload, second_payload FROM forks WHERE log = ? AND position = ?",
            (log.id, log.fork),
        ).fetchone()
        return Conflict(log.fork, self.decode(first), self.decode(second), *payloads)

    def last_change(self) -> int:
        """An arrival number; 0 if it has no logs."""
        query = (
            "SELECT max(changed) FROM logs INDEXED BY foreign_logs WHERE format != 'bamboo' AND format = ?"
        )
        return int(self._db.execute(query, (self.format.name,)).fetchone()[0] or 0)

    def create(self, name: ForeignName) -> ForeignLog:
        row = self._db.insert(
            "INSERT INTO logs (format, author, log_id, topic, generation) VALUES (?, ?, ?, ?, 0)",
            (self.format.name, name.author, signed(name.log_id), name.topic),
        )
        return ForeignLog(row, name)

    def extend(self, log: ForeignLog, new: Sequence[tuple[E, bytes]], received_us: int) -> None:
        """Entries with their payloads."""
        assert new[0][0].seq == log.height + 1
        first, has_payloads = self._reserve_arrivals(len(new)), self.format.has_payloads
        rows = [(entry, Presence.INLINE, payload if has_payloads else None) for entry, payload in new]
        self._entries.add(log.id, rows, first, received_us)
        log.held = log.height = log.complete = log.top = new[-1][0].seq
        log.head = new[-1][0].hash
        self._db.execute(
            """UPDATE logs SET held = :seq, height = :seq, complete = :seq, top = :seq, tail_start = 1,
            head = :head, changed = :arrival WHERE id = :id""",
            {"seq": log.height, "head": log.head, "arrival": first + len(new) - 1, "id": log.id},
        )

    def add_proof(self, log: ForeignLog, proof: Conflict[E], received_us: int) -> bool:
        """False, and nothing is kept, unless it shows an earlier fork than was known."""
        position, first, second, *payloads = proof
        if position > (MAX_SEQ if log.fork is None else log.fork - 1):
            return False
        arrival, log.fork = self._reserve_arrivals(), position
        self._db.execute(
            "INSERT INTO forks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (arrival, log.id, position, first.encoded, second.encoded, received_us, *payloads),
        )
        self._db.execute("UPDATE logs SET fork = ?, changed = ? WHERE id = ?", (position, arrival, log.id))
        return True

    def _select(self, source: str, *values: Any) -> Iterator[ForeignLog]:
        query = f"SELECT id, author, log_id, topic, height, head, fork, changed FROM {source}"
        for row in self._db.execute(query, (self.format.name, *values)):
            row_id, author, log_id, topic, height, head, fork, changed = row
            name = ForeignName(self.format, author, unsigned(log_id), topic)
            yield ForeignLog(
                row_id, name, height, height, height, 1, height, head, fork=fork, changed=changed
            )
