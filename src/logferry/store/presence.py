"""Whether an entry's payload is here, and the same as conditions in SQL."""

from enum import IntEnum


class Presence(IntEnum):
    INLINE = 0
    FILE = 1
    ABSENT = 2  # not here, or only in part
    FORGOTTEN = 3
    DROPPED = 4  # to make room, once it was safe elsewhere
    UNSEEN = 5  # forgotten before it had come


WHOLE = (Presence.INLINE, Presence.FILE)
CAME = (*WHOLE, Presence.FORGOTTEN, Presence.DROPPED)


def among(*presences: Presence, column: str = "presence") -> str:
    """The numbers are written out, since SQLite uses a partial index only for its very condition."""
    numbers = ", ".join(f"{presence:d}" for presence in presences)
    return f"{column} IN ({numbers})" if len(presences) > 1 else f"{column} = {numbers}"
