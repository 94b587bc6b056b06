"""Finding differences without a conversation: against the peer's whole list, or our own earlier snapshot."""

from collections.abc import Iterator, Sequence

from logferry.protocols.p2panda.index import View
from logferry.protocols.p2panda.messages import Height
from logferry.protocols.p2panda.reconciler import Difference

_FEW = 16


def ahead_of(ours: View, theirs: Sequence[Height]) -> Iterator[Difference]:
    """Our logs that are higher than in the peer's list, which may be in any order."""
    listed = sorted(theirs, reverse=True)
    for author, log_id, height, _ in ours:
        their_height = 0
        while listed and listed[-1][:2] <= (author, log_id):
            if (named := listed.pop())[:2] == (author, log_id):
                their_height = named[2]
        if height > their_height:
            yield Difference(author, log_id, height, their_height)


def changed_since(ours: View, earlier: View) -> Iterator[Difference]:
    """Our logs that are new or differ, at a cost that follows their number. `theirs` is the earlier value."""
    if ours.fingerprint() == earlier.fingerprint():
        return
    if len(ours) > _FEW and earlier:
        middle = ours.key_at(len(ours) // 2)
        for half, earlier_half in zip(ours.cut(middle), earlier.cut(middle), strict=True):
            yield from changed_since(half, earlier_half)
        return
    for item in ours:
        if (before := earlier.get(item.author, item.log_id)) != item:
            yield Difference(item.author, item.log_id, item.value, before.value if before else 0)
