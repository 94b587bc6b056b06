"""What an audit can find wrong."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    ROLLBACK = "rollback"
    UNTRUSTED = "untrusted"
    UNACCOUNTED = "unaccounted"
    FORK = "fork"
    INVALID = "invalid"
    FORGED = "forged"
    DAMAGED = "damaged"
    ALTERED = "altered"
    MISSING = "missing"
    SHRUNK = "shrunk"
    GAP = "gap"
    UNLINKED = "unlinked"
    BLOCKED = "blocked"
    LOST = "lost"


class Finding(NamedTuple):
    """A field is None where it does not apply, or cannot be known."""

    kind: str
    detail: str
    topic: str | None = None
    author: str | None = None
    generation: int | None = None
    seq: int | None = None
    last_seq: int | None = None  # of a range that begins at `seq`
    hub: str | None = None
    file: str | None = None
    name: str | None = None  # the author's, in a report that was given a roster
