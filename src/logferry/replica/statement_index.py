"""Keeping the tables of blocks and handovers in step with the statements that are stored."""

from logferry.formats import statements
from logferry.formats.statements import Block, Handover, Hub, Unblock
from logferry.replica.arrivals import Arrivals, Outcome, Verdict
from logferry.store import Store
from logferry.store.handovers import LastHandover


def note_statements(store: Store, owner: bytes, batch: Arrivals, outcomes: list[Outcome]) -> None:
    """In the transaction that stores them, so that each binds before it is acknowledged."""
    name, log = batch.name, store.logs.get(batch.name.key)
    for (entry, _), outcome in zip(batch.arrivals, outcomes, strict=True):
        is_new = outcome.verdict in (Verdict.STORED, Verdict.FILLED)
        if not (log and is_new and entry.size <= statements.MAX_STATEMENT_BYTES):
            continue
        payload = (
            store.entries.page(store.branches.holding(entry) or log.id, entry.seq, entry.seq)[0].payload
            or b""
        )
        statement = statements.decode(payload if isinstance(payload, bytes) else payload.read_bytes())
        is_own = name.author == owner
        if isinstance(statement, Handover) and is_own != (statement.key == owner):
            handover = LastHandover(name.generation, entry.seq, frozenset(statement.topics))
            store.handovers.note(statement.key if is_own else name.author, is_own, handover)
        elif isinstance(statement, Block | Unblock) and statement.key != name.author:
            place = (name.generation, entry.seq)
            store.access.note_statement(name.author, statement.key, place, isinstance(statement, Block))
        elif isinstance(statement, Hub):
            store.readers.note_appointment(name.author, statement.key)
        if is_own and isinstance(statement, Block | Unblock | Handover):
            store.interests.count_change()  # so that open links say where we stand, and compare their logs again
