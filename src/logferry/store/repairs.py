"""Reading a database that may be damaged, and putting it right. Nothing read here is taken on trust."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from logferry.store.entries import PAGE_BYTES, PAYLOAD
from logferry.store.presence import Presence
from logferry.store.store import Store
from logferry.store.usage import charge

KEPT = b"kept"  # the source of a payload file whose entry was damaged
_SPOILED = b"damaged"  # and of one that is damaged itself; none of its bytes count

_MAX_ROWS = 1024


class Recorded(NamedTuple):
    """What a log's row says of its entries."""

    held: int
    height: int
    complete: int
    tail_start: int
    top: int
    head: bytes
    ended: int
    fork: int | None


class LogRow(NamedTuple):
    id: int
    format: str
    author: bytes
    log_id: int
    topic: str
    generation: int
    recorded: Recorded


class EntryRow(NamedTuple):
    arrival: int
    seq: int
    size: int
    presence: int
    encoded: bytes
    payload: bytes | Path | None


class ProofRow(NamedTuple):
    position: int
    first: bytes
    second: bytes
    first_payload: bytes | None
    second_payload: bytes | None


class Mending:
    """Whatever writes must run inside the caller's transaction."""

    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.connection

    def count_orphans(self) -> int:
        return int(self._one("SELECT count(*) FROM entries WHERE log NOT IN (SELECT id FROM logs)"))

    def is_counter_behind(self) -> bool:
        return self._store.last_arrival() < self._last_arrival_used()

    def advance_counter(self) -> None:
        self._store.reserve_arrivals(max(0, self._last_arrival_used() - self._store.last_arrival()))

    def log_after(self, log: int) -> LogRow | None:
        query = """SELECT id, CAST(format AS BLOB), CAST(author AS BLOB), log_id, CAST(topic AS BLOB), generation,
            held, height, complete, tail_start, top, CAST(head AS BLOB), ended, fork
            FROM logs WHERE id > ? ORDER BY id LIMIT 1"""
        for row_id, format, author, log_id, topic, generation, *state in self._all(query, log):
            format, topic = (text.decode(errors="replace") for text in (format, topic))
            return LogRow(row_id, format, author, log_id, topic, generation, Recorded(*state))
        return None

    def recorded(self, log: int) -> Recorded:
        row = self.log_after(log - 1)
        assert row
        return row.recorded

    def pruned(self, log: int) -> int:
        found = self._one("SELECT pruned FROM logs WHERE id = ?", log)
        return found if type(found) is int and found > 0 else 0

    def extent(self, log: int) -> tuple[int, int]:
        """How many entries it really has, and the highest."""
        [(count, top)] = self._all("SELECT count(*), coalesce(max(seq), 0) FROM entries WHERE log = ?", log)
        return count, top

    def record(self, log: int, state: Recorded) -> None:
        columns = ", ".join(f"{name} = ?" for name in Recorded._fields)
        query = f"UPDATE logs SET {columns}, refills = refills + 1, changed = ? WHERE id = ?"
        self._db.execute(query, (*state, self._store.reserve_arrivals(), log))

    def gaps(self, log: int, first: int, last: int) -> Iterator[tuple[int, int]]:
        entries = self._store.entries
        while first <= last:
            held = entries.first_held(log, first) or last + 1
            if held > first:
                yield first, min(held - 1, last)
            first = entries.run_end(log, held) + 1 if held <= last else held

    def page(self, log: int, first: int, last: int) -> list[EntryRow]:
        query = f"""SELECT arrival, seq, size, presence, CAST(entry AS BLOB), CAST({PAYLOAD} AS BLOB)
            FROM entries LEFT JOIN payloads USING (arrival)
            WHERE log = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT {_MAX_ROWS}"""
        page, room = [], PAGE_BYTES
        with closing(self._db.execute(query, (log, first, last))) as rows:
            for row in map(EntryRow._make, rows):
                room -= len(row.encoded) + (len(row.payload) if isinstance(row.payload, bytes) else 0)
                if row.presence == Presence.FILE:
                    parts = self._store.files.parts(log, row.seq)
                    row, room = row._replace(payload=parts[0].path if parts else None), 0
                page.append(row)
                if room <= 0:
                    break
        return page

    def proofs(self, log: int) -> list[ProofRow]:
        columns = ", ".join(f"CAST({name} AS BLOB)" for name in ProofRow._fields[1:])
        return list(
            map(ProofRow._make, self._all(f"SELECT position, {columns} FROM forks WHERE log = ?", log))
        )

    def first_fork(self, log: int) -> int | None:
        return int(self._one("SELECT min(position) FROM forks WHERE log = ?", log) or 0) or None

    def remove_proof(self, log: int, position: int) -> None:
        self._db.execute("DELETE FROM forks WHERE log = ? AND position = ?", (log, position))

    def remove_entry(self, log: int, row: EntryRow) -> None:
        self._db.execute("DELETE FROM entries WHERE arrival = ?", (row.arrival,))
        self._db.execute("DELETE FROM payloads WHERE arrival = ?", (row.arrival,))
        self._db.execute("UPDATE logs SET missigned = 0 WHERE id = ? AND unchecked = ?", (log, row.seq))
        self._set_file_aside(log, row, KEPT, "length")

    def remove_payload(self, log: int, row: EntryRow) -> None:
        self.set_presence(log, row.seq, Presence.ABSENT)
        self._set_file_aside(log, row, _SPOILED, "0")

    def set_presence(self, log: int, seq: int, presence: int) -> None:
        """To one without a payload."""
        place = "entries WHERE log = ? AND seq = ?"
        self._db.execute(f"DELETE FROM payloads WHERE arrival IN (SELECT arrival FROM {place})", (log, seq))
        self._db.execute(
            "UPDATE entries SET presence = ? WHERE log = ? AND seq = ?", (int(presence), log, seq)
        )

    def rewrite_entry(self, log: int, row: EntryRow, encoded: bytes, size: int) -> None:
        """It arrives again, since a lake may have got the damaged copy."""
        self._db.execute(
            "UPDATE entries SET entry = ?, size = ? WHERE arrival = ?", (encoded, size, row.arrival)
        )
        self._db.execute(charge("?", "?"), (len(encoded) - len(row.encoded), log))
        self.arrive_again(row.arrival)

    def set_size(self, row: EntryRow, size: int) -> None:
        self._db.execute("UPDATE entries SET size = ? WHERE arrival = ?", (size, row.arrival))

    def document_rows(self, operation_id: bytes) -> list[tuple[int, bytes, bytes]]:
        """The arrival, entry and operation of all that is held of this p2panda operation's document."""
        return self._all(
            """SELECT arrival, entry, data FROM entries JOIN payloads USING (arrival) WHERE log IN (
                SELECT log FROM operations
                WHERE seq = 1 AND document = (SELECT document FROM operations WHERE id = ?))""",
            operation_id,
        )

    def arrive_again(self, arrival: int) -> None:
        renewed = self._store.reserve_arrivals()
        for table in ("entries", "payloads"):
            self._db.execute(f"UPDATE {table} SET arrival = ? WHERE arrival = ?", (renewed, arrival))

    def _set_file_aside(self, log: int, row: EntryRow, source: bytes, length: str) -> None:
        if isinstance(row.payload, Path):
            query = f"UPDATE files SET source = ?, length = {length} WHERE id = ? AND log = ?"
            self._db.execute(query, (source, int(row.payload.name), log))

    def _last_arrival_used(self) -> int:
        tables = ("entries", "payloads", "forks", "tombstones")
        return max(int(self._one(f"SELECT max(arrival) FROM {table}") or 0) for table in tables)

    def _all(self, query: str, *values: int | bytes) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    def _one(self, query: str, *values: int) -> Any:
        return self._all(query, *values)[0][0]
