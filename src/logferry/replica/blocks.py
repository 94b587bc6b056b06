"""What a block means for entries: of a key that this node blocks, only the history that it held then stands."""

from collections.abc import Iterable

from logferry.formats import statements
from logferry.formats.bamboo import Entry
from logferry.formats.statements import Block, Handover, Unblock
from logferry.replica import handovers
from logferry.replica.batch import Batch, Checked, Outcome, Verdict
from logferry.store import Store

BLOCKED = Outcome(Verdict.REFUSED, "this node blocks its author")


def blocked_among(store: Store, owner: bytes, authors: Iterable[bytes]) -> set[bytes]:
    return {author for author in set(authors) if store.access.is_blocked(owner, author)}


def pinned_history(store: Store, checked: Checked) -> list[int]:
    """The indexes of the arrivals that are held already, or that lead by backlinks to an entry that is."""
    log = store.logs.get(checked.batch.name.key)
    if log is None:
        return []
    proven: dict[int, Entry] = {}
    indexes = []
    for index, (entry, _) in reversed(list(enumerate(checked.batch.arrivals))):
        if held := store.entries.get(log.id, entry.seq):
            belongs = held == entry
        else:
            following = proven.get(entry.seq + 1) or store.entries.get(log.id, entry.seq + 1)
            belongs = following is not None and following.backlink == entry.hash
        if belongs:
            proven[entry.seq] = entry
            indexes.append(index)
    return indexes[::-1]


def note_statements(store: Store, owner: bytes, batch: Batch, outcomes: list[Outcome]) -> None:
    """Keep track of who blocks whom and who counts on whom, as the entries that say so are stored."""
    name, log = batch.name, store.logs.get(batch.name.key)
    for (entry, _), outcome in zip(batch.arrivals, outcomes, strict=True):
        is_new = outcome.verdict in (Verdict.STORED, Verdict.FILLED)
        if not (log and is_new and entry.size <= statements.MAX_STATEMENT_BYTES):
            continue
        payload = store.entries.page(log.id, entry.seq, entry.seq)[0].payload or b""
        statement = statements.decode(payload if isinstance(payload, bytes) else payload.read_bytes())
        if isinstance(statement, Handover):
            handovers.note(store, owner, name, entry.seq, statement)
        elif isinstance(statement, Block | Unblock) and statement.key != name.author:
            place = (name.generation, entry.seq)
            store.access.note_statement(name.author, statement.key, place, isinstance(statement, Block))
            if name.author == owner:
                store.interests.count_change()  # so that open links compare their logs again
