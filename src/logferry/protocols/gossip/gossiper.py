"""One node's gossip: datagrams and time in; datagrams and events out. Any transport can carry it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import NamedTuple, TypeVar

from logferry.errors import UsageError
from logferry.formats.keys import KeyPair
from logferry.formats.varu64 import Malformed
from logferry.protocols.gossip import codec, datagrams, events
from logferry.protocols.gossip.codec import Delta, Digest, Kind
from logferry.protocols.gossip.identity import MAX_DIAL_ADDRESS, claim, read_claim
from logferry.protocols.gossip.members import HEARTBEAT, ID, MAX_KEYS, Member, Members, Status

T = TypeVar("T")

MAX_ADDRESS = 255
MAX_UPDATE_BYTES = 400
MAX_REPLIES = 8  # to one source in one round
AMPLIFICATION = 3  # how many times its own bytes a source gets back, until it has answered us

_GENERATION_STEP = 2**32
_MAX_SOURCES = 4096
_TYPICAL_VERSION_BYTES = 24
_RETRY_REMOVED_ROUNDS = 10


class Settings(NamedTuple):
    interval: float = 0.5  # seconds from round to round
    payload_limit: int = 1232  # what any IPv6 path carries whole
    expiry: float = 3600.0  # seconds of silence after which a member is removed
    secret: bytes | None = None  # 32 bytes that seal every datagram
    may_send_to: Callable[[str], bool] = lambda _: True  # asked of each address learned from others


def next_generation(stored: int, unix_time: float) -> int:
    """Above every version of the last run, even if the clock has been set back."""
    return max(stored + _GENERATION_STEP, int(unix_time * 1e6))


class Gossiper:
    """After each call, send `take_datagrams()` and read `take_events()`. Call `tick` at `deadline`.

    With a `key`, it publishes a signed identity, which names `dial_address`.
    """

    def __init__(
        self,
        address: str,
        generation: int,
        random: Random,
        now: float,
        *,
        seeds: Iterable[str] = (),
        key: KeyPair | None = None,
        dial_address: str = "",
        settings: Settings = Settings(),  # noqa: B008 (immutable)
    ) -> None:
        _check_address("a gossip address", address, MAX_ADDRESS)
        if key:
            _check_address("the address to dial", dial_address, MAX_DIAL_ADDRESS)
            if (
                len(codec.update_bytes(address, ID, claim(key, address, 0, dial_address), 0))
                > MAX_UPDATE_BYTES
            ):
                raise UsageError(f"with both addresses, an identity must fit {MAX_UPDATE_BYTES} bytes")
        if settings.secret is not None and len(settings.secret) != codec.SECRET_BYTES:
            raise UsageError(f"a gossip secret has {codec.SECRET_BYTES} bytes")
        self._room = settings.payload_limit - (codec.SEAL_BYTES if settings.secret else 0)
        if self._room <= MAX_UPDATE_BYTES:
            raise UsageError(
                f"a payload limit of {settings.payload_limit} bytes cannot hold the largest entry"
            )
        self.deadline = now + random.random() * settings.interval
        self.dropped = 0  # datagrams that were not understood
        self._settings, self._random = settings, random
        self._key, self._dial_address = key, dial_address
        self._members = Members(address)
        self._prior = 0.0
        self._seeds: dict[str, None] = {}
        self._asked_at: dict[str, float] = {}
        self._answered: dict[str, None] = {}
        self._replies: Counter[str] = Counter()
        self._outgoing: list[tuple[str, bytes]] = []
        self.add_seeds(seeds)
        self._begin_generation(generation)

    @property
    def members(self) -> Mapping[str, Member]:
        """Every other member, by address."""
        return self._members.others

    def silence(self, member: Member) -> float:
        """Seconds since there was word of it."""
        return (self._members.round - member.detector.last) * self._settings.interval

    def add_seeds(self, seeds: Iterable[str]) -> None:
        self._seeds |= {seed: None for seed in seeds if seed != self._members.own.address}

    def set(self, key: bytes, value: bytes) -> None:
        """An empty value deletes the key."""
        own = self._members.own
        if key in (ID, HEARTBEAT):
            raise UsageError(f"the key {key.decode()} is gossip's own")
        if (
            max(len(key), len(value)) > 255
            or len(codec.update_bytes(own.address, key, value, 0)) > MAX_UPDATE_BYTES
        ):
            raise UsageError(
                f"a key and a value may have 255 bytes each, and an entry {MAX_UPDATE_BYTES} in all"
            )
        if value != own.get(key):
            if len(own.entries.keys() | {key, ID, HEARTBEAT}) > MAX_KEYS:
                raise UsageError(
                    f"a node may use {MAX_KEYS - 2} keys between restarts, deleted ones included"
                )
            own.put(key, value, own.version + 1)

    def take_datagrams(self) -> list[tuple[str, bytes]]:
        """Each with its destination."""
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def take_events(self) -> list[events.Event]:
        taken, self._members.events = self._members.events, []
        return taken

    def tick(self, now: float) -> None:
        if now < self.deadline:
            return
        members, interval = self._members, self._settings.interval
        self.deadline = max(self.deadline + interval, now + interval / 2)
        members.round += 1
        members.own.put(HEARTBEAT, members.own.checksum(), members.own.version + 1)
        self._replies.clear()
        living = [member for member in members.others.values() if member.status is not Status.DOWN]
        oldest_news = members.round - (len(living) + 1).bit_length()
        members.news = {address: at for address, at in members.news.items() if at > oldest_news}
        prior = 2 * (sum(member.is_listed for member in living) + 1) * _TYPICAL_VERSION_BYTES / self._room
        self._prior = max(
            2, prior, 0.98 * self._prior
        )  # slow to fall, since old silences were earned when it was high
        suspect = members.judge(self._prior, self._settings.expiry / interval)
        for address in dict.fromkeys(self._targets(living, suspect)):
            if address in self._seeds or self._settings.may_send_to(address):
                _remember(self._asked_at, address, now)
                self._send(
                    address, datagrams.digest(Kind.DIGEST_REQUEST, members, self._room, self._random, [])
                )

    def receive(self, data: bytes, source: str, now: float) -> None:
        """Never raises for what a datagram holds."""
        try:
            packet = codec.decode(codec.unseal(data, secret) if (secret := self._settings.secret) else data)
        except Malformed:
            self.dropped += 1
            return
        if isinstance(packet, Delta) or packet.kind is Kind.DIGEST_RESPONSE:
            self._note_answer(source, now)
        if isinstance(packet, Delta):
            for update in packet.updates:
                self._members.apply(update)
        else:
            self._reply(packet.kind, self._hear(packet, source), source, len(data))
        if member := self._members.others.get(source):
            self._members.arrive(member)

    def _targets(self, living: list[Member], suspect: Member | None) -> list[str]:
        members, random = self._members, self._random
        up = [member.address for member in living if member.status is Status.UP]
        lost_seeds = [
            s for s in self._seeds if not (s in members.others and members.others[s].status is Status.UP)
        ]
        targets = [random.choice(up), *self._one_of(lost_seeds)] if up else lost_seeds
        targets += self._one_of([member.address for member in living if member.status is Status.CANDIDATE])
        if suspect:
            targets.append(suspect.address)
        if random.random() * (len(up) + 1) < len(members.others) - len(living):
            targets += self._one_of([m.address for m in members.others.values() if m.status is Status.DOWN])
        if members.round % _RETRY_REMOVED_ROUNDS == 0:  # the seeds may be gone by the time a long split ends
            targets += self._one_of(list(members.removed))
        return targets

    def _one_of(self, addresses: list[str]) -> list[str]:
        return [self._random.choice(addresses)] if addresses else []

    def _note_answer(self, source: str, now: float) -> None:
        if (asked_at := self._asked_at.pop(source, None)) is not None:
            _remember(self._answered, source, None)
            if member := self._members.others.get(source):
                took = now - asked_at
                member.round_trip = took if member.round_trip is None else (7 * member.round_trip + took) / 8

    def _hear(self, digest: Digest, source: str) -> datagrams.Heard:
        members, heard = self._members, []
        for address, version in dict(digest.versions).items():
            if address != members.own.address:
                if member := members.hear_of(address, version, address == source):
                    heard.append((member, version))
                continue
            if members.own.version < version < 2**63:  # an earlier run got further than we knew
                self._begin_generation(version + _GENERATION_STEP)
            heard.append((members.own, version))
        return heard

    def _reply(self, kind: Kind, heard: datagrams.Heard, source: str, size: int) -> None:
        if self._replies[source] >= MAX_REPLIES or (
            source not in self._replies and len(self._replies) >= _MAX_SOURCES
        ):
            return
        self._replies[source] += 1
        overhead = self._settings.payload_limit - self._room
        allowance = 2 * self._settings.payload_limit if source in self._answered else AMPLIFICATION * size
        digest = b""
        if kind is Kind.DIGEST_REQUEST:
            room = min(self._room, allowance - 2 * overhead - 1)
            digest = datagrams.digest(Kind.DIGEST_RESPONSE, self._members, room, self._random, heard)
            allowance -= overhead + len(digest)
        self._send(source, datagrams.delta(heard, min(self._room, allowance - overhead)))
        if digest:
            self._send(source, digest)

    def _begin_generation(self, generation: int) -> None:
        own = self._members.own
        values = {
            key: value for key, (value, _) in own.entries.items() if value and key not in (ID, HEARTBEAT)
        }
        own.entries, own.version = {}, generation
        if self._key:
            own.put(ID, claim(self._key, own.address, generation, self._dial_address), generation)
            own.identity = read_claim(own.address, own.get(ID))
        for key, value in values.items():
            own.put(key, value, own.version + 1)
        self._members.events.append(events.NewGeneration(own.address, generation))

    def _send(self, address: str, data: bytes) -> None:
        if secret := self._settings.secret:
            data = codec.seal(data, secret, self._random.randbytes(codec.NONCE_BYTES))
        self._outgoing.append((address, data))


def _check_address(what: str, address: str, limit: int) -> None:
    if len(address) > limit or max(address, default="") > "\xff":
        raise UsageError(f"{what} may have {limit} characters, all of Latin-1")


def _remember(table: dict[str, T], source: str, value: T) -> None:
    table.pop(source, None)
    table[source] = value
    if len(table) > _MAX_SOURCES:
        del table[next(iter(table))]
