"""Choosing what goes into a datagram, when not everything fits."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from random import Random

from logferry.protocols.gossip import codec
from logferry.protocols.gossip.codec import Kind
from logferry.protocols.gossip.members import HEARTBEAT, Member, Members, Status

Heard = list[tuple[Member, int]]
"""The members that a digest named, with its versions of them."""


def digest(kind: Kind, members: Members, room: int, random: Random, heard: Heard) -> bytes:
    """Ourselves; recent changes, in up to half of it; those we know nothing of yet or are behind on; then any."""
    others = members.others
    news = (others[address] for address in reversed(members.news) if address in others)
    behind = sorted((m for m, version in heard if version > m.version), key=lambda member: member.version > 0)
    listed = (member for member in _shuffled(others.values(), random) if member.is_listed)
    entries, taken = [], set()
    room -= 1
    for member in chain([members.own], islice(news, room // 48), behind, listed):
        if member.status is not Status.DOWN and member.address not in taken:
            entry = codec.version_bytes(member.address, member.version)
            if (room := room - len(entry)) < 0:
                break
            entries.append(entry)
            taken.add(member.address)
    return codec.packet(kind, entries)


def delta(heard: Heard, room: int) -> bytes:
    """First the members of which the peer lacks more than a heartbeat, then by how far it is behind."""

    def urgency(pair: tuple[Member, int]) -> tuple[bool, int]:
        member, theirs = pair
        newest = next(
            (version for key, (_, version) in reversed(member.entries.items()) if key != HEARTBEAT), 0
        )
        return newest > theirs, member.version - theirs

    entries = []
    room -= 1
    for member, theirs in sorted(
        (pair for pair in heard if pair[0].version > pair[1]), key=urgency, reverse=True
    ):
        for key, (value, version) in member.entries.items():
            if version > theirs:
                entry = codec.update_bytes(member.address, key, value, version)
                if len(entry) > room:
                    break  # a later version would hide this one for good
                entries.append(entry)
                room -= len(entry)
    return codec.packet(Kind.DELTA, entries)


def _shuffled(members: Iterable[Member], random: Random) -> Iterator[Member]:
    """Shuffles only as far as it is read."""
    left = list(members)
    while left:
        at = int(random.random() * len(left))
        yield left[at]
        left[at] = left[-1]
        left.pop()
