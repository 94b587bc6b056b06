"""Who reads: a peer gets its own logs and what is shared with it, and a reader gets everything.

`Keyring.sight` is that rule. Links, bundles and envelopes all ask it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from logferry.formats import reading_keys
from logferry.formats.foreign import AnyName
from logferry.formats.keys import KeyPair
from logferry.formats.reading_keys import Grant, ReadingKey
from logferry.formats.scopes import EVERYTHING, Scope
from logferry.formats.statements import TOPIC as STATEMENTS
from logferry.formats.topics import LogName
from logferry.store import Store
from logferry.store.readers import Share

ALL = frozenset([EVERYTHING])
MAX_OLD_KEYS = 16  # that a reader may still prove, or be handed


@dataclass(frozen=True)
class Keyring:
    """One reading of where a home stands among its network's readers."""

    key: KeyPair = field(repr=False)
    founder: bytes | None  # None until the home has joined or invited, or an upgraded one has heard of it
    joined: Mapping[bytes, Grant | None]  # the hubs of its settings, by their tickets
    known: Mapping[ReadingKey, bytes | None] = field(repr=False)  # of any network, each with its secret
    network_secrets: tuple[bytes, ...] = field(repr=False)  # the newest first, then those in their grace
    hubs: frozenset[bytes]  # the founder, and those that it has appointed and does not block
    proven: Mapping[bytes, int]
    shares: tuple[Share, ...]
    has_blocks: bool
    barred: frozenset[bytes] = frozenset()  # by the founder, so they are handed no secret

    @classmethod
    def read(
        cls, store: Store, key: KeyPair, network: bytes, joined: Mapping[bytes, Grant | None], now_us: int
    ) -> Self:
        """`network` is the secret that the home began with."""
        readers, grants = store.readers, [grant for grant in joined.values() if grant]
        founder, had_members = readers.founder()
        if founder is None and grants:
            founder = grants[0].key.founder
        elif founder is None and had_members and not joined:
            founder = key.public
        newest, _ = store.access.newest(network)
        older = [
            each.secret
            for each in store.access.retired()
            if each.successor == newest and each.until_us > now_us
        ]
        blocks = store.access.blocks()
        hubs = (
            {founder, *readers.appointed(founder)} - {k for s, k in blocks if s == founder} if founder else ()
        )
        has_blocks = store.access.has_ever_blocked(key.public)  # whoever heard the block must hear its end
        ring = cls(
            key,
            founder,
            joined,
            {},
            (newest, *older),
            frozenset(hubs),
            readers.proven(),
            tuple(readers.shares()),
            has_blocks,
        )
        ring = ring.learning([*readers.keys(), *(grant[:2] for grant in grants)])
        # A new secret comes with the founder's blocks, filed under its key: it travels faster than statements do.
        sources = (founder, ring.newest and ring.newest.public)
        barred = (key for source, key in (*blocks, *store.access.barred()) if source in sources)
        return replace(ring, barred=frozenset(barred))

    def learning(self, keys: Iterable[tuple[ReadingKey, bytes | None]]) -> Self:
        known = dict(self.known)
        first = [(ReadingKey.make(self.key, 0), None)] if self.is_founder and not known else []
        for key, secret in (*first, *keys):
            is_own = key.founder == self.key.public
            known[key] = (
                reading_keys.founders_secret(self.key, key.serial) if is_own else secret or known.get(key)
            )
        return replace(self, known=known)

    def under(self, key: ReadingKey) -> Self:
        """As it would stand in that key's network."""
        return replace(self, founder=key.founder, hubs=frozenset([key.founder])).learning([(key, None)])

    def or_own(self) -> Self:
        """A home that has joined nobody is the founder for those whom it invites."""
        return self.under(ReadingKey.make(self.key, 0)) if self.founder is None and not self.joined else self

    @property
    def is_founder(self) -> bool:
        return self.founder == self.key.public

    @property
    def reading_keys(self) -> list[ReadingKey]:
        """Of its own network, the newest first."""
        own = (key for key in self.known if key.founder == self.founder)
        return sorted(own, reverse=True)[: 1 + MAX_OLD_KEYS]

    @property
    def newest(self) -> ReadingKey | None:
        return next(iter(self.reading_keys), None)

    @property
    def is_reader(self) -> bool:
        return bool((newest := self.newest) and self.known[newest])

    def grant(self, for_reader: bool) -> Grant | None:
        newest = self.newest
        return newest and Grant(newest, self.known[newest] if for_reader else None, self.is_reader)

    def secret_of(self, founder: bytes, serial: int) -> bytes | None:
        if founder == self.key.public:
            return reading_keys.founders_secret(self.key, serial)
        return next((secret for key, secret in self.known.items() if key[:2] == (founder, serial)), None)

    def counts_as_reader(self, key: bytes) -> bool:
        """By what is known, with no link."""
        grant = self.joined.get(key)
        return key in self.hubs or key in self.proven or bool(grant and grant.is_issuer_reader)

    def is_ours_to_deliver(self, peer: bytes) -> bool:
        """A home may join the founder of a second network, which then gets its own logs and no others."""
        grant = self.joined.get(peer)
        return bool(grant and grant.key.founder == peer and not self.shares)

    def takes(self, store: Store, name: AnyName, source: bytes) -> bool:
        """Whether a log that `source` shares is let in. A station could otherwise pass its record off as the hub's."""
        if self.is_reader or self.founder is None or not self.hubs.isdisjoint([source, name.author]):
            return True
        if not isinstance(name, LogName) or name.author == self.key.public or name.topic == STATEMENTS:
            return True
        return bool((follow := store.interests.follow_of(name)) and follow.scope.author)

    def is_impostor(self, store: Store, name: AnyName) -> bool:
        """A file may bring anyone's logs, but no rival in a topic that is followed, or that a hub has sent down."""
        if not isinstance(name, LogName) or self.takes(store, name, name.author):
            return False
        follow = store.interests.follow_of(name)
        is_awaited = follow is not None and follow.scope.topic is not None
        return is_awaited or any(store.logs.within(Scope(name.topic, hub)) for hub in self.hubs)

    def sight(self, peer: bytes, is_reader: bool) -> frozenset[Scope]:
        """What a peer may get of all that this home holds."""
        if is_reader:
            return ALL
        owner = self.key.public
        scopes = {Scope(None, peer)}
        scopes |= {
            Scope(share.topic, None if share.has_all_authors else owner)
            for share in self.shares
            if share.peer in (b"", peer)
        }
        # Blocks and appointments must reach every member. A station's checkpoints would show what it logs.
        speakers = {*self.hubs, *([owner] if self.is_reader or self.has_blocks else [])}
        scopes |= {Scope(STATEMENTS, speaker) for speaker in speakers}
        return frozenset(scopes | {Scope(None, owner)} if self.is_ours_to_deliver(peer) else scopes)
