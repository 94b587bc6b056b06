"""The records of a trunk that a peer's head can neither bring nor vouch for. They are offered as strands too."""

from collections.abc import Iterator
from itertools import islice

from logferry.formats import ranges
from logferry.replica.acknowledgements import MAX_MISSED, Acknowledgement, holding_of, missed_spans, vouched
from logferry.replica.strands import Strand, first_stranded
from logferry.store import Store
from logferry.store.logs import MAX_SEQ, StoredLog

_MAX_STRANDS = 1024  # of one log


def may_have_doubts(trunk: StoredLog) -> bool:
    """Whatever the peer holds."""
    return bool(trunk.pruned) or trunk.complete < trunk.top


def doubted(
    store: Store, owner: bytes, trunk: StoredLog, peer: bytes, said: Acknowledgement
) -> Iterator[Strand]:
    through = max(trunk.pruned, said.pruned)  # there, one side has nothing to compare with
    doubts = [(1, through)] if through else []
    if trunk.name.author == owner or ((rule := store.retention.rule()) and rule.hub == peer):
        if said.height < trunk.pruned or trunk.height < trunk.top:  # a head speaks of an unbroken log only
            doubts = [(1, trunk.top)]
        for missed in (said.missed, missed_spans(store, trunk)):  # and of so many gaps only
            doubts += [(missed[-1][0], trunk.top)] if len(missed) == MAX_MISSED else []
    had = vouched(store, trunk, holding_of(store, trunk, said, peer))
    settled = [*had.spans, (first_stranded(store, trunk) or MAX_SEQ, MAX_SEQ)]
    spans = ranges.without(ranges.union(doubts), ranges.union(settled))
    held = (
        each
        for first, last in spans
        for each in store.entries.whole_spans(trunk.id, first, trunk.checked(last))
    )
    return islice((Strand(trunk.id, *span) for span in held), _MAX_STRANDS)
