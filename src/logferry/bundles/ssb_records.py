"""SSB feeds in a bundle."""

from collections.abc import Iterator

from logferry.bundles.records import FeedMessage
from logferry.store import Store
from logferry.store.foreign import ForeignLog


def records_of(store: Store, log: ForeignLog) -> Iterator[FeedMessage]:
    """Its served messages, and after a fork as many more as prove it."""
    with store.snapshot():
        proof = store.ssb.proof(log)
    first, last = 1, proof.first.seq if proof else log.served
    while first <= last:
        with store.snapshot():
            rows = store.entries.page(log.id, first, last)
        yield from (FeedMessage(row.encoded) for row in rows)
        first = rows[-1].seq + 1
    if proof:
        yield FeedMessage(proof.second.encoded)
