"""Who may link, what is kept from whom, and which network secret holds: one reading of a home's rules."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from logferry.replica.blocks import heeded
from logferry.replica.readers import Keyring
from logferry.store import Store
from logferry.store.access import Permit, Retired


@dataclass(frozen=True, eq=False)
class Rules:
    revision: int
    owner: bytes
    network: bytes  # the present secret of our own network
    joined: frozenset[bytes]
    hubs: frozenset[bytes]  # those of `joined` whose word counts, since nobody we trust blocks them
    blocked: dict[bytes, bytes]  # the keys that get no link, each with who said so
    blockers: dict[bytes, frozenset[bytes]]  # for each key, all who block it, strangers included
    barred: dict[bytes, frozenset[bytes]]  # the keys that get no new secret, each with who said so
    allowed: dict[bytes, list[Permit]] | None
    retired: dict[bytes, Retired]  # the most recently retired first
    hub_secrets: dict[bytes, bytes]
    first_links: dict[bytes, int]
    keyring: Keyring | None = None

    @classmethod
    def read(cls, store: Store, owner: bytes, network: bytes, joined: frozenset[bytes]) -> Self:
        """`network` is the secret that the home began with."""
        access = store.access
        blocks, retired = access.blocks(), {each.secret: each for each in access.retired()}
        hubs, blocked, barred = heeded(owner, joined, blocks, access.barred())
        allowed: dict[bytes, list[Permit]] = defaultdict(list)
        for allowance in (listed := access.allowed()) or ():
            allowed[allowance.key].append(allowance)
        return cls(
            access.revision(),
            owner,
            retired[network].successor if network in retired else network,
            joined,
            hubs,
            blocked,
            _by_key(blocks),
            _by_key(barred),
            None if listed is None else dict(allowed),
            retired,
            access.hub_secrets(),
            access.first_links(max((each.since_us for each in retired.values()), default=0)),
        )

    def newest(self, secret: bytes) -> bytes:
        return self.retired[secret].successor if secret in self.retired else secret

    def older(self, newest: bytes) -> list[Retired]:
        return [each for each in self.retired.values() if each.successor == newest]

    def secrets_for(self, key: bytes, secret: bytes) -> list[bytes]:
        """What to try in turn on the node of a ticket, which may not have heard of every rotation."""
        newest, told = self.newest(secret), self.hub_secrets.get(key)
        unheard_of = [told] if told and told not in self.retired else []
        return list(dict.fromkeys([newest, *unheard_of, *(each.secret for each in self.older(newest))]))

    def refusal(self, key: bytes, now_us: int, is_named: bool = False) -> str | None:
        """Why this key gets no link. One that the user has named, by its ticket, needs no allowance."""
        if signer := self.blocked.get(key):
            return f"the key {key.hex()[:12]} is blocked by {signer.hex()[:12]}"
        if is_named or key in self.joined or self.allowed is None or self._is_listed(key, now_us):
            return None
        when = " at this time" if key in self.allowed else ""
        return f"the key {key.hex()[:12]} is not allowed by {self.owner.hex()[:12]}{when}"

    def is_in_grace(self, key: bytes, old: Retired, now_us: int) -> bool:
        """Whether this key may trade an old secret for the new one. A thief has the old one too, and any new key."""
        if now_us >= old.until_us or key in self.barred:
            return False
        if key in self.joined or self.allowed is not None:
            return key in self.joined or self._is_listed(key, now_us)
        return self.first_links.get(key, old.since_us) < old.since_us

    def _is_listed(self, key: bytes, now_us: int) -> bool:
        return any(allowance.holds_at(now_us) for allowance in (self.allowed or {}).get(key, ()))


def _by_key(pairs: list[tuple[bytes, bytes]]) -> dict[bytes, frozenset[bytes]]:
    signers: dict[bytes, set[bytes]] = defaultdict(set)
    for signer, key in pairs:
        signers[key].add(signer)
    return {key: frozenset(each) for key, each in signers.items()}
