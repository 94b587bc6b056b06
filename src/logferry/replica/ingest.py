"""The one way in. Peers, files and the node's own writes all store entries through `ingest`.

Each format has a module here, with its own kind of batch, a `check` that needs no store, and a `store_batch`.
"""

from typing import TYPE_CHECKING

from logferry.formats import statements
from logferry.replica import bamboo, pinned, statement_index
from logferry.replica.batch import Checked, Outcome
from logferry.replica.quotas import Allowance, Quotas, allowance_for
from logferry.store import Store

if TYPE_CHECKING:
    from logferry.replica import p2panda, ssb


def ingest(
    store: Store,
    owner: bytes,
    checked: "Checked | p2panda.Checked | ssb.Checked",
    now: float,
    quotas: Quotas | None = None,
) -> list[Outcome]:
    """Judge and store a batch, inside the caller's transaction. Returns one outcome for each of its entries.

    Nothing may be acknowledged or forwarded until that transaction has committed. Links give `quotas`; the
    user's own acts do not.
    """
    if not isinstance(checked, Checked):
        return _store_foreign(store, owner, checked, now, allowance_for(store, owner, quotas))
    batch = checked.batch
    is_blocked = store.access.is_blocked(owner, batch.name.author)
    allowance = None if batch.asked_for else allowance_for(store, owner, quotas, batch.name)
    outcomes = (_store_pinned if is_blocked else bamboo.store_batch)(store, owner, checked, now, allowance)
    if batch.name.topic == statements.TOPIC:
        statement_index.note_statements(store, owner, batch, outcomes)
    return outcomes


def _store_foreign(
    store: Store,
    owner: bytes,
    checked: "p2panda.Checked | ssb.Checked",
    now: float,
    allowance: Allowance | None,
) -> list[Outcome]:
    from logferry.replica import p2panda, ssb  # an append has no time to load them

    if isinstance(checked, p2panda.Checked):
        authors = (record.entry.log.author for record in checked.batch.records)
        return p2panda.store_batch(
            store, checked, now, pinned.blocked_among(store, owner, authors), allowance
        )
    authors = (message.author for message in checked.batch.messages)
    return ssb.store_batch(store, checked, now, pinned.blocked_among(store, owner, authors), allowance)


def _store_pinned(
    store: Store, owner: bytes, checked: Checked, now: float, allowance: Allowance | None
) -> list[Outcome]:
    (batch, flaws, is_provisional), kept = checked, pinned.pinned_history(store, checked)
    history = Checked(
        batch._replace(arrivals=[batch.arrivals[index] for index in kept], proof=None),
        {place: flaws[index] for place, index in enumerate(kept) if index in flaws},
        is_provisional,
    )
    outcomes = dict(zip(kept, bamboo.store_batch(store, owner, history, now, allowance), strict=True))
    return [outcomes.get(index, pinned.BLOCKED) for index in range(len(batch.arrivals))]
