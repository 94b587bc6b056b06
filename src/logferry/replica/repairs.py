"""Closing the holes that `check` has left, as `ingest` meets sound copies. Loaded only for a damaged log."""

from collections.abc import Iterable
from typing import Any

from logferry.formats.bamboo import Entry
from logferry.formats.interface import LogFormat, SignedEntry
from logferry.formats.p2panda import records
from logferry.formats.varu64 import Malformed
from logferry.replica.arrivals import Outcome, Verdict
from logferry.replica.heights import NO_HASH, runs_of, settle
from logferry.store import Store
from logferry.store.foreign import ForeignLog
from logferry.store.presence import Presence
from logferry.store.repairs import KEPT, Mending, Recorded

_ANOTHER = Outcome(Verdict.REFUSED, "it is not the entry that was damaged here: its author has signed two")


def decode(format: LogFormat[Any], encoded: bytes | None) -> Any:
    """None if there is nothing, or it is no entry."""
    try:
        return format.decode(encoded) if isinstance(encoded, bytes) else None
    except Malformed:
        return None


def as_held(store: Store, log: int, format: LogFormat[Any]) -> Recorded:
    """What a log's row should say. A foreign log counts only up to its first hole."""
    mending, entries = Mending(store), store.entries
    (held, top), fork = mending.extent(log), mending.first_fork(log)
    height, tail_start = runs_of(store, log, held, top, mending.pruned(log))

    def entry(seq: int) -> Any:
        return next((decode(format, row.encoded) for row in mending.page(log, seq, seq)), None)

    if not format.is_sparse:
        head = entry(height)
        return Recorded(height, height, height, min(1, height), height, head.hash if head else b"", 0, fork)
    absent, last = entries.first_absent(log, last=height), entry(top)
    head = entry(height if fork is None else min(height, fork - 1))
    complete = height if absent is None else absent - 1
    no_head = NO_HASH if height and fork != 1 else b""
    ended = int(bool(last and last.is_end))
    return Recorded(held, height, complete, tail_start, top, head.hash if head else no_head, ended, fork)


def recount(store: Store, log_id: int) -> None:
    Mending(store).record(log_id, as_held(store, log_id, store.logs.name_of(log_id).format))


def reattach(store: Store, log_id: int, stored: Iterable[Entry]) -> None:
    """Native entries that have come back get their old payloads, which perhaps no peer has."""
    for entry in stored:
        if not (mark := store.damage.covering(log_id, entry.seq)):
            continue
        kept = store.damage.take_payload(mark)
        presence = store.entries.presence(log_id, entry.seq)
        if mark.presence in (Presence.DROPPED, Presence.FORGOTTEN) and presence > Presence.FILE:
            Mending(store).set_presence(log_id, entry.seq, mark.presence)
        elif presence is Presence.ABSENT:
            is_inline = kept is not None and entry.matches(kept)
            if is_inline or _takes_kept_file(store, log_id, entry):
                [row] = store.entries.page(log_id, entry.seq, entry.seq)
                data = kept if is_inline else None
                store.entries.fill(log_id, entry.seq, data, store.reserve_arrivals(), row.received_us)
    log = store.logs.by_id(log_id)
    log.unseen = store.retention.first_unseen(log_id, 1, log.top)
    settle(store, log)


def _takes_kept_file(store: Store, log: int, entry: Entry) -> bool:
    parts = store.files.parts(log, entry.seq)
    if (kept := next((part for part in parts if part.source == KEPT), None)) is None:
        return False
    is_whole = kept.length == entry.size and kept.path.is_file() and kept.path.stat().st_size == entry.size
    is_sound = is_whole and store.files.finish(kept) == entry.payload_hash
    for part in parts:
        if (part == kept) != is_sound:
            store.files.discard(part)
    return is_sound


def put_back_link(store: Store, log: ForeignLog, entry: SignedEntry, payload: bytes, now_us: int) -> Outcome:
    """It follows its chain's head, and a mark covers it."""
    format = log.name.format
    following = decode(format, store.entries.encoded(log.id, entry.seq + 1))
    if following and following.is_signed() and following.links()[entry.seq] != entry.hash:
        return _ANOTHER
    return _put_back(store, log, entry, payload if format.has_payloads else None, now_us)


def put_back_record(store: Store, log: ForeignLog, record: records.SignedOperation, now_us: int) -> Outcome:
    """A mark covers it."""
    if (held := store.entries.encoded(log.id, record.entry.seq)) is not None:
        return Outcome(Verdict.DUPLICATE) if held == record.entry.encoded else _ANOTHER
    if store.documents.place_of(record.id) is None:
        return _ANOTHER
    outcome, mending = _put_back(store, log, record.entry, record.payload, now_us), Mending(store)
    # Peers and lakes get operations in the order of arrival, in which none may have to wait for another.
    held_records = {arrival: records.decode(*row) for arrival, *row in mending.document_rows(record.id)}
    arrivals = {each.id: arrival for arrival, each in held_records.items()}
    for each in records.in_delivery_order(held_records.values()):
        mending.arrive_again(arrivals[each.id])
    return outcome


def _put_back(
    store: Store, log: ForeignLog, entry: SignedEntry, payload: bytes | None, now_us: int
) -> Outcome:
    store.entries.add(log.id, [(entry, Presence.INLINE, payload)], store.reserve_arrivals(), now_us)
    state = as_held(store, log.id, log.name.format)
    Mending(store).record(log.id, state)
    log.held = log.height = log.complete = log.top = state.height
    log.head = state.head
    return Outcome(Verdict.STORED)
