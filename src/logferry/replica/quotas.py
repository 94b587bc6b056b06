"""How much peers may store in a home."""

from math import inf
from typing import NamedTuple

from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.replica.batch import Outcome, Verdict
from logferry.store import Store

# Statements need no follow, so anyone who can link could otherwise fill a disk with them.
MAX_STRANGER_BYTES = 32 << 20
MAX_ALL_STRANGERS_BYTES = 256 << 20
# Statements may pass the quotas by this much: a checkpoint shows what was refused, and a block must be heeded.
AUTHOR_MARGIN_BYTES, HOME_MARGIN_BYTES = 1 << 20, 32 << 20


class Quotas(NamedTuple):
    author: int = 0  # bytes; 0 for no limit
    home: int = 0
    hubs: frozenset[bytes] = frozenset()  # their statements carry blocks, which no quota may keep out


class Allowance:
    """What one batch may add. After an author's first refusal it refuses all, so that no hole is left."""

    def __init__(
        self,
        store: Store,
        owner: bytes,
        quotas: Quotas,
        has_margin: bool = False,
        caps_strangers: bool = False,
    ) -> None:
        self._store, self._owner, self._quotas = store, owner, quotas
        self._caps_strangers = caps_strangers
        self._author_margin, margin = (AUTHOR_MARGIN_BYTES, HOME_MARGIN_BYTES) if has_margin else (0, 0)
        self._home_room = quotas.home + margin - store.retention.size() if quotas.home else inf
        self._rooms: dict[bytes, tuple[float, str]] = {}  # each with the limit that sets it
        self._refusals: dict[bytes, Outcome] = {}

    def has_room(self, author: bytes, size: int) -> bool:
        room, _ = self._rooms.get(author) or self._room_of(author)
        return author == self._owner or size <= min(room, self._home_room)

    def spend(self, author: bytes, size: int, to_come: int = 0) -> Outcome | None:
        """None if it fits. `to_come` is what the end of a large payload will add or free, and counts too."""
        if author == self._owner:
            return None
        room, limit = self._rooms.get(author) or self._room_of(author)
        if self._home_room < room:
            limit = f"the home is at its `home_quota` of {self._quotas.home:,} bytes"
        if size + to_come > min(room, self._home_room) or author in self._refusals:
            refusal = Outcome(Verdict.REFUSED, f"there is no room for it, since {limit}", is_over_quota=True)
            return self._refusals.setdefault(author, refusal)
        self._rooms[author] = room - size, self._rooms[author][1]
        self._home_room -= size
        return None

    def _room_of(self, author: bytes) -> tuple[float, str]:
        usage, quota = self._store.usage, self._quotas.author
        used, is_stranger = usage.of(author)
        room = quota + self._author_margin - used if quota else inf
        rooms = [(room, f"its author is at the `author_quota` of {quota:,} bytes")]
        if self._caps_strangers and is_stranger:
            for limit, taken, whose in (
                (MAX_STRANGER_BYTES, used, "an author"),
                (MAX_ALL_STRANGERS_BYTES, usage.of_strangers(), "all authors"),
            ):
                rooms.append(
                    (
                        limit - taken,
                        f"the statements of {whose} with no other log here may take {limit:,} bytes",
                    )
                )
        return self._rooms.setdefault(author, min(rooms))


def allowance_for(
    store: Store, owner: bytes, quotas: Quotas | None, name: LogName | None = None
) -> Allowance | None:
    """For a batch of that native log, or of another format. None where nothing limits it."""
    if quotas is None:
        return None
    if name and name.topic == STATEMENTS:
        if name.author in quotas.hubs:
            return None
        is_followed = store.interests.follow_of(name) is not None
        return Allowance(store, owner, quotas, has_margin=True, caps_strangers=not is_followed)
    return Allowance(store, owner, quotas) if quotas.author or quotas.home else None
