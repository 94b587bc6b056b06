"""Which peers a node wants links to: those that it was told to, and those that it picks from gossip."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from math import inf
from random import Random

from logferry.mesh.topology.dialler import Dialler, Target
from logferry.mesh.topology.neighbours import choose
from logferry.mesh.topology.roles import MAX_CIRCLES, TOKEN_BYTES, Role
from logferry.protocols.gossip import Gossiper, Member, Status, events

STEER_SECONDS = 0.25
SMALL_NETWORK = (
    16  # up to here everyone stays linked to the peer that they joined by; beyond, that would not scale
)

_VALUE_BYTES = 252
_ROLE_KEYS = [b"wants%d" % part for part in range(MAX_CIRCLES * TOKEN_BYTES // _VALUE_BYTES)]
_TURN_SECONDS = 60.0


class Membership:
    """Its driver carries `gossiper`'s datagrams, and calls `steer` every `STEER_SECONDS`."""

    def __init__(
        self,
        owner: bytes,
        network: bytes,
        random: Random,
        joined: Sequence[Target] = (),
        is_leaf: bool = False,
    ) -> None:
        self.gossiper: Gossiper | None = None
        self.joined = joined
        self.pinned: dict[bytes, Target] = {}
        self.revision = 0  # rises when a member comes, goes or changes
        self.network = network  # the secret for the peers that gossip suggests
        self.admits: Callable[[bytes], bool] = lambda _: True  # asked of those peers
        self._owner = owner
        self._is_leaf = is_leaf
        self._dialler = Dialler(owner, random)
        self._role = Role()
        self._may_dial: Callable[[str], bool] = lambda _: True
        self._hub_turn = 0
        self._ends: Counter[bytes] = Counter()  # of the dials and links to each peer that we were told of
        self._chosen: list[Target] = []
        self._up: dict[bytes, Member] = {}
        self._grounds: object = None  # what the choice was made on
        self._next_choice = -inf

    def start_gossip(self, gossiper: Gossiper, may_dial: Callable[[str], bool] = lambda _: True) -> None:
        self.gossiper, self._may_dial = gossiper, may_dial
        self.set_role(self._role)

    def set_role(self, role: Role) -> None:
        self._role = role
        if self.gossiper:
            tokens = b"".join(circle.token for circle in role.circles)
            for part, key in enumerate(_ROLE_KEYS):
                self.gossiper.set(key, tokens[part * _VALUE_BYTES :][:_VALUE_BYTES])

    def take_generation(self) -> int | None:
        """Call after each use of the gossiper. A number must be stored, for the next start."""
        heard = self.gossiper.take_events() if self.gossiper else []
        self.revision += bool(heard)
        return max(
            (event.generation for event in heard if isinstance(event, events.NewGeneration)), default=None
        )

    def steer(self, inbound: Set[bytes], now: float) -> tuple[list[Target], list[bytes]]:
        """`inbound` are the peers whose live links we have accepted. Returns whom to dial, and to hang up on."""
        self._choose(now)
        if self._is_leaf:
            joined: Iterable[Target] = self.joined[self._hub_turn :][:1]
        else:
            joined = (hub for hub in self.joined if len(self._up) < SMALL_NETWORK or hub.key not in self._up)
        told = [self._with_gossiped_address(target) for target in (*self.pinned.values(), *joined)]
        return self._dialler.steer([*told, *self._chosen], inbound, now)

    def ended(self, key: bytes, now: float) -> None:
        self._dialler.ended(key, now)
        if key in self.pinned or any(hub.key == key for hub in self.joined):
            self._ends[key] += 1
        if self._is_leaf and self.joined and self.joined[self._hub_turn].key == key:
            self._hub_turn = (self._hub_turn + 1) % len(self.joined)

    def _choose(self, now: float) -> None:
        if self.gossiper is None or now < self._next_choice:
            return
        resting, turn = self._dialler.resting(now), int(now / _TURN_SECONDS)
        if (grounds := (self.revision, self._role, resting, turn)) == self._grounds:
            return
        members = self.gossiper.members.values()
        self._grounds, self._next_choice = (
            grounds,
            now + len(members) / 100,
        )  # a choice costs a pass over them all
        self._up = {m.identity.key: m for m in members if m.identity and m.status is Status.UP}
        self._up = {key: member for key, member in self._up.items() if self.admits(key)}
        reachable = {key: _tokens(member) for key, member in self._up.items() if key not in resting}
        while True:
            self._chosen = [self._target(key) for key in choose(self._owner, self._role, reachable, turn)]
            barred = [target.key for target in self._chosen if not target.addresses]
            if not barred:
                return
            for key in barred:
                del reachable[key]

    def _target(self, key: bytes) -> Target:
        identity = member.identity if (member := self._up.get(key)) else None
        addresses = (identity.dial_address,) if identity and self._may_dial(identity.dial_address) else ()
        return Target(key, self.network, addresses)

    def _with_gossiped_address(self, target: Target) -> Target:
        """It may have moved, and left its port to a stranger, so its addresses take turns at being first."""
        addresses = tuple(dict.fromkeys((*target.addresses, *self._target(target.key).addresses)))
        first = self._ends[target.key] % len(addresses)
        return target._replace(addresses=addresses[first:] + addresses[:first])


def _tokens(member: Member) -> frozenset[bytes]:
    tokens = b"".join(map(member.get, _ROLE_KEYS))
    return frozenset(tokens[at : at + TOKEN_BYTES] for at in range(0, len(tokens), TOKEN_BYTES))
