"""The one way in. Peers, files and the node's own writes all store entries through `ingest`.

Each format has a module here, with its own kind of batch, a `check` that needs no store, and a `store_batch`.
"""

from logferry.replica import bamboo, p2panda, ssb
from logferry.replica.batch import Checked, Outcome
from logferry.store import Store


def ingest(
    store: Store, owner: bytes, checked: Checked | p2panda.Checked | ssb.Checked, now: float
) -> list[Outcome]:
    """Judge and store a batch, inside the caller's transaction. Returns one outcome for each of its entries.

    Nothing may be acknowledged or forwarded until that transaction has committed.
    """
    match checked:
        case Checked():
            return bamboo.store_batch(store, owner, checked, now)
        case p2panda.Checked():
            return p2panda.store_batch(store, checked, now)
        case ssb.Checked():
            return ssb.store_batch(store, checked, now)
