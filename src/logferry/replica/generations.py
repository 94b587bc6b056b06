"""Which generation of a topic a node writes to."""

from logferry.errors import InputError
from logferry.formats.bamboo import digest
from logferry.formats.scopes import Scope
from logferry.formats.topics import MAX_GENERATION, LogName
from logferry.store import Store
from logferry.store.logs import StoredLog

_CHOICE_BYTES = 2


def current_log(store: Store, owner: bytes, topic: str, now: float) -> tuple[LogName, StoredLog | None]:
    """Inside the caller's transaction.

    A fork may mean that this home has a copy, whose newer generations come back from the hub like our own. So
    after one, each copy picks a generation by its own history, and remembers that.
    """
    logs = {log.name.generation: log for log in store.logs.within(Scope(topic, owner))}
    forked = [log for log in logs.values() if log.fork is not None]
    generation = store.own.generation(topic)
    if generation is None and not forked:
        generation = max(logs, default=0)
    while generation is not None and generation + 1 in logs:
        generation += 1
    if generation is None or any(log.name.generation == generation for log in forked):
        history = b"".join(store.entries.encoded(log.id, log.top) or b"" for log in forked)
        generation = max(logs) + 2 + int.from_bytes(digest(history + repr(now).encode())[:_CHOICE_BYTES])
        if generation >= MAX_GENERATION:
            raise InputError(f"nothing was written: {topic} has no generation left; use another topic")
        store.own.set_generation(topic, generation)
    return LogName(owner, topic, generation), logs.get(generation)
