"""SSB feeds for tests."""

from contextlib import closing

from logferry.formats.ssb import ids, messages
from logferry.formats.ssb.format import SSB
from logferry.replica import chains, ingest
from logferry.store import Store

from support.logs import key_of


def feed(name, contents, after=None):
    """Signed messages by `key_of(name)`. `contents` is a list, or a number of posts."""
    if isinstance(contents, int):
        contents = [{"type": "post", "text": f"{name} {n}"} for n in range(contents)]
    key, signed = key_of(name), []
    for content in contents:
        seq, head = (after.seq, after.hash) if after else (0, b"")
        signed.append(after := messages.sign(key, seq + 1, head, 1_700_000_000_000 + seq, content))
    return signed


def give(store, signed, network_key=None):
    """Ingest messages, and return the verdicts."""
    checked = chains.check(chains.Arrivals(SSB, signed, network_key=network_key))
    with store.transaction():
        return [
            outcome.verdict for outcome in ingest(store, key_of("owner").public, checked, 1_700_000_000.0)
        ]


def id_of(name):
    return ids.feed_id(key_of(name).public)


def contact(name, **fields):
    return {"type": "contact", "contact": id_of(name), **(fields or {"following": True})}


def hold(node, *feeds):
    """Put feeds into a node's home, and follow them."""
    with closing(Store(node._home.path)) as store:
        for signed in feeds:
            assert set(give(store, signed)) <= {"stored", "duplicate"}
    for signed in feeds:
        node.follow(author=ids.feed_id(signed[0].author))


def ids_in(node, feed_id):
    return [record.hash for record in node.read(author=feed_id)]
