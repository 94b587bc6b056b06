"""The peers that a serving node knows: from its last run, from tickets, and from gossip."""

import time
from collections.abc import Iterable, Iterator, Set

from logferry.mesh.topology import Target
from logferry.protocols.gossip import Gossiper, Status
from logferry.store.own import Member


class Roster:
    def __init__(self, stored: Iterable[Member]) -> None:
        self.known = {peer.id: peer._replace(is_up=False) for peer in stored}

    def gossip_addresses(self) -> Iterator[str]:
        """The most recently heard first."""
        recent = sorted(self.known.values(), key=lambda peer: -(peer.last_contact or 0))
        yield from (peer.address for peer in recent if peer.gossips)

    def update(self, gossiper: Gossiper | None, told: Iterable[Target], linked: Set[bytes]) -> None:
        earlier = self.known
        gossiped = {peer.id: peer for peer in _gossiped(gossiper)} if gossiper else {}
        if not any(peer.is_up for peer in gossiped.values()):
            # Until gossip has found someone, the peers of the last run are our only way back in.
            gossiped = {key: p._replace(is_up=False) for key, p in earlier.items() if p.gossips} | gossiped
        self.known = gossiped
        for target in told:
            key, is_up = target.key.hex(), target.key in linked
            heard, before = gossiped.get(key), earlier.get(key)
            if heard is None:
                was_up = is_up or (before and before.is_up)
                contact = time.time() if was_up else before and before.last_contact
                self.known[key] = Member(key, target.addresses[0], is_up, contact or None, False)
            elif is_up and not heard.is_up:
                self.known[key] = heard._replace(is_up=True, last_contact=time.time())


def _gossiped(gossiper: Gossiper) -> Iterator[Member]:
    for member in gossiper.members.values():
        if member.identity and member.status is not Status.CANDIDATE:
            contact = time.time() - gossiper.silence(member)
            yield Member(member.identity.key.hex(), member.address, member.status is Status.UP, contact, True)
