"""Real stores, filled without a network."""

from logferry.formats.reading_keys import ReadingKey, founders_secret
from logferry.formats.topics import LogName
from logferry.replica import Arrival, Arrivals, check, ingest
from logferry.store import Store

from support.logs import key_of


def open_store(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Store(folder)


def give(store, entries, payloads=None, *, topic="readings", now=1_700_000_000.0, **options):
    """Ingest entries of one log, as an import would, and return the verdicts."""
    arrivals = list(map(Arrival, entries, payloads or [None] * len(entries)))
    batch = Arrivals(LogName(entries[0].author, topic), arrivals, **{"asked_for": True, **options})
    with store.transaction():
        return [outcome.verdict for outcome in ingest(store, key_of("owner").public, check(batch), now)]


def make_reader(node):
    """Of a network whose founder is elsewhere, so that any homes can read each other without joining."""
    founder = key_of("a founder")
    with node._home.writing() as store:
        store.readers.pin_founder(founder.public)
        store.readers.add_key(ReadingKey.make(founder, 0), founders_secret(founder, 0))
    return node
