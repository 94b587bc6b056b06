"""A few links for each node, which together join every log's followers to its author.

Each circle forms a ring, and hangs on to a wider circle if there is one. A source links to each widest circle
that wants its logs. All choices depend on keys alone, so they change only when the members do.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import nsmallest

from logferry.formats.scopes import EVERYTHING, Scope
from logferry.mesh.topology.roles import BY_AUTHOR, BY_TOPIC, PARTIAL, Circle, Role

MAX_CHOSEN = 12
_SHORTCUTS = 2  # across a ring, so that paths stay short and one failure cuts nothing
_CROSSING = {  # for each kind of circle, the kinds that may hold its logs though neither lies within the other
    BY_AUTHOR: [BY_TOPIC],
    BY_AUTHOR | PARTIAL: [BY_TOPIC, BY_TOPIC | BY_AUTHOR],
    BY_TOPIC | PARTIAL: [BY_AUTHOR, BY_TOPIC | BY_AUTHOR],
    PARTIAL: [BY_TOPIC, BY_AUTHOR, BY_TOPIC | BY_AUTHOR],
}
_MASK = 2**64 - 1


def choose(owner: bytes, role: Role, members: Mapping[bytes, frozenset[bytes]], turn: int) -> list[bytes]:
    """`members` gives each reachable key's circles, as tokens. Where too many are needed, `turn` rotates them."""
    own_place = _place(owner)
    circles: dict[bytes, list[bytes]] = defaultdict(list)
    for key, tokens in members.items():
        for token in tokens:
            circles[token].append(key)

    def preferred(keys: list[bytes], count: int) -> list[bytes]:
        return nsmallest(count, keys, key=lambda key: _place(key) * (own_place | 1) & _MASK)

    rings = [ring for circle in role.circles if (ring := circles[circle.token])]
    needed = dict.fromkeys(min(ring, key=lambda key: _place(key) - own_place & _MASK) for ring in rings)
    for any_of in _attachments(role, circles):
        if needed.keys().isdisjoint(any_of):
            needed |= dict.fromkeys(preferred(any_of, 1))
    if len(needed) > MAX_CHOSEN:
        start = turn * MAX_CHOSEN % len(needed)
        return [*needed, *needed][start : start + MAX_CHOSEN]
    shortcuts = [key for ring in rings for key in preferred(ring, _SHORTCUTS)]
    return list(needed | dict.fromkeys(shortcuts))[:MAX_CHOSEN]


def _attachments(role: Role, circles: dict[bytes, list[bytes]]) -> Iterator[list[bytes]]:
    """Groups of keys, of which we need one each."""

    def unexcepting(keys: list[bytes], scope: Scope) -> list[bytes]:
        """A member of a whole circle may make an exception for these logs, and would pass on only a part."""
        narrowest = Circle(scope, True)
        in_part = {key for c in (narrowest, *narrowest.wider()) if c.is_partial for key in circles[c.token]}
        return [key for key in keys if key not in in_part] or keys

    for circle in role.circles:
        if wider := [key for other in circle.wider() for key in circles[other.token]]:
            yield wider if circle.is_partial else unexcepting(wider, circle.scope)
        # Two such circles can share a log whose writer has gone, with nobody wider to join them.
        crossing = _CROSSING.get(circle.token[0])
        if crossing and not circles[Circle(EVERYTHING, False).token]:
            yield from (
                circles[token] for token in sorted(circles) if token[0] in crossing and circles[token]
            )
    for scope in role.sources:
        narrowest = Circle(scope, True)
        present = [c for c in (narrowest, *narrowest.wider()) if c in role.circles or circles[c.token]]
        for circle in present:
            if circle not in role.circles and not any(other in present for other in circle.wider()):
                yield unexcepting(circles[circle.token], scope)


def _place(key: bytes) -> int:
    return int.from_bytes(key[:8])
