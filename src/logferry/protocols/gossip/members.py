"""All that a node knows of its cluster, and the rules by which that changes."""

from enum import StrEnum
from zlib import crc32

from logferry.protocols.gossip import events
from logferry.protocols.gossip.codec import Update
from logferry.protocols.gossip.detector import CRITICAL_ABOVE, DOWN_ABOVE, SHORTEST_MEAN, Detector
from logferry.protocols.gossip.identity import Identity, read_claim

ID, HEARTBEAT = b"id", b"hb"
MAX_MEMBERS = 1024
MAX_KEYS = 32
MAX_REMEMBERED = 1024


class Status(StrEnum):
    CANDIDATE = "candidate"  # known by hearsay alone
    UP = "up"
    DOWN = "down"


class Member:
    """The application reads these; only the gossiper changes them."""

    __slots__ = ("address", "detector", "entries", "heard", "identity", "round_trip", "status", "version")

    def __init__(self, address: str, now: int) -> None:
        self.address = address
        self.status = Status.CANDIDATE
        self.version = 0
        self.entries: dict[bytes, tuple[bytes, int]] = {}  # each key's value and version, oldest first
        self.identity: Identity | None = None
        self.round_trip: float | None = None  # in seconds, smoothed
        self.heard = 0  # the highest version that anyone has named
        self.detector = Detector(now)

    @property
    def is_listed(self) -> bool:
        """Hearsay is named only to ask for its state. Passing it on would keep the dead in every digest."""
        return self.status is Status.UP or (
            self.status is Status.CANDIDATE and self.heard > self.version == 0
        )

    def get(self, key: bytes) -> bytes:
        """Empty if it is absent or deleted."""
        return self.entries.get(key, (b"", 0))[0]

    def checksum(self) -> bytes:
        """Of all that a heartbeat comes after, and so the heartbeat's value."""
        total = sum(version for key, (_, version) in self.entries.items() if key != HEARTBEAT)
        return crc32(total.to_bytes(16)).to_bytes(4)[:2]

    def put(self, key: bytes, value: bytes, version: int) -> None:
        self.entries.pop(key, None)
        self.entries[key] = (value, version)
        if version < self.version:
            self.entries = dict(sorted(self.entries.items(), key=lambda entry: entry[1][1]))
        self.version = max(self.version, version)


class Members:
    def __init__(self, own_address: str) -> None:
        self.round = 0
        self.own = Member(own_address, 0)
        self.others: dict[str, Member] = {}
        self.removed: dict[str, int] = {}  # the last version heard of each
        self.news: dict[str, int] = {}  # the round of each recent change other than a heartbeat, oldest first
        self.events: list[events.Event] = []
        self._by_key: dict[bytes, Member] = {}

    def hear_of(self, address: str, version: int, is_direct: bool = False) -> Member | None:
        """Someone has named this version of another peer. None if the peer is not let in."""
        member = self.others.get(address)
        if member is None:
            if not (is_direct or version > self.removed.get(address, -1)) or not self._make_room():
                return None
            member = self.others[address] = Member(address, self.round)
            member.heard = self.removed.pop(address, 0)
        if version > member.heard:
            if member.heard:  # the first version that we hear may be ages old
                self.arrive(member)
            member.heard = version
        return member

    def arrive(self, member: Member) -> None:
        member.detector.arrive(self.round, member.status is Status.UP)
        if member.status is not Status.UP:
            member.status = Status.UP
            self.events.append(events.Joined(member.address))

    def apply(self, update: Update) -> None:
        address, key, value, version = update
        member = self.others.get(address)
        if member is None:
            return
        old_value, old_version = member.entries.get(key, (b"", 0))
        is_outdated = version <= old_version or (member.identity and version < member.identity.generation)
        if is_outdated or (not old_version and len(member.entries) >= MAX_KEYS and key != ID):
            return
        self.hear_of(address, version)
        member.put(key, value, version)
        if key != HEARTBEAT:
            self.mark_news(address)
            if value != old_value:
                self.events.append(events.Changed(address, key, value))
        elif len(value) == 2 and version == member.version and value != member.checksum():
            # A delta does not say where it starts, so one meant for our last run can skip entries for good.
            self._drop_older(member, version + 1)
            member.version = 0
        if key == ID:
            self._identify(member, read_claim(address, value))

    def mark_news(self, address: str) -> None:
        self.news.pop(address, None)
        self.news[address] = self.round

    def judge(self, prior: float, expiry_rounds: float) -> Member | None:
        """Mark the silent down, and remove those long down. Returns the most suspect of those still up."""
        worst, worst_phi = None, CRITICAL_ABOVE
        silent_since = self.round - CRITICAL_ABOVE * SHORTEST_MEAN
        for member in [member for member in self.others.values() if member.detector.last < silent_since]:
            if member.status is Status.DOWN:
                if self.round - member.detector.last > expiry_rounds:
                    self._remove(member)
                continue
            # A peer with no heartbeat is heard of only when it happens to pick us.
            has_no_heartbeat = (
                member.status is Status.UP
                and member.version == member.heard
                and HEARTBEAT not in member.entries
            )
            phi = member.detector.phi(self.round, max(prior, len(self.others)) if has_no_heartbeat else prior)
            if phi > DOWN_ABOVE:
                if member.status is Status.UP:
                    self.events.append(events.Left(member.address))
                member.status = Status.DOWN
            elif phi > worst_phi and member.status is Status.UP:
                worst, worst_phi = member, phi
        return worst

    def _identify(self, member: Member, identity: Identity | None) -> None:
        self._forget_key(member)
        member.identity = identity
        if identity is None:
            return
        self._drop_older(member, identity.generation)
        rival = self._by_key.get(identity.key)
        is_ourselves = self.own.identity and self.own.identity.key == identity.key
        if is_ourselves or (rival and rival.identity and rival.identity.generation > identity.generation):
            self._remove(member)
            return
        if rival:
            self._remove(rival)
        self._by_key[identity.key] = member

    def _drop_older(self, member: Member, oldest_kept: int) -> None:
        for key, (value, version) in list(member.entries.items()):
            if version < oldest_kept:
                del member.entries[key]
                if value and key != HEARTBEAT:
                    self.events.append(events.Changed(member.address, key, b""))

    def _forget_key(self, member: Member) -> None:
        if member.identity and self._by_key.get(member.identity.key) is member:
            del self._by_key[member.identity.key]

    def _make_room(self) -> bool:
        if len(self.others) >= MAX_MEMBERS:
            down = [member for member in self.others.values() if member.status is Status.DOWN]
            for member in sorted(down, key=lambda member: member.detector.last)[:64]:
                self._remove(member)
        return len(self.others) < MAX_MEMBERS

    def _remove(self, member: Member) -> None:
        del self.others[member.address]
        self._forget_key(member)
        self.removed[member.address] = member.heard
        if len(self.removed) > MAX_REMEMBERED:
            del self.removed[next(iter(self.removed))]
        self.events.append(events.Removed(member.address))
