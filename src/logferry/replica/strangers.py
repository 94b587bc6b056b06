"""A home with a roster takes records only from the keys that it lists, whoever carries them.

Otherwise a stolen ticket would do to sign readings under a fresh key, and an honest carrier would bring them in.
"""

from logferry.formats import statements
from logferry.replica.arrivals import Arrivals, Outcome, Verdict
from logferry.store import Store

STRANGER = Outcome(Verdict.REFUSED, "its author is not on the roster here; `allow` that key, or `block` it")


def is_from_stranger(store: Store, owner: bytes, batch: Arrivals) -> bool:
    """Readers are trusted with their own records, and with those of stations that only they list."""
    author = batch.name.author
    if author == owner or batch.name.topic == statements.TOPIC or not store.access.is_off_roster(author):
        return False
    founder, _ = store.readers.founder()
    readers = {founder, *store.readers.appointed(founder or owner), *store.readers.proven()}
    return all(key not in readers or store.access.is_blocked(owner, key) for key in (author, batch.source))
