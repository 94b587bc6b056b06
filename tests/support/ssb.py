"""SSB feeds for tests."""

from logferry.formats.ssb import messages
from logferry.replica import ingest, ssb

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
    checked = ssb.check(ssb.Batch(signed, network_key))
    with store.transaction():
        return [
            outcome.verdict for outcome in ingest(store, key_of("owner").public, checked, 1_700_000_000.0)
        ]
