"""The follow graph: what contact messages say, and which feeds that brings within reach."""

from collections.abc import Callable, Container, Iterable
from enum import IntEnum
from typing import Any

from logferry.formats.ssb import ids

MAX_HOPS = 6


class Stance(IntEnum):
    BLOCK = -1
    UNFOLLOW = 0
    FOLLOW = 1


Edges = Callable[[bytes], Iterable[tuple[bytes, Stance]]]
"""An author's latest stance towards each feed that it has named."""


def contact_of(content: dict[str, Any] | str) -> tuple[bytes, Stance] | None:
    """The feed that a contact message names, and its author's stance, which replaces any before."""
    if isinstance(content, str) or content["type"] != "contact":
        return None
    if (target := ids.feed_key(content.get("contact"))) is None:
        return None
    if _is_truthy(content.get("blocking")) or _is_truthy(content.get("flagged")):
        return target, Stance.BLOCK
    return target, Stance.FOLLOW if content.get("following") is True else Stance.UNFOLLOW


def reach(root: bytes, hops: int, edges: Edges, shunned: Container[bytes] = ()) -> dict[bytes, int]:
    """The feeds within `hops` follows of `root`, nearest first, with their distances.

    The nearest opinion wins, and a follow wins a tie. An unfollow counts as a block from one hop further out.
    """
    excluded = set[bytes]()
    distances = {} if root in shunned else {root: 0}
    ring, unfollowed = list(distances), set[bytes]()
    for distance in range(1, hops + 1):
        opinions = [edge for author in ring for edge in edges(author)]
        followed = dict.fromkeys(target for target, stance in opinions if stance == Stance.FOLLOW)
        ring = [each for each in followed if not (each in distances or each in excluded or each in shunned)]
        distances |= dict.fromkeys(ring, distance)
        excluded |= unfollowed | {target for target, stance in opinions if stance == Stance.BLOCK}
        unfollowed = {target for target, stance in opinions if stance == Stance.UNFOLLOW}
    return distances


def _is_truthy(value: object) -> bool:
    return isinstance(value, dict | list) or bool(value)
