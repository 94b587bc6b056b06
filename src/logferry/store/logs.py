"""What a home holds of each native log, with its fork proofs and tombstones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from logferry.formats import bamboo
from logferry.formats.bamboo import LogKey
from logferry.formats.foreign import AnyName, ForeignName
from logferry.formats.forks import ForkProof
from logferry.formats.native import NATIVE
from logferry.formats.registry import format_named
from logferry.formats.scopes import Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.store.database import Database

MAX_SEQ = 2**63 - 2  # SQLite's integers are signed

SERVED = "min({0}, coalesce(fork - 1, {0}))"  # `Log.served`, in SQL

_STATE = (
    "held",
    "height",
    "complete",
    "tail_start",
    "top",
    "head",
    "ended",
    "fork",
    "refills",
    "changed",
    "unseen",
    "dropped",
    "unchecked",
    "missigned",
    "branch",
    "branches",
    "pruned",
)
_SELECT = f"SELECT id, author, topic, generation, {', '.join(_STATE)} FROM logs WHERE format = 'bamboo'"
TRUNKS = "format = 'bamboo' AND +branch = 0"

Summary = tuple[bytes, int, int, int, bytes, bool, str]
"""A log's author and id, its served height, its fork or 0, its head, whether it lacks nothing below its top, and
in a scope of one topic by anyone, the state of its author's statements."""

_SAID = f"""(
    SELECT coalesce(group_concat(printf('%s %d %d', hex(head), {SERVED.format("complete")}, fork)), '')
    FROM logs AS said INDEXED BY logs_by_topic
    WHERE topic = '{STATEMENTS}' AND author = logs.author AND {TRUNKS})"""


@dataclass(slots=True)
class LogState:
    """What a home holds of a log in any format."""

    id: int  # its row in this home
    name: AnyName
    held: int = 0  # how many entries
    height: int = 0  # entries 1..height are all held
    complete: int = 0  # and none of 1..complete waits for its payload
    tail_start: int = 0  # entries tail_start..top are all held
    top: int = 0
    head: bytes = b""  # the hash of entry `served(height)`
    ended: bool = False  # entry `top` ends the log
    fork: int | None = None  # the lowest position that a proof shows
    refills: int = 0  # counts changes below the top, which heights do not show
    changed: int = 0  # the arrival number of the last change
    unseen: int | None = None  # the first entry whose payload was forgotten before it had come
    dropped: int = 0  # no payload is left of 1..dropped, since room was made
    unchecked: int | None = None  # from here on, entries are provisional: not every signature is checked
    missigned: bool = False  # entry `unchecked` has turned out to have a wrong signature
    branch: int = 0  # 0 is the trunk, which alone has the fork, the tombstones and what peers have said
    branches: int = 0  # how many further branches the trunk has
    pruned: int = 0  # below this entry only a few are left, though the heights count all

    @property
    def received(self) -> int:
        """Every payload up to here has been held whole, under a signature that was checked."""
        return self.checked(self.complete if self.unseen is None else min(self.complete, self.unseen - 1))

    def checked(self, seq: int) -> int:
        """`seq`, or less where entries are provisional."""
        return seq if self.unchecked is None else min(seq, self.unchecked - 1)

    def served(self, seq: int) -> int:
        """`seq`, or less from a fork on, where a number no longer names one entry."""
        return seq if self.fork is None else min(seq, self.fork - 1)

    def is_disputed(self, seq: int) -> bool:
        return self.fork is not None and seq >= self.fork

    @property
    def served_height(self) -> int:
        return self.served(self.height)


@dataclass(slots=True)
class StoredLog(LogState):
    name: LogName


class StoredProof(NamedTuple):
    arrival: int
    log: int
    proof: ForkProof
    received_us: int


class Tombstone(NamedTuple):
    arrival: int
    log: int
    first: int
    last: int


