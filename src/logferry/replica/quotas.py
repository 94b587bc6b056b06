"""How much peers may store in a home: its quotas, and each author's share of the last of its disk."""

from math import inf, sqrt
from typing import NamedTuple

from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.replica.arrivals import Outcome, Verdict
from logferry.store import Store
from logferry.store.usage import Standing

# Statements need no follow, so anyone who can link could otherwise fill a disk with them.
MAX_STRANGER_BYTES = 32 << 20
MAX_ALL_STRANGERS_BYTES = 256 << 20
# Statements may pass the quotas by this much: a checkpoint shows what was refused, and a block must be heeded.
AUTHOR_MARGIN_BYTES, HOME_MARGIN_BYTES = 1 << 20, 32 << 20
MIN_RESERVE_BYTES = 64 << 20
_ROW_BYTES = 256  # what the database adds to an entry, and to a new log


class Quotas(NamedTuple):
    author: int = 0  # bytes; 0 for no limit
    home: int = 0
    hubs: frozenset[bytes] = frozenset()  # their statements carry blocks, which no quota may keep out


def reserve_of(capacity: int) -> int:
    return max(capacity // 10, min(capacity // 2, MIN_RESERVE_BYTES))


def is_in_reserve(store: Store) -> bool:
    capacity = store.retention.capacity()
    return bool(capacity and store.retention.size() > capacity - reserve_of(capacity))


def share_of(standing: Standing) -> float:
    """Of the reserve. All shares add up to less than 1, however many keys come.

    Half goes equally to the listed keys, or with no list to those that were known when the disk ran short. Fresh keys
    can thin that out, so the other half goes by seniority, which they cannot touch.
    """
    rank, _, known, listed, is_listed = standing
    equal = (rank <= known) / max(known, 1) if listed is None else is_listed / max(listed, 1)
    return (equal + sqrt(4 / (rank + 3)) - sqrt(4 / (rank + 4))) / 2


class _Reserve:
    """The end of the disk, which is not for whoever comes first."""

    def __init__(self, store: Store, size: int) -> None:
        self._usage, capacity = store.usage, store.retention.capacity()
        self._bytes = reserve_of(capacity or 0)
        self._common = capacity - self._bytes - size if capacity else inf  # room before the reserve
        if self._common > self._bytes // 8:  # not at once, or a greedy author would get share after share
            self._usage.end_shortage()

    def has_room(self, author: bytes, size: int) -> bool:
        if (over := size + _ROW_BYTES - max(self._common, 0)) <= 0 or size <= 0:
            return True
        standing = self._usage.standing(author)
        return standing.drawn + over <= self._bytes * share_of(standing)

    def spend(self, author: bytes, size: int) -> None:
        if (over := size + _ROW_BYTES - max(self._common, 0)) > 0:
            self._usage.draw(author, round(over))
        self._common -= size + _ROW_BYTES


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
        size = store.retention.size()
        self._home_room = quotas.home + margin - size if quotas.home else inf
        self._reserve = _Reserve(store, size)
        self._rooms: dict[bytes, tuple[float, str]] = {}  # each with the limit that sets it
        self._refusals: dict[bytes, Outcome] = {}

    def has_room(self, author: bytes, size: int) -> bool:
        room, _ = self._rooms.get(author) or self._room_of(author)
        return author == self._owner or (
            size <= min(room, self._home_room) and self._reserve.has_room(author, size)
        )

    def spend(self, author: bytes, size: int, to_come: int = 0) -> Outcome | None:
        """None if it fits. `to_come` is what the end of a large payload will add or free, and counts too."""
        if author == self._owner:
            return None
        room, limit = self._rooms.get(author) or self._room_of(author)
        if self._home_room < room:
            limit = f"the home is at its `home_quota` of {self._quotas.home:,} bytes"
        fits = size + to_come <= min(room, self._home_room)
        if fits and not self._reserve.has_room(author, size + to_come):
            fits, limit = False, "the disk is nearly full, and its author has had its share of the rest"
        if not fits or author in self._refusals:
            refusal = Outcome(Verdict.REFUSED, f"there is no room for it, since {limit}", is_over_quota=True)
            return self._refusals.setdefault(author, refusal)
        self._rooms[author] = room - size, self._rooms[author][1]
        self._home_room -= size
        self._reserve.spend(author, size)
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
    return Allowance(store, owner, quotas)
