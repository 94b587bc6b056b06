"""Which stretches of a log a peer lacks, and each as a bundle's records."""

from collections.abc import Collection, Iterator
from typing import Any

from logferry.bundles import payloads, records
from logferry.bundles.records import PIECE_BYTES, Carried, Foreign, Payload, Spare
from logferry.errors import HomeError
from logferry.formats import bamboo, ranges
from logferry.formats.interface import LogFormat
from logferry.formats.lipmaa import lower_pool
from logferry.replica.acknowledgements import delivered, vouched
from logferry.replica.strands import Strand, first_stranded, owed, strands_of
from logferry.store import Store
from logferry.store.branches import PeerSpans
from logferry.store.envelopes import Cut
from logferry.store.foreign import ForeignLog
from logferry.store.logs import MAX_SEQ, StoredLog
from logferry.store.peers import Holding


def acknowledged(store: Store, log: StoredLog, holding: Holding | None) -> int:
    """A peer whose head we cannot see on our trunk may be on another branch, however far it has come."""
    if not (holding and vouched(store, log, holding).last):
        return 0
    return max(holding.complete, delivered(store, log, holding) if holding.missed else 0)


def runs_after(store: Store, log: StoredLog, held: int) -> Iterator[Strand]:
    """Of the trunk, below its strands."""
    first, top = (
        max(held + 1, log.pruned),
        min(log.checked(log.top), (first_stranded(store, log) or MAX_SEQ) - 1),
    )
    while first <= top and (first := store.entries.first_held(log.id, first) or top + 1) <= top:
        last = top if first >= log.tail_start else min(top, store.entries.run_end(log.id, first))
        yield Strand(log.id, first, last)
        first = last + 1


def strands_lacked(store: Store, owner: bytes, log: StoredLog, peers: Collection[bytes]) -> Iterator[Strand]:
    """What none of these peers is known to have."""
    # Of a pruned trunk, the statements that stay for good, and payloads that were fetched back.
    kept = store.entries.whole_spans(log.id, 1, log.served(log.pruned - 1)) if log.pruned else []
    for strand in (*(Strand(log.id, *span) for span in kept), *strands_of(store, owner, log)):
        known = [store.branches.of_peer(peer, strand.branch) for peer in sorted(peers)]
        entries = ranges.union(span for each in known for span in each.entries)
        had = ranges.union(span for each in known for span in each.payloads)
        yield from owed(store, strand, PeerSpans(entries, had))


def next_cuts(store: Store, run: Strand, size: int) -> list[Cut]:
    """The start of a run: entries of about this size, or else the pieces of one large payload."""
    rows = store.entries.page(*run, size)
    if not rows:
        raise HomeError(f"entry {run.first} of {store.logs.name_of(run.branch)} is missing from the home")
    if rows[-1].payload is not None and rows[-1].size > PIECE_BYTES:
        if len(rows) == 1:
            return [Cut(run.branch, run.first, rows[0].seq, at) for at in range(0, rows[0].size, PIECE_BYTES)]
        rows.pop()
    return [Cut(run.branch, run.first, rows[-1].seq)]


def records_of(
    store: Store, log: StoredLog, cut: Cut, spared_above: int = 0, spares_last: bool = False
) -> list[Spare | Carried | Payload]:
    """With the entries that verify its first, so that stretches can come in any order. `spares_last` is for damage."""
    is_stranded = (
        cut.branch != log.id
        or cut.first < log.pruned
        or cut.last >= (first_stranded(store, log) or MAX_SEQ + 1)
    )
    pools = {*lower_pool(cut.first)[:-1], *(lower_pool(cut.last)[:-1] if spares_last else ())}
    wanted = () if is_stranded or cut.offset else sorted(seq for seq in pools if seq > spared_above)
    found: list[Spare | Carried | Payload] = [
        Spare(log.name, spare) for seq in wanted if (spare := store.entries.get(log.id, seq))
    ]
    for row in store.entries.page(cut.branch, cut.first, cut.last, 2 * PIECE_BYTES + (1 << 20)):
        entry = bamboo.decode(row.encoded)
        found.append(Carried(log.name, entry, row.payload is not None, is_stranded, cut.offset))
        for offset, data in payloads.pieces(row, cut.offset):
            found.append(Payload(entry.hash[: records.TAG_BYTES], offset, data))
            break
    return found


def foreign_records(store: Store, log: ForeignLog) -> Iterator[Foreign]:
    """Its served entries, and after a fork as many more as prove it."""
    format = log.name.format
    with store.snapshot():
        proof = store.foreign[format].proof(log)
    first, last = 1, proof.first.seq - 1 if proof and format.is_chain else log.served_height
    while first <= last:
        with store.snapshot():
            rows = store.entries.page(log.id, first, last)
        if not rows:
            raise HomeError(f"{format.noun} {first} of {log.name} is missing from the home")
        for row in rows:
            yield from _pieces(format, row.encoded, row.inline)
        first = rows[-1].seq + 1
    if proof:
        yield from _pieces(format, proof.first.encoded, proof.first_payload)
        yield from _pieces(format, proof.second.encoded, proof.second_payload)


def _pieces(format: LogFormat[Any], entry: bytes, payload: bytes) -> Iterator[Foreign]:
    for start in range(0, max(1, len(payload)), records.PIECE_BYTES):
        end = start + records.PIECE_BYTES
        yield Foreign(format, entry, end >= len(payload), payload[start:end])
