"""The records in a stored batch, less those that an earlier batch has given already."""

from pathlib import Path

from logferry.formats import batches
from logferry.formats.bamboo import LogKey
from logferry.formats.batches import Batch
from logferry.formats.varu64 import Malformed
from logferry.node.home.folder import Home
from logferry.store import Store
from logferry.store.entries import Stored
from logferry.store.files import read_piece
from logferry.store.presence import Presence


def batch_in(log: LogKey, row: Stored) -> Batch | None:
    """None if its payload is one plain record, or is not here. Raises `Malformed`."""
    payload = row.payload
    if isinstance(payload, Path):
        start = read_piece(payload, 0, batches.HEAD_BYTES) or b""
        size = min(row.size, batches.MAX_PAYLOAD_BYTES + 1)
        payload = read_piece(payload, 0, size) if batches.is_batch(log, row.seq, start) else None
    return batches.open_batch(log, row.seq, payload) if payload else None


def new_items(home: Home, row: Stored, batch: Batch) -> list[tuple[int, bytes]]:
    """Each with its place in the batch. A restored station signs again the lines that its hub has."""
    if batch.origin is None:
        return list(enumerate(batch.records))
    items = {pair: item for item, pair in enumerate(zip(batch.origin.offsets, batch.records, strict=True))}
    with home.reading() as store:
        for log, seq, first, last in store.batches.earlier_overlaps(row.log, row.seq, row.arrival):
            [earlier] = store.entries.page(log, seq, seq)
            if earlier.presence == Presence.FORGOTTEN:
                items = {pair: item for pair, item in items.items() if not first <= pair[0] <= last}
            for pair in _placed(store, earlier, batch.is_rejects):
                items.pop(pair, None)
    return [(item, record) for (_, record), item in items.items()]


def _placed(store: Store, row: Stored, is_rejects: bool) -> list[tuple[int, bytes]]:
    try:
        batch = batch_in(store.logs.name_of(row.log).key, row)
    except Malformed:
        return []
    is_alike = batch is not None and batch.is_rejects == is_rejects
    return (
        list(zip(batch.origin.offsets, batch.records, strict=True))
        if batch and batch.origin and is_alike
        else []
    )
