"""The envelopes that a node seals for carriers on its links. It keeps only where it has cut its logs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from logferry.bundles import stretches
from logferry.bundles.records import Forked
from logferry.bundles.seals import Seals
from logferry.formats import ranges
from logferry.formats.envelopes import MEMBERS, READERS, Envelope, Label, Opened, tag_of
from logferry.formats.scopes import Scope
from logferry.formats.topics import LogName
from logferry.replica.readers import Keyring
from logferry.replica.strands import Strand
from logferry.store import Store
from logferry.store.envelopes import Cut, OwnCut
from logferry.store.logs import StoredLog

CUT_BYTES = 64 << 10
MAX_TRIES = 3


class Outgoing(NamedTuple):
    label: Label
    log: int
    own: OwnCut


def due(
    store: Store, ring: Keyring, is_wanted: Callable[[LogName, bytes], bool], now: float
) -> list[Outgoing]:
    """Inside the caller's transaction: cut what is new, and list all that is not known to have been opened."""
    if ring.newest is None:
        return []
    seals, found = Seals(ring), []
    for log, to in _routes(store, ring):
        if is_wanted(log.name, to):
            for own in _cut(store, ring, log, to, now):
                _, first, last, offset = own.cut
                label = seals.label(log.name, to, own.tag, 0 if offset else last + 1 - first, first, offset)
                found.append(Outgoing(label, log.id, own))
    return found


def seal(store: Store, ring: Keyring, outgoing: Outgoing) -> Envelope:
    log, label = store.logs.by_id(outgoing.log), outgoing.label
    held = _acknowledged(store, log, _keepers(ring, label.to))
    proofs = [Forked(log.name, proof)] if (proof := store.logs.proof(log)) else []
    return Seals(ring).seal(label, [*proofs, *stretches.records_of(store, log, outgoing.own.cut, held)])


def note_carried(store: Store, ring: Keyring, outgoing: Outgoing, word: Opened | None) -> None:
    """Inside the caller's transaction. Even a word that counts only stops the offers: a receipt frees the records."""
    keepers = _keepers(ring, outgoing.label.to)
    is_opened = word and word.signer in keepers and word.is_signed()
    store.envelopes.mark_cut(outgoing.own.id, _last_receipt(store, keepers) if is_opened else None)


def _routes(store: Store, ring: Keyring) -> Iterator[tuple[StoredLog, bytes]]:
    owner = ring.key.public
    if not ring.is_founder:
        yield from ((log, READERS) for log in store.logs.by_author(owner))
    for topic, peer, has_all_authors in ring.shares:
        yield from (
            (log, peer or MEMBERS)
            for log in store.logs.within(Scope(topic, None if has_all_authors else owner))
        )


def _keepers(ring: Keyring, to: bytes) -> set[bytes]:
    return {*ring.hubs} - {ring.key.public} if to == READERS else set() if to == MEMBERS else {to}


def _acknowledged(store: Store, log: StoredLog, keepers: set[bytes]) -> int:
    holdings = ((store.peers.holdings(each, log.name.author) or {}).get(log.id) for each in sorted(keepers))
    return max((stretches.acknowledged(store, log, holding) for holding in holdings), default=0)


def _last_receipt(store: Store, keepers: set[bytes]) -> int:
    return max((store.peers.contact(each).receipt_serial for each in keepers), default=0)


def _cut(store: Store, ring: Keyring, log: StoredLog, to: bytes, now: float) -> Iterator[OwnCut]:
    keepers = _keepers(ring, to)
    lacked = [
        *stretches.runs_after(store, log, _acknowledged(store, log, keepers)),
        *stretches.strands_lacked(store, ring.key.public, log, keepers),
    ]

    def add(cut: Cut, tries: int) -> None:
        tip = store.entries.encoded(cut.branch, cut.last) or b""
        store.envelopes.add_cut(cut, to, tag_of(ring.key, tip, repr((now, tries)).encode()), tries)

    for branch in store.logs.branches(log):
        spans = ranges.union(run[1:] for run in lacked if run.branch == branch.id)
        kept = _still_due(
            store, store.envelopes.cuts(branch.id, to), spans, _last_receipt(store, keepers), add
        )
        for first, last in ranges.without(spans, ranges.union(cut[1:3] for cut in kept)):
            while first <= last:
                for cut in stretches.next_cuts(store, Strand(branch.id, first, last), CUT_BYTES):
                    add(cut, 1)
                first = cut.last + 1
        yield from (own for own in store.envelopes.cuts(branch.id, to) if own.opened_at is None)


def _still_due(
    store: Store, cuts: list[OwnCut], lacked: ranges.Ranges, receipt: int, add: Callable[[Cut, int], None]
) -> list[Cut]:
    """A hub may be restored after it has opened an envelope. Its next receipt shows that, and the cut goes anew."""
    kept, first_unopened = [], min((own.cut.first for own in cuts if own.opened_at is None), default=None)
    for own in cuts:
        if not ranges.common([own.cut[1:3]], lacked):
            store.envelopes.remove_cut(own.id)
            continue
        kept.append(own.cut)
        is_lost = own.opened_at is not None and own.opened_at < receipt
        if is_lost and own.tries < MAX_TRIES and (first_unopened is None or own.cut.first < first_unopened):
            store.envelopes.remove_cut(own.id)
            add(own.cut, own.tries + 1)
    return kept
