"""The records in a stored batch, less those that an earlier batch has given already."""

from collections.abc import Iterator
from pathlib import Path

from logferry.formats import batches
from logferry.formats.bamboo import LogKey
from logferry.formats.batches import Batch, Origin
from logferry.formats.varu64 import Malformed
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.files import read_piece
from logferry.store.logs import MAX_SEQ
from logferry.store.presence import Presence


def batch_in(log: LogKey, row: Stored) -> Batch | None:
    """None if its payload is one plain record, or is not here. Raises `Malformed`."""
    payload = row.payload
    if isinstance(payload, Path):
        start = read_piece(payload, 0, batches.HEAD_BYTES) or b""
        size = min(row.size, batches.MAX_PAYLOAD_BYTES + 1)
        payload = read_piece(payload, 0, size) if batches.is_batch(log, row.seq, start) else None
    return batches.open_batch(log, row.seq, payload) if payload else None


def new_items(store: Store, row: Stored, batch: Batch, origin: Origin) -> list[tuple[int, bytes]]:
    """Each with its place in the batch. A restored station signs again the lines that its hub has."""
    items = {pair: item for item, pair in enumerate(zip(origin.offsets, batch.records, strict=True))}
    for log, seq, first, last in store.batches.earlier_overlaps(row.log, row.seq, row.arrival):
        if store.entries.presence(log, seq) == Presence.FORGOTTEN:
            items = {pair: item for pair, item in items.items() if not first <= pair[0] <= last}
        for pair in _placed(store, log, seq):
            items.pop(pair, None)
    return [(item, record) for (_, record), item in items.items()]


def repeats_of(store: Store, log: int, first: int, last: int) -> Iterator[tuple[int, int]]:
    """The log and number of each entry that holds a record of these too, or may, as a payload is not here."""
    for seq in store.batches.with_origins(log, first, last):
        overlaps = store.batches.earlier_overlaps(log, seq, MAX_SEQ)
        others = [each[:2] for each in overlaps if not (each.log == log and first <= each.seq <= last)]
        own = set(_placed(store, log, seq)) if others else set()
        for other in others:
            if not (own and (theirs := _placed(store, *other)) and own.isdisjoint(theirs)):
                yield other


def _placed(store: Store, log: int, seq: int) -> list[tuple[int, bytes]]:
    [row] = store.entries.page(log, seq, seq)
    try:
        batch = batch_in(store.logs.name_of(log).key, row)
    except Malformed:
        return []
    return list(zip(batch.origin.offsets, batch.records, strict=True)) if batch and batch.origin else []
