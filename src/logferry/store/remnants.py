"""Whether the database may hold stray copies of records, which only rewriting all of it removes.

SQLite zeroes the bytes that it frees, if asked. But when a deleted row makes it move others between pages, it can leave
copies of those behind. So a few payloads are erased by emptying their rows, which moves nothing, and triggers note
whatever else could have left a copy.
"""

from logferry.store.database import Database

_NOTE = "INSERT OR IGNORE INTO counters SELECT 'remnants', 1"
_EVENTS = (
    "DELETE ON payloads",
    "UPDATE OF arrival ON payloads",
    "DELETE ON spool",
    "DELETE ON envelopes",
    "INSERT ON damage",
)
_MOST_EMPTIED = 16  # one entry in so many; beyond that a rewrite costs little more, and frees the room

SCHEMA = [
    f"{_NOTE} FROM entries LIMIT 1",  # format 1 zeroed nothing
    *(f"CREATE TRIGGER remnant_{n} AFTER {event} BEGIN {_NOTE}; END" for n, event in enumerate(_EVENTS)),
]


def erase(db: Database, arrivals: str, values: tuple[int, ...]) -> None:
    """The payloads of the rows that the query `arrivals` gives."""
    query = f"SELECT count(*) * {_MOST_EMPTIED} < (SELECT max(arrival) FROM entries) FROM ({arrivals})"
    [(are_few,)] = db.execute(query, values)
    db.pragma("secure_delete", "ON")  # whole pages too
    try:
        change = "UPDATE payloads SET data = x''" if are_few else "DELETE FROM payloads"
        db.execute(f"{change} WHERE arrival IN ({arrivals})", values)
    finally:
        db.pragma("secure_delete", "FAST")


def note(db: Database) -> None:
    db.execute(_NOTE)


def remove(db: Database) -> None:
    """Outside a transaction, while no other connection writes."""
    if db.execute("SELECT 1 FROM counters WHERE name = 'remnants'").fetchall():
        db.execute("VACUUM")
        db.execute("DELETE FROM counters WHERE name = 'remnants'")
    else:
        db.execute("PRAGMA incremental_vacuum").fetchall()
