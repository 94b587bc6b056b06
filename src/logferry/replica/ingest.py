"""The one way in. Peers, files and the node's own writes all store entries through `ingest`.

There are three sets of rules: `bamboo` for native logs, `chains` for SSB's and any like them, and `p2panda`.
Each has its own kind of batch, and a `check` that needs no store.
"""

from typing import Protocol

from logferry.formats import statements
from logferry.replica import bamboo, pinned, statement_index
from logferry.replica.arrivals import Checked, Outcome
from logferry.replica.quotas import Allowance, Quotas, allowance_for
from logferry.replica.strangers import STRANGER, is_from_stranger
from logferry.store import Store


class CheckedForeign(Protocol):
    def store(self, store: Store, owner: bytes, now: float, allowance: Allowance | None) -> list[Outcome]: ...


def ingest(
    store: Store, owner: bytes, checked: Checked | CheckedForeign, now: float, quotas: Quotas | None = None
) -> list[Outcome]:
    """Judge and store a batch, inside the caller's transaction. Returns one outcome for each of its entries.

    Nothing may be acknowledged or forwarded until that transaction has committed. Links give `quotas`; the
    user's own acts do not.
    """
    if not isinstance(checked, Checked):
        return checked.store(store, owner, now, allowance_for(store, owner, quotas))
    batch = checked.batch
    is_blocked = store.access.is_blocked(owner, batch.name.author)
    if not is_blocked and is_from_stranger(store, owner, batch):
        return [STRANGER] * len(batch.arrivals)
    allowance = None if batch.asked_for else allowance_for(store, owner, quotas, batch.name)
    outcomes = (_store_pinned if is_blocked else bamboo.store_batch)(store, owner, checked, now, allowance)
    if batch.name.topic == statements.TOPIC:
        statement_index.note_statements(store, owner, batch, outcomes)
    return outcomes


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