class Logs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, key: LogKey) -> StoredLog | None:
        return next(self._where("author = ? AND log_id = ?", key.author, signed(key.log_id)), None)

    def by_id(self, log: int) -> StoredLog:
        """A trunk, or a further branch."""
        return next(self._select("id = ?", log))

    def branches(self, trunk: StoredLog) -> list[StoredLog]:
        """The trunk, and then its further branches."""
        if not trunk.branches:
            return [trunk]
        further = self._select("author = ? AND log_id = ? AND branch > 0 ORDER BY branch", *trunk.name.key)
        return [trunk, *further]

    def branched_after(self, arrival: int, limit: int) -> list[StoredLog]:
        """Those that have forked, have further branches or are damaged, in the order of their last change."""
        condition = """id IN (
            SELECT id FROM logs INDEXED BY branched_logs WHERE (fork IS NOT NULL OR branches > 0) AND changed > ?1
            UNION SELECT log FROM damage) AND +changed > ?1 ORDER BY +changed LIMIT ?2"""
        return list(self._where(condition, arrival, limit))

    def next_unchecked(self) -> StoredLog | None:
        query = "SELECT id FROM logs INDEXED BY unchecked_logs WHERE unchecked IS NOT NULL AND NOT missigned"
        return next((self.by_id(log) for (log,) in self._db.execute(f"{query} LIMIT 1").fetchall()), None)

    def name_of(self, log: int) -> AnyName:
        """Of a log in any format."""
        return self._names("id = ?", log)[0][0]

    def names_changed_after(self, arrival: int, limit: int) -> list[tuple[AnyName, int]]:
        """Logs in any format, each with the arrival number of its last change, in that order."""
        return self._names("changed > ? ORDER BY changed LIMIT ?", arrival, limit)

    def within(self, scope: Scope) -> list[StoredLog]:
        condition, values = matching(scope)
        return list(self._where(f"{condition} ORDER BY topic, author, generation", *values))

    def changed_after(self, arrival: int, limit: int, authors: list[bytes] | None = None) -> list[StoredLog]:
        """Logs in the order of their last change. With `authors`, the cost follows their logs alone."""
        if authors is None:
            return list(self._where("changed > ? ORDER BY changed LIMIT ?", arrival, limit))
        condition = f"author IN ({', '.join('?' * len(authors))}) AND +changed > ? ORDER BY +changed LIMIT ?"
        return list(self._where(condition, *authors, arrival, limit))

    def summaries(self, scope: Scope, changed_after: int = 0) -> Iterator[Summary]:
        """Streamed, since there may be millions. Without `changed_after`, in the order of their keys."""
        condition, values = matching(scope)
        if changed_after:
            source, rest = "logs INDEXED BY logs_by_change", f"AND changed > {changed_after:d}"
        else:
            source, rest = (
                "logs INDEXED BY logs_by_topic" if scope.topic else "logs",
                "ORDER BY author, log_id",
            )
        is_accompanied = scope.author is None and scope.topic not in (None, STATEMENTS)
        select = f"""SELECT author, log_id, {SERVED.format("height")}, coalesce(fork, 0), head,
            complete >= {SERVED.format("top")} AND coalesce(unseen, unchecked) IS NULL,
            {_SAID if is_accompanied else "''"}"""
        query = f"{select} FROM {source} WHERE {TRUNKS} AND {condition} {rest}"
        if is_accompanied and changed_after:
            query += f""" UNION ALL {select} FROM logs INDEXED BY logs_by_topic
                WHERE {TRUNKS} AND {condition} AND changed <= {changed_after:d} AND author IN (
                    SELECT author FROM logs INDEXED BY logs_by_change WHERE topic = '{STATEMENTS}' {rest})"""
            values *= 2
        return self._db.execute(query, values)

    def longer_than(self, count: int) -> list[StoredLog]:
        """Those with at least so many entries above what is pruned."""
        return list(self._where("top - pruned >= ?", count))

    def with_payloads(self) -> list[StoredLog]:
        """Those of which retention may have left some, but for statements."""
        return list(self._where("topic != ? AND (dropped < top OR branches)", STATEMENTS))

    def by_author(self, author: bytes) -> list[StoredLog]:
        return list(self._where("author = ?", author))

    def statements_of(self, author: bytes) -> list[StoredLog]:
        return self.within(Scope(STATEMENTS, author))

    def knows(self, author: bytes) -> bool:
        """Whether a log of this author is held, in any format."""
        return bool(self._db.execute("SELECT 1 FROM logs WHERE author = ? LIMIT 1", (author,)).fetchall())

    def has_any(self, scope: Scope, but_by: bytes) -> bool:
        """Whether a native log other than statements lies in a scope."""
        condition, values = matching(scope)
        query = f"SELECT 1 FROM logs WHERE {TRUNKS} AND {condition} AND topic != ? AND author != ? LIMIT 1"
        return bool(self._db.execute(query, (*values, STATEMENTS, but_by)).fetchall())

    def topics_of(self, author: bytes, limit: int) -> list[str]:
        query = "SELECT DISTINCT +topic FROM logs WHERE author = ? AND +format = 'bamboo' LIMIT ?"
        return [topic for (topic,) in self._db.execute(query, (author, limit))]

    def topics_among(self, author: bytes, topics: list[str]) -> list[str]:
        """Those of `topics` in which this author has a log here."""
        marks = ", ".join("?" * len(topics))
        query = f"""SELECT DISTINCT topic FROM logs INDEXED BY logs_by_topic
            WHERE topic IN ({marks}) AND author = ? AND format = 'bamboo'"""
        return [topic for (topic,) in self._db.execute(query, (*topics, author))]

    def create(self, name: LogName, branch: int = 0) -> StoredLog:
        row = self._db.insert(
            "INSERT INTO logs (format, author, log_id, topic, generation, branch) VALUES ('bamboo', ?, ?, ?, ?, ?)",
            (*name.key, name.topic, name.generation, branch),
        )
        return StoredLog(row, name, branch=branch)

    def save(self, log: StoredLog) -> None:
        self._db.execute(
            f"UPDATE logs SET {', '.join(f'{column} = ?' for column in _STATE)} WHERE id = ?",
            (*(getattr(log, column) for column in _STATE), log.id),
        )

    def add_proof(self, log: StoredLog, proof: ForkProof, arrival: int, received_us: int) -> None:
        self._db.execute(
            "INSERT INTO forks VALUES (?, ?, ?, ?, ?, ?, NULL, NULL)",
            (arrival, log.id, proof.position, proof.first.encoded, proof.second.encoded, received_us),
        )

    def proof(self, log: StoredLog) -> ForkProof | None:
        """The proof with the lowest position."""
        if log.fork is None:
            return None
        return next(self._proofs("log = ? AND position = ?", log.id, log.fork)).proof

    def proofs_after(self, arrival: int, limit: int = -1) -> list[StoredProof]:
        return list(self._proofs("arrival > ? ORDER BY arrival LIMIT ?", arrival, limit))

    def add_tombstone(self, log: StoredLog, first: int, last: int, arrival: int) -> None:
        self._db.execute("INSERT INTO tombstones VALUES (?, ?, ?, ?)", (arrival, log.id, first, last))

    def tombstones(self, log: StoredLog, from_seq: int = 1) -> list[range]:
        rows = self._db.execute(
            "SELECT first, last FROM tombstones WHERE log = ? AND last >= ?", (log.id, from_seq)
        )
        return [range(first, last + 1) for first, last in rows]

    def tombstones_after(self, arrival: int, limit: int = -1) -> list[Tombstone]:
        query = "SELECT * FROM tombstones WHERE arrival > ? ORDER BY arrival LIMIT ?"
        return [Tombstone(*row) for row in self._db.execute(query, (arrival, limit))]

    def _where(self, condition: str, *values: Any) -> Iterator[StoredLog]:
        return self._select(f"+branch = 0 AND {condition}", *values)

    def _select(self, condition: str, *values: Any) -> Iterator[StoredLog]:
        for row_id, author, topic, generation, *state in self._db.execute(
            f"{_SELECT} AND {condition}", values
        ).fetchall():
            log = StoredLog(row_id, LogName(author, topic, generation), *state)
            log.ended = bool(log.ended)
            yield log

    def _names(self, condition: str, *values: int) -> list[tuple[AnyName, int]]:
        query = f"SELECT format, author, log_id, topic, generation, changed FROM logs WHERE {condition}"
        return [
            (
                name_in_row(format, author, log_id, topic, generation),
                changed,
            )
            for format, author, log_id, topic, generation, changed in self._db.execute(query, values)
        ]

    def _proofs(self, condition: str, *values: Any) -> Iterator[StoredProof]:
        for arrival, log, position, first, second, received_us in self._db.execute(
            f"""SELECT arrival, log, position, first, second, received_us FROM forks
            WHERE (SELECT format FROM logs WHERE id = log) = 'bamboo' AND {condition}""",
            values,
        ).fetchall():
            proof = ForkProof(position, bamboo.decode(first), bamboo.decode(second))
            yield StoredProof(arrival, log, proof, received_us)


def name_in_row(format: str, author: bytes, log_id: int, topic: str, generation: int) -> AnyName:
    if format == NATIVE.name:
        return LogName(author, topic, generation)
    return ForeignName(format_named(format), author, unsigned(log_id), topic)


def signed(log_id: int) -> int:
    return log_id - 2**64 if log_id >= 2**63 else log_id


def unsigned(log_id: int) -> int:
    return log_id % 2**64


def matching(scope: Scope) -> tuple[str, list[str | bytes]]:
    given = {column: value for column, value in scope._asdict().items() if value is not None}
    return " AND ".join(f"{column} = ?" for column in given) or "1", list(given.values())
